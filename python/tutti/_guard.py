"""Tensors over the library's memory, which refuse to be used once that is no longer theirs.

There are two guards. A subclass raises LeaseError before an operation starts. What gets past subclasses, such
as a constructor, a backward pass or C++ code, gets the same text as a RuntimeError when it asks the storage for its
address. Nothing here has a finalizer: a tensor's death means nothing to its lease or its window.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import DisableTorchFunctionSubclass
from torch._C._dynamo import eval_frame
from torch.autograd.graph import increment_version
from torch.utils._pytree import tree_map_only

from tutti._errors import LeaseError
from tutti._identity import Identity

F = TypeVar("F", bound=Callable[..., Any])

# The second guard, which PyTorch 2.10 has only in its builds for CUDA.
_seal = getattr(torch._C, "_set_storage_data_ptr_access_error_msg", None)


def caller() -> str:
    """Return the file and the line from which the calling function was called."""
    frame = sys._getframe(2)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


class Term:
    """The time for which some memory is a program's. All tensors over it end together."""

    __slots__ = ("_storage", "_tensor", "ending", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        self.ending = ""  # once it is over, the rest of the error for a use
        self._storage: torch.types.Storage | None = None
        self._tensor: Tensor | None = None

    def cover(
        self, address: int, dims: tuple[int, ...], nbytes: int, dtype: torch.dtype, device: torch.device, keep: object
    ) -> Tensor:
        """Return the term's tensor. keep lives for as long as anything of PyTorch's points to the memory."""
        storage = self._storage = torch._C._construct_storage_from_data_pointer(address, device, nbytes)
        if keep is not None:
            vars(storage)["_keep"] = keep
        self._tensor = torch.empty(0, dtype=dtype, device=device).set_(storage, 0, dims)  # type: ignore[call-overload]
        return _guard(self._tensor, self)

    def end(self, ending: str) -> None:
        if _seal is not None and self._storage is not None:
            _seal(self._storage._cdata, f"tutti: {self.name} {ending}".encode(errors="replace"))
        elif self._tensor is not None:
            increment_version(self._tensor)  # so that at least a backward pass refuses what it has saved
        self._storage, self._tensor, self.ending = None, None, ending

    def note_call(self, is_over: Callable[[], bool]) -> None:
        """Hear of a call that goes on using the memory after the program has made it."""

    def check(self, op: str) -> None:
        if self.ending:
            raise LeaseError(f"tutti: {op}: {self.name} {self.ending}")


def _never_compiled(function: F) -> F:
    """Do as torch.compiler.disable does, without the seconds that its import takes.

    PyTorch 2.10 would compile __torch_function__ for one operation, and then run that code for others.
    """
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    vars(function).update(_torchdynamo_disable=True, _torchdynamo_disable_msg="a tensor of a lease or a window")
    return function


class GuardedTensor(Tensor):
    """A tensor of a lease or a window. Its views are guarded too, and all other results are ordinary tensors."""

    _term: Term

    @classmethod
    @_never_compiled
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        guarded: list[GuardedTensor] = []
        _collect(args, guarded)
        if kwargs:
            _collect(kwargs.values(), guarded)
        else:
            kwargs = {}
        for tensor in guarded:
            if tensor._term.ending and func not in _HARMLESS and not _backend_refuses(func, kwargs, tensor):
                tensor._term.check(_name_of(func))
        if len(types) > 1 and any(kind is not cls and kind is not Tensor for kind in types):
            args, kwargs = tree_map_only(cls, plain, (args, kwargs))  # so that the other subclass has its turn
            result = func(*args, **kwargs)
            with DisableTorchFunctionSubclass():
                return _reclaim_views(result, guarded)
        with DisableTorchFunctionSubclass():
            layouts = [(tensor.shape, tensor.stride(), tensor.storage_offset()) for tensor in guarded]
            try:
                result = func(*args, **kwargs)
            except RuntimeError:
                # PyTorch enlarges a shape before it finds that the storage cannot grow.
                for tensor, layout in zip(guarded, layouts, strict=True):
                    if tensor.shape != layout[0]:
                        tensor.as_strided_(*layout)
                raise
            if type(result) is Tensor:
                _guard_if_view(result, guarded)
            elif isinstance(result, (tuple, list)) and result and isinstance(result[0], Tensor):
                for each in result:
                    _guard_if_view(each, guarded)
        return result

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<tensor of {self._term.name}, which has ended>" if self._term.ending else repr(plain(self))

    def __format__(self, spec: str) -> str:
        return repr(self) if self._term.ending and not spec else format(plain(self), spec)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().clone().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.detach().clone()


def plain(tensor: GuardedTensor, op: str = "an argument") -> Tensor:
    """Return an ordinary tensor over the same memory, if that may still be used."""
    tensor._term.check(op)
    with DisableTorchFunctionSubclass():
        return tensor.as_subclass(Tensor)


def check_storage(name: str, tensor: Tensor) -> None:
    """Refuse a contiguous tensor that reaches past its storage, as FSDP's parameters do between their uses."""
    nbytes = tensor.nbytes
    if nbytes and tensor.untyped_storage().nbytes() < tensor.storage_offset() * tensor.itemsize + nbytes:
        raise ValueError(f"tutti: the storage of {name} has been freed or shrunk")


# These do not reach the memory, and debuggers and error messages ask for them.
_HARMLESS = {
    *(getattr(Tensor, name).__get__ for name in ("shape", "dtype", "device", "ndim", "layout", "is_cuda", "is_sparse")),
    *(getattr(Tensor, name) for name in ("size", "dim", "numel", "stride", "__len__", "__hash__", "__dir__")),
}


def _guard(tensor: Tensor, term: Term) -> Tensor:
    tensor.__class__ = GuardedTensor
    vars(tensor)["_term"] = term
    return tensor


def _collect(values: Iterable[object], into: list[GuardedTensor]) -> None:
    for value in values:
        if type(value) is GuardedTensor:
            into.append(value)
        elif isinstance(value, (tuple, list)):
            _collect(value, into)
        elif type(value) is slice:
            _collect((value.start, value.stop, value.step), into)


def _guard_if_view(result: object, guarded: list[GuardedTensor]) -> None:
    if type(result) is Tensor and (term := _term_of(result, guarded)):
        _guard(result, term)


def _reclaim_views(result: Any, guarded: list[GuardedTensor]) -> Any:
    """Guard the views among another subclass's results, such as that of ``lease += other``. Each has one class."""
    if isinstance(result, Tensor):
        term = _term_of(result, guarded)
        return _guard(result.as_subclass(Tensor), term) if term else result
    if isinstance(result, (tuple, list)):
        items = [_reclaim_views(each, guarded) for each in result]
        if any(new is not old for new, old in zip(items, result, strict=True)):
            return getattr(result, "_make", type(result))(items)
    return result


def _term_of(result: Tensor, guarded: list[GuardedTensor]) -> Term | None:
    try:
        for tensor in guarded:
            if torch._C._is_alias_of(result, tensor):  # type: ignore[attr-defined]
                return tensor._term
    except RuntimeError:  # the result has no storage, as a sparse one does not
        pass
    return None


def _backend_refuses(func: Callable[..., Any], kwargs: dict[str, Any], tensor: Tensor) -> bool:
    """Report whether the tensor is on its way to the tutti backend, whose error reaches the other ranks too."""
    if getattr(func, "__module__", None) != dist.distributed_c10d.__name__ or tensor.dtype.is_complex:
        return False
    return isinstance(kwargs.get("group") or dist.group.WORLD, Identity)


def _name_of(func: Callable[..., Any]) -> str:
    name = getattr(func, "__name__", str(func))
    return getattr(getattr(func, "__self__", None), "__name__", name) if name in ("__get__", "__set__") else name

"""Makes a group's calls on tensors, and owns what those borrow: routings, and the memory of staged calls."""

import itertools
from collections.abc import Sequence
from types import TracebackType

import torch
from torch import Tensor

from tutti import _cuda
from tutti._library import UNUSED
from tutti._plan import Plan
from tutti.ep._errors import CapacityError, ExpertError
from tutti.ep._native import BUFFERS, Endpoint, Operation

Tensors = Sequence[Tensor | None]
"""The first fields of a tutti_ep_buffers."""


class Turn:
    """Guards what precedes a call. After an exception there, the other ranks get its text rather than wait."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is not None:
            self._endpoint.refuse(str(error).removeprefix("tutti: ") or type(error).__name__)


class Mover:
    def __init__(self, endpoint: Endpoint, device: torch.device) -> None:
        self.endpoint, self.device = endpoint, device
        self.turn = Turn(endpoint)
        self.staged: dict[Routing, tuple[Plan, torch.cuda.Stream | None]] = {}
        self.spare_handles: list[int] = []
        self.new_handles = itertools.count()
        self._on_gpu = device.type == "cuda"
        self._stream: torch.cuda.Stream | None = None  # of the latest call outside a graph

    def is_capturing(self) -> bool:
        return self._on_gpu and _cuda.is_capturing(self.device)

    def is_busy(self) -> bool:
        return bool(self.staged) or (self._stream is not None and not self._stream.query())

    def synchronize(self) -> None:
        if self._on_gpu:
            _cuda.await_streams([self._follow()])

    def run(
        self, operation: Operation, routing: "Routing", dst: Tensors, src: Tensors, *, send_only: bool = False
    ) -> None:
        plan = Plan()
        buffers: list[int] = []
        with self.turn:
            for tensors, borrow in ((dst, plan.target), (src, plan.source)):
                for tensor in tensors:
                    buffers += UNUSED if tensor is None else borrow(tensor)
                buffers += UNUSED * (BUFFERS - len(tensors))
            stream = self._stream_for(routing)
        self.endpoint.run(operation, routing.handle, buffers, stream, send_only)
        if send_only:
            self.staged[routing] = plan, self._stream
        else:
            plan.finish()

    def complete(self, routing: "Routing") -> None:
        if routing not in self.staged:
            return
        buffers, stream = UNUSED * 2 * BUFFERS, self._stream_for(routing)
        try:
            self.endpoint.run(Operation.COMPLETE, routing.handle, buffers, stream, False)
        except (ExpertError, CapacityError):  # after a signal handler's exception, the call is still under way
            del self.staged[routing]
            raise
        plan, origin = self.staged.pop(routing)
        plan.finish()
        if origin is not None and origin.cuda_stream != stream and not self.is_capturing():
            origin.wait_stream(torch.cuda.current_stream(self.device))  # since the call's memory now returns to it

    def _stream_for(self, routing: "Routing") -> int:
        if not self._on_gpu:
            return 0
        if self.is_capturing():
            routing.in_graph = True
            return int(torch.cuda.current_stream(self.device).cuda_stream)
        return int(self._follow().cuda_stream)

    def _follow(self) -> torch.cuda.Stream:
        """Return the current stream, ordered after the group's calls, since they share memory."""
        stream = torch.cuda.current_stream(self.device)
        if self._stream is not None and self._stream.cuda_stream != stream.cuda_stream:
            stream.wait_stream(self._stream)
        self._stream = stream
        return stream


class Routing:
    """A handle of the library, which returns to the pool when neither the program nor autograd needs it."""

    __slots__ = ("handle", "in_graph", "mover", "rows", "tokens")

    def __init__(self, mover: Mover, tokens: int) -> None:
        self.mover, self.tokens = mover, tokens
        self.handle = mover.spare_handles.pop() if mover.spare_handles else next(mover.new_handles)
        self.rows: int | None = None  # that this rank receives, if the host knows
        self.in_graph = False  # which may be replayed at any time, so the handle stays taken

    def __del__(self) -> None:
        if not getattr(self, "in_graph", True):  # torch.compile makes blank ones while it traces
            self.mover.spare_handles.append(self.handle)

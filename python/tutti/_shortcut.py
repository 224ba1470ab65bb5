"""Packs the most common call, an all-reduce of a plain tensor on the host, without a plan.

Making a plan takes several times as long as the library needs for a few bytes.
"""

import functools

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from tutti._guard import GuardedTensor, plain
from tutti._library import CALL, Memory, Operation, Reduction
from tutti._plan import TYPES
from tutti._reduction import REDUCTIONS


def all_reduce(tensor: Tensor, op: ReduceOp) -> bytes | None:
    """Return the call, or None if the tensor needs a plan's copies or checks."""
    if type(tensor) is GuardedTensor and not tensor._term.ending:
        tensor = plain(tensor)
    if type(tensor) is not Tensor or not tensor.is_cpu or tensor.layout is not torch.strided or tensor.is_nested:
        return None
    try:
        if not tensor.is_contiguous() or tensor.is_neg():
            return None
        count = tensor.numel()
        if tensor.untyped_storage().nbytes() < (tensor.storage_offset() + count) * tensor.itemsize:
            return None
        return _pack(tensor.data_ptr(), count, tensor.dtype, hash(op))
    except RuntimeError:  # inside vmap, for one, a tensor has no storage
        return None


@functools.lru_cache(maxsize=256)
def _pack(address: int, count: int, dtype: torch.dtype, op: int) -> bytes | None:
    reduction = REDUCTIONS.get(op)
    if dtype not in TYPES or dtype.is_complex or reduction in (None, Reduction.PRE_MUL_SUM):
        return None
    buffer = (address, count, TYPES[dtype][0], Memory.HOST, 0)
    return CALL.pack(Operation.ALL_REDUCE, reduction, 0, 0, *buffer, *buffer, 0, 0, 0, 0, 0)

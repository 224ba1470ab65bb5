"""The merge alone, for partial results that one process has."""

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from tutti import _device, _library
from tutti._buffers import Buffers
from tutti.helix import _native
from tutti.helix._arguments import Partial, pack_partial, pack_result


def merge(parts: Partial, *, out: Tensor | None = None, log_sum_exp: Tensor | None = None) -> Tensor:
    """Merge partial results that are stacked along the first dimension, with no group and no exchange.

    parts.output is [count, ..., size], where size is a multiple of 4, and the result is [..., size].
    out and log_sum_exp are as in Group.attend.
    """
    if not isinstance(parts, Partial) or not isinstance(parts.output, Tensor):
        raise TypeError("tutti: parts is no helix.Partial of tensors; stack the partial results in one")
    device = _device.resolve(parts.output.device)
    buffers = Buffers(device, "partial.output")
    packed, shape = pack_partial(buffers, parts, None), parts.output.shape
    if len(shape) < 2:
        raise ValueError(f"tutti: partial.output has the shape {list(shape)}; pass [count, ..., size]")
    if out is None:
        out = torch.empty(shape[1:], dtype=parts.output.dtype, device=device)
    dst = pack_result(buffers, out, log_sum_exp, shape[1:])
    stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" and out.numel() else 0
    _library.check(_native.load().tutti_helix_merge_local(dst, packed, shape[0], stream))
    increment_version(out if log_sum_exp is None else (out, log_sum_exp))
    return out

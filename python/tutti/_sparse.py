"""All-reduce of sparse tensors, such as the gradients of an embedding."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.distributed import ReduceOp

AllGather = Callable[[list[Tensor], Tensor], None]

_MAX_DIMS = 25  # PyTorch's limit for most operations


def check(op: ReduceOp, tensor: Tensor, *, in_batch: bool) -> None:
    if op != ReduceOp(ReduceOp.SUM) or tensor.dim() > _MAX_DIMS or in_batch:
        raise ValueError(f"tutti: a sparse all_reduce takes SUM and up to {_MAX_DIMS} dimensions, outside any batch")


def all_reduce(tensor: Tensor, size: int, all_gather: AllGather) -> None:
    """Gather every rank's entries, and add those that share an index."""
    own = tensor.detach().coalesce()

    def gather(part: Tensor, lengths: list[int]) -> list[Tensor]:
        parts = [part.new_empty((length, *part.shape[1:])) for length in lengths]
        all_gather(parts, part)
        return parts

    header = [own._nnz(), own.sparse_dim(), own.dim(), *own.shape] + [0] * (_MAX_DIMS - own.dim())
    headers = [h.tolist() for h in gather(torch.tensor(header, device="cpu"), [len(header)] * size)]
    if any(other[1:] != header[1:] for other in headers):
        shapes = (f"rank {r} gave {h[3 : 3 + h[2]]} with {h[1]} sparse" for r, h in enumerate(headers))
        raise ValueError(f"tutti: the group's ranks disagree on a sparse tensor's dimensions: {', '.join(shapes)}")
    counts = [other[0] for other in headers]
    indices, values = torch.cat(gather(own.indices().T, counts)).T, torch.cat(gather(own.values(), counts))
    with torch.no_grad():
        tensor.copy_(torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=False).coalesce())

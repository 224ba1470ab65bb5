"""The backward passes. Each forward only adopts the results of a call that has been made.

They come wrapped in a list, so that autograd takes them for new tensors rather than for inputs.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tutti.ep._mover import Routing
from tutti.ep._native import Operation


class Dispatch(torch.autograd.Function):
    """Its results are the rows, their weights and, if the rows only stand in for those, the rows in FP8."""

    @staticmethod
    def forward(
        ctx: Any, tokens: Tensor, weights: Tensor | None, routing: Routing, results: list[Tensor], top_k: int
    ) -> tuple[Tensor, ...]:
        rows, row_weights, *quantized = results
        ctx.routing, ctx.top_k, ctx.dtype, ctx.shapes = routing, top_k, rows.dtype, (rows.shape, row_weights.shape)
        ctx.set_materialize_grads(False)
        if not ctx.needs_input_grad[0]:
            ctx.mark_non_differentiable(rows, *quantized)
        elif not ctx.needs_input_grad[1]:
            ctx.mark_non_differentiable(row_weights)
        return tuple(results)

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, rows: Tensor | None, row_weights: Tensor | None, quantized: Tensor | None = None
    ) -> tuple[Tensor | None, ...]:
        routing: Routing = ctx.routing
        mover, device = routing.mover, routing.mover.device
        with mover.turn:
            if quantized is not None:
                raise RuntimeError("tutti: tokens in FP8 would round their gradient to 8 bits; use dequantize")
            if rows is None:
                rows = torch.zeros(ctx.shapes[0], dtype=ctx.dtype, device=device)
            if row_weights is None:
                row_weights = torch.zeros(ctx.shapes[1], dtype=torch.float32, device=device)
            tokens = rows.new_empty(routing.tokens, rows.shape[-1])
            weights = row_weights.new_empty(routing.tokens, ctx.top_k)
        mover.run(Operation.COMBINE_GRADIENTS, routing, (tokens, None, weights), (rows, None, row_weights))
        needed = ctx.needs_input_grad
        return tokens if needed[0] else None, weights if needed[1] else None, None, None, None


class Combine(torch.autograd.Function):
    """weights are the rows' own if the combine has applied them. Their gradient goes on to Dispatch."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weights: Tensor | None, routing: Routing, results: list[Tensor]) -> Tensor:
        ctx.routing, ctx.shape = routing, rows.shape
        ctx.save_for_backward(rows if ctx.needs_input_grad[1] else None, weights)
        return results[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, sums: Tensor) -> tuple[Tensor | None, ...]:
        routing: Routing = ctx.routing
        with routing.mover.turn:
            rows, weights = ctx.saved_tensors
            writes_all = len(ctx.shape) == 2 and ctx.shape[0] == routing.rows
            gradient = sums.new_empty(ctx.shape) if writes_all else sums.new_zeros(ctx.shape)
        routing.mover.run(Operation.DISPATCH_GRADIENTS, routing, (gradient,), (sums,))
        of_weights = None
        if weights is not None:
            count, hidden = weights.numel(), ctx.shape[-1]
            weighted = gradient.view(-1, hidden)[:count]
            if rows is not None:
                products = weighted.float() * rows.reshape(-1, hidden)[:count]
                of_weights = products.sum(1).view(weights.shape)
            weighted.mul_(weights.view(count, 1))
        return gradient, of_weights, None, None

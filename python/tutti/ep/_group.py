"""Dispatch and combine as a program sees them."""

from datetime import timedelta
from types import TracebackType

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.graph import increment_version

from tutti import _device
from tutti._values import duration
from tutti.ep import _autograd, _lifetime
from tutti.ep._checks import Checks
from tutti.ep._config import Config, Shapes, pack
from tutti.ep._mover import Routing
from tutti.ep._native import Operation
from tutti.ep._outputs import FIELDS, Outputs, Received, allocate


class Handle:
    """The routing of a dispatch, which any number of combines and dispatches can follow. It needs no closing."""

    __slots__ = ("_lengths", "_routing", "_weights")

    def __init__(self, routing: Routing) -> None:
        self._routing = routing
        self._lengths: set[int] = set()  # of the tensors that dispatches have filled
        # The rows' weights, unless the dispatch had an out. Autograd holds only the routing, so there is no cycle.
        self._weights: Tensor | None = None

    @property
    def rows(self) -> int | None:
        """The rows that this rank receives, padding included, or None unless the dispatch was exact."""
        return self._routing.rows

    def complete(self) -> None:
        """Wait for the call made with send_only, if any. On a GPU it is the current stream that waits."""
        self._routing.mover.complete(self._routing)


class Group:
    """One rank's end of the ranks that share a set of experts.

    All ranks of process_group make it, and then make the same calls in the same order, backward passes included.
    device is by default the current GPU, if there is one. timeout is how long a call waits for other ranks.
    """

    def __init__(
        self,
        config: Config,
        process_group: dist.ProcessGroup | None = None,
        *,
        device: torch.device | str | int | None = None,
        timeout: timedelta | float = timedelta(minutes=10),
    ) -> None:
        if not isinstance(config, Config):
            raise TypeError(f"tutti: config is a {type(config).__name__}; pass a Config, and then the process group")
        self.config, self.device = config, _device.resolve(device)
        self.rank, self.size = dist.get_rank(process_group), dist.get_world_size(process_group)
        if self.rank < 0:
            raise ValueError("tutti: this rank is not in the process group; make the Group only on its ranks")
        members = dist.get_process_group_ranks(process_group or dist.group.WORLD)
        self._mover = _lifetime.join(pack(config), self.device, self.rank, members, duration("timeout", timeout))
        self._shapes = config.shapes(self.size)
        self._checks = Checks(config, self._shapes, self.device)
        self._dense = config.algorithm == "high_throughput"
        self._weighted = config.weighted or (not self._dense and self._shapes.experts is None)
        (each,) = self._shapes.counts.dims
        self.local_experts = range(config.experts)[self.rank * each : (self.rank + 1) * each]

    def shapes(self) -> Shapes:
        """Return the outputs' shapes. No routing needs more, unless the configuration has a capacity."""
        return self._shapes

    def alloc(self) -> Outputs:
        """Return uninitialized tensors of those shapes."""
        dims, dtype = self._shapes.combined
        return Outputs(allocate(self._shapes, self.device), torch.empty(dims, dtype=dtype, device=self.device))

    def dispatch(
        self,
        tokens: Tensor,
        experts: Tensor | Handle,
        weights: Tensor | None = None,
        *,
        scales: Tensor | None = None,
        out: Received | None = None,
        exact: bool | None = None,
        send_only: bool = False,
    ) -> tuple[Received, Handle]:
        """Copy each token to the ranks of its experts.

        tokens is [n, hidden], and comes with scales if it is in FP8 already. experts is [n, top_k] ids, with -1 for
        none, and weights has its shape. Or experts is a handle, whose routing, weights and sizes are used again.

        With exact, the host waits for the routing, and the results have only the rows that arrive. That is the
        default in high throughput, unless there is an out or a graph is being captured.
        With send_only, the results may be used, and the arguments changed, only after handle.complete().
        """
        mover = self._mover
        with mover.turn:
            ids, handle = self._find_routing(experts, weights, exact)
            routing = handle._routing
            self._checks.tokens(tokens, scales, routing.tokens)
            weights = None if weights is None else weights.float()
            if out is not None:
                self._checks.received(out)
            tracked = _needs_gradient(out, tokens, weights)
            capturing = mover.is_capturing()
        sent_weights = weights
        if ids is not None and (self._dense and out is None and not capturing if exact is None else exact):
            mover.run(Operation.ROUTE, routing, (), (None, None, weights, ids))
            routing.rows, ids, sent_weights = mover.endpoint.rows, None, None
        with mover.turn:
            rows = routing.rows if self._dense and not capturing else None
            # Whatever an unused row held would reach the gradients of the experts' parameters.
            received = out or allocate(
                self._shapes, self.device, rows, cleared=rows is None and torch.is_grad_enabled()
            )
            handle._lengths.add(len(received.tokens))
        dst = [getattr(received, name) for name in FIELDS]
        mover.run(Operation.DISPATCH, routing, dst, (tokens, scales, sent_weights, ids), send_only=send_only)
        if out is not None:
            increment_version([tensor for tensor in dst if tensor is not None])
            return out, handle
        if tracked:
            self._track(received, tokens, weights, routing)
        if handle._weights is None:
            handle._weights = received.weights
        elif handle._weights.requires_grad:
            received.weights = handle._weights
        return received, handle

    def combine(self, rows: Tensor, handle: Handle, *, out: Tensor | None = None, send_only: bool = False) -> Tensor:
        """Return, for each of this rank's tokens, the sum of its rows on all ranks.

        rows is laid out like Received.tokens, and has the configuration's dtype also with FP8. They are multiplied
        by their weights in low latency's expert_major, and with Config.weighted. out may have rows to spare.
        """
        with self._mover.turn:
            routing = self._routing_of(handle)
            self._checks.answers(rows, routing.rows, handle._lengths)
            weights = handle._weights if self._weighted else None
            tracked = _needs_gradient(out, rows, weights)
            if tracked and self._weighted and (weights is None or weights._version):
                raise ValueError(
                    "tutti: the gradient of a weighted combine needs the weights that were received; "
                    "dispatch without out, and do not change them in place"
                )
            if out is not None:
                self._checks.sums(out)
            sums = rows.new_empty(routing.tokens, self.config.hidden) if out is None else out
        self._mover.run(Operation.COMBINE, routing, (sums,), (rows,), send_only=send_only)
        if out is not None:
            increment_version(out)
            return out[: routing.tokens]
        if tracked:
            sums = _autograd.Combine.apply(rows, weights, routing, [sums])  # type: ignore[no-untyped-call]
        return sums

    def check(self, *, wait: bool = True) -> None:
        """Raise the group's failure or, once, the first error that calls on a GPU have met since they were queued.

        With wait, this first waits for the current stream.
        """
        if wait:
            self._mover.synchronize()
        self._mover.endpoint.check()

    def load(self) -> Tensor:
        """Wait for the current stream, and return how many tokens all ranks have routed to each expert so far."""
        self._mover.synchronize()
        load = torch.empty(self.config.experts, dtype=torch.int64, device="cpu")
        self._mover.endpoint.load(load.data_ptr(), len(load))
        return load

    def masked(self) -> list[int]:
        """Return the ranks of the group that masking has left out."""
        return self._mover.endpoint.masked(self.size)

    def close(self) -> None:
        """Finish the group's calls and leave it. Raise an error that nobody has seen. Its graphs are then void."""
        _lifetime.leave(self._mover)

    def __enter__(self) -> "Group":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        _lifetime.leave(self._mover, unwinding=error is not None)

    def _find_routing(
        self, experts: Tensor | Handle, weights: Tensor | None, exact: bool | None
    ) -> tuple[Tensor | None, Handle]:
        """Return the ids, unless they are in the handle already."""
        if not isinstance(experts, Handle):
            self._checks.routing(experts, weights)
            return experts, Handle(Routing(self._mover, len(experts)))
        self._routing_of(experts)
        if weights is not None or exact is not None:
            raise ValueError("tutti: a handle keeps its weights and sizes; pass neither weights nor exact with it")
        return None, experts

    def _routing_of(self, handle: Handle) -> Routing:
        if not isinstance(handle, Handle):
            raise TypeError(f"tutti: handle is a {type(handle).__name__}; pass the Handle that dispatch returned")
        if handle._routing.mover is not self._mover:
            raise ValueError("tutti: the handle is of another group")
        if handle._routing in self._mover.staged:
            raise ValueError("tutti: the handle has a call with send_only under way; call its complete first")
        return handle._routing

    def _track(self, received: Received, tokens: Tensor, weights: Tensor | None, routing: Routing) -> None:
        results, top_k = [received.tokens, received.weights], self.config.top_k
        if self.config.fp8:
            zero = torch.zeros((), dtype=self.config.dtype, device=self.device)
            results = [zero.expand(received.tokens.shape), received.weights, received.tokens]
        results = _autograd.Dispatch.apply(tokens, weights, routing, results, top_k)  # type: ignore[no-untyped-call]
        if self.config.fp8:
            received._stand_in, received.weights, received.tokens = results
        else:
            received.tokens, received.weights = results


def _needs_gradient(out: object, values: Tensor, weights: Tensor | None) -> bool:
    needed = torch.is_grad_enabled() and (values.requires_grad or (weights is not None and weights.requires_grad))
    if needed and out is not None:
        raise ValueError("tutti: a call with out has no gradient, but an argument requires one; use torch.no_grad()")
    return needed

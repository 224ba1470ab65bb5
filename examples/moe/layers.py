"""A mixture-of-experts layer for one process, and the same layer with its experts spread over ranks."""

import copy

import torch
from torch import Tensor, nn

from tutti import ep


class Router(nn.Module):
    def __init__(self, hidden: int, experts: int, top_k: int) -> None:
        super().__init__()
        self.scores, self.top_k = nn.Linear(hidden, experts, bias=False), top_k

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the experts that each token chooses, and their weights."""
        scores, ids = self.scores(tokens).topk(self.top_k)
        return ids, scores.softmax(-1)


class MoE(nn.Module):
    def __init__(self, hidden: int, experts: int, top_k: int) -> None:
        super().__init__()
        self.router = Router(hidden, experts, top_k)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(hidden, 2 * hidden), nn.GELU(), nn.Linear(2 * hidden, hidden))
            for _ in range(experts)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        ids, weights = self.router(tokens)
        sums = torch.zeros_like(tokens)
        for id_, expert in enumerate(self.experts):
            token, choice = torch.where(ids == id_)
            sums = sums.index_add(0, token, expert(tokens[token]) * weights[token, choice, None])
        return sums


class ParallelMoE(nn.Module):
    """This rank's share of a layer. The group must be expert_major and weighted.

    Every rank has the router, so its gradients must be summed over the ranks, as in data parallelism.
    """

    def __init__(self, whole: MoE, group: ep.Group) -> None:
        super().__init__()
        self.group = group
        self.router = copy.deepcopy(whole.router)
        self.experts = nn.ModuleList(copy.deepcopy(whole.experts[id_]) for id_ in group.local_experts)

    def forward(self, tokens: Tensor) -> Tensor:
        ids, weights = self.router(tokens)
        received, handle = self.group.dispatch(tokens, ids, weights)
        assert received.counts is not None
        zones = received.tokens.split(received.counts.tolist())
        # An expert runs even on no rows, so that every rank's backward pass reaches the dispatch.
        answers = torch.cat([expert(rows) for expert, rows in zip(self.experts, zones, strict=True)])
        return self.group.combine(answers, handle)

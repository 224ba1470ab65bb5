"""tutti.ep under activation checkpoints. Those import PyTorch's compiler, so this rides in a job that has it."""

from ep_gradients import compare, layer
from ep_world import EXPERT_MAJOR, new_group
from torch.utils.checkpoint import checkpoint


def check_activation_checkpoints(w):
    with new_group(w, **EXPERT_MAJOR, weighted=True) as group:
        compare(w, group, lambda *arguments: checkpoint(layer, *arguments, use_reentrant=False))

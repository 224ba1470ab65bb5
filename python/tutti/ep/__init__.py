"""Moves tokens to their experts and back, for mixture-of-experts models, on CPU and CUDA tensors.

group = ep.Group(ep.Config(experts=256, top_k=8, hidden=7168, max_tokens=4096))
received, handle = group.dispatch(tokens, ids, weights)
sums = group.combine(run_experts(received), handle)
"""

from tutti._errors import MismatchError, PeerError
from tutti.ep._config import Config, Shape, Shapes
from tutti.ep._errors import CapacityError, ExpertError
from tutti.ep._group import Group, Handle
from tutti.ep._outputs import Outputs, Received

__all__ = [
    "CapacityError",
    "Config",
    "ExpertError",
    "Group",
    "Handle",
    "MismatchError",
    "Outputs",
    "PeerError",
    "Received",
    "Shape",
    "Shapes",
]

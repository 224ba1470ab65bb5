"""Tutti's collectives for PyTorch.

Installing this package is enough for ``torch.distributed.init_process_group("tutti")``: PyTorch
finds the backend through an entry point. Importing it does not import PyTorch.

Two modules are imported by name: ``tutti.ep`` has dispatch and combine for mixtures of experts, and
``tutti.p2p`` has one-sided transfers.
"""

from tutti._dump import dump
from tutti._register import register

__all__ = ["dump", "register"]

"""Makes the name "tutti" known to torch.distributed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


def register() -> None:
    """Register the backend. PyTorch calls this itself unless TORCH_DEVICE_BACKEND_AUTOLOAD is 0."""
    # This runs inside every `import torch`, so all that is slow or can fail waits for _new_group.
    import torch.distributed as dist

    if dist.is_available() and not hasattr(dist.Backend, "TUTTI"):
        dist.Backend.register_backend("tutti", _new_group, extended_api=True, devices=["cpu", "cuda"])


def _new_group(options: Any, _backend_options: object) -> ProcessGroup:
    from tutti._group import Group

    return Group(
        options.store,
        options.group_rank,
        options.global_ranks_in_group or range(options.group_size),
        options.timeout,
        is_world=not options.global_ranks_in_group,
    )

"""What PyTorch asks of the object behind a process group, its "backend"."""

from typing import TYPE_CHECKING

import torch
from torch._C._distributed_c10d import Backend

# Where PyTorch lets Python derive from Backend, it also hands this object to C++, which demands that.
_DERIVABLE = "rank" in (Backend.__init__.__doc__ or "")

if TYPE_CHECKING:
    _Base = object
else:
    _Base = Backend if _DERIVABLE else object


class Features(_Base):
    supports_coalescing = True
    supports_splitting = True  # DeviceMesh insists on it once a device is bound
    supports_shrinking = False
    supports_time_estimate = False
    options = None
    bound_device: torch.device | None = None

    def __init__(self, rank: int, size: int) -> None:
        super().__init__(*((rank, size) if _DERIVABLE else ()))

    def name(self) -> str:
        return "tutti"

    def supports_tensor_alloc(self, device: torch.device) -> bool:
        return False

    def eager_connect_single_device(self, device: torch.device) -> None:
        """Keep device_id=, which PyTorch passes in no other way. A group is connected from the start."""
        self.bound_device = device

    def perform_nocolor_split(self, device: torch.device) -> None:
        """Do nothing: only its members take part in making a group."""

    def _set_sequence_number_for_group(self) -> None:
        """Do nothing: the library numbers the calls."""

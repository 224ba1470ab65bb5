"""What a process group knows about itself."""

# PyTorch's stubs promise its own Backend class, which older versions do not let Python derive from.
# mypy: disable-error-code="override, assignment"

import torch
from torch._C._distributed_c10d import ProcessGroup, Store

from tutti._features import Features


class Identity(ProcessGroup):
    """The base class keeps all this in its backends, of which a group that is written in Python has none.

    Python and C++ use different names, as do different versions of PyTorch.
    """

    def __init__(self, store: Store, rank: int, size: int) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg]  # the form with a store cannot be derived from
        self._store = store
        self._name = self._description = ""
        self._features = Features(rank, size)

    def getBackendName(self) -> str:
        return "tutti"

    def getGroupName(self) -> str:
        return self._name

    def getGroupDesc(self) -> str:
        return self._description

    def _set_group_name(self, name: str) -> None:
        self._name = name

    def _set_group_desc(self, description: str) -> None:
        self._description = description

    setGroupName = _set_group_name  # noqa: N815
    setGroupDesc = _set_group_desc  # noqa: N815
    _get_backend_name = getBackendName
    group_name = property(getGroupName)
    group_desc = property(getGroupDesc)

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), torch.device("cuda")]

    @property
    def bound_device_id(self) -> torch.device | None:
        return self._features.bound_device

    @bound_device_id.setter
    def bound_device_id(self, device: torch.device | None) -> None:
        self._features.bound_device = device

    def _get_backend(self, device: torch.device) -> Features:
        return self._features

    get_backend = _get_backend

    def get_group_store(self) -> Store:
        return self._store

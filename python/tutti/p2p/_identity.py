"""Who is at each end of a connection, and how bytes move between them."""

from dataclasses import dataclass, field
from typing import Any

from tutti.p2p import _native


@dataclass(frozen=True)
class Identity:
    """Names a GPU, or a host's memory, in every process alike. Compare two with ``==``."""

    host: str = field(compare=False)
    runtime: str
    """Either cuda or hip; empty for host memory, which has no UUID, PCI address or name."""
    uuid: str
    pci: str = field(compare=False)
    name: str = field(compare=False)
    text: str = field(compare=False, repr=False)
    _place: tuple[str, str] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        # As in Go's Identity.Same: containers of one machine share only its mark, and AMD cards may share a UUID.
        object.__setattr__(self, "_place", (self.host.rpartition("#")[2], self.pci if self.runtime == "hip" else ""))

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Peer:
    """An endpoint, as others see it."""

    name: str
    pid: int
    device: Identity


@dataclass(frozen=True)
class Path:
    """How bytes move, and why."""

    kind: str
    """One of cuda-ipc, shared-memory, kernel-copy, same-process, unix-socket, tcp and ucx."""
    reason: str
    fallback: bool
    """The hardware should allow a faster one."""

    def __str__(self) -> str:
        return f"{self.kind}, because {self.reason}"


def peer_of(facts: dict[str, Any]) -> Peer:
    return Peer(facts["name"], facts["pid"], Identity(**facts["device"]))


def gpus() -> list[Identity]:
    """Identify the GPUs that this process sees, by their ordinals. Raise DeviceError if there is none."""
    return [Identity(**facts) for facts in _native.describe(None)["gpus"]]

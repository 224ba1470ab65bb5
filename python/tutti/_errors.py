"""The errors that several parts of the package raise. Their ranks are global, as in their texts."""

from torch.distributed import DistBackendError


class LeaseError(ValueError):
    """A lease is used after its release, released twice or too early, or leaked. The text says where it was taken."""


class MismatchError(DistBackendError):
    """Ranks disagree on the configuration, make different calls, or wait for each other in a cycle."""


class PeerError(DistBackendError):
    """A rank has died, left, or refused its part of a call. The group has failed."""

    rank: int = -1
    """-1 if the error names none."""

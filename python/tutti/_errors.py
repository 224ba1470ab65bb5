"""The errors that several parts of the package raise. Their ranks are numbered as in their texts."""

from torch.distributed import DistBackendError


class LeaseError(ValueError):
    """A lease is used after its release, released twice or too early, or leaked. The text says where it was taken."""


class MismatchError(DistBackendError):
    """Ranks disagree on the configuration, or make different calls."""


class PeerError(DistBackendError):
    """A rank has died, left, or refused its part of a call. The group has failed."""

    rank: int = -1
    """-1 if it was lost while the group was being made."""

"""Writes the flight recorder on request."""

import os


def dump(path: str | os.PathLike[str]) -> None:
    """Write this rank's latest calls, on all its groups, to a file that `tutti doctor` reads.

    Any thread may call this, also while others wait in a call, and after a failure.
    """
    from tutti._scheduler import any_communicator  # which imports PyTorch

    any_communicator().dump(os.fsencode(path))

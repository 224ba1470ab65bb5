"""Carries a communicator's id from its first rank to the others, through PyTorch's store."""

import hashlib
import os
import time
from collections.abc import Sequence
from datetime import timedelta

from torch._C._distributed_c10d import Store
from torch.distributed import DistBackendError

from tutti._communicator import Communicator, new_id


def join(store: Store, rank: int, members: Sequence[int], timeout: timedelta) -> Communicator:
    """Form a communicator of members, which are global ranks. This is members[rank]."""
    # The key leaves out PyTorch's name for the group, on which ranks can disagree. It counts
    # restarts and joins, since a store keeps the keys of earlier workers and destroyed groups.
    restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    prefix = f"tutti/{restart}/{hashlib.sha256(repr(list(members)).encode()).hexdigest()}"
    key = f"{prefix}/id/{store.add(f'{prefix}/joins/{rank}', 1)}"
    if rank == 0:
        id_ = new_id()
        store.set(key, id_.hex())
    elif _appears(store, key, timeout):
        id_ = bytes.fromhex(store.get(key).decode())
    else:
        raise DistBackendError(
            f"tutti: rank {members[0]} did not create the group of ranks {list(members)} within "
            f"{timeout.total_seconds():g} s; ranks must create their groups in the same order"
        )
    return Communicator(id_, rank, len(members), timeout)


def _appears(store: Store, key: str, timeout: timedelta) -> bool:
    # Store.wait would hold off Ctrl-C until the timeout.
    start = time.monotonic()
    while not store.check([key]):
        waited = time.monotonic() - start
        if waited > timeout.total_seconds():
            return False
        time.sleep(min(waited / 4, 0.1))
    return True

"""Carries a communicator's id from its first rank to the others, through PyTorch's store.

A store keeps the keys of earlier workers and destroyed groups, and nothing that ranks know tells
those from their own: nodes count restarts differently, and ranks can disagree on a group's name.
So the first rank offers an id, every other one replies with a random token, and trusts the id only
once the first has confirmed that token.
"""

import hashlib
import secrets
import time
from collections.abc import Callable, Sequence
from datetime import timedelta

from torch._C._distributed_c10d import Store
from torch.distributed import DistBackendError

from tutti._communicator import Communicator, new_id


def join(store: Store, rank: int, members: Sequence[int], timeout: timedelta) -> Communicator:
    """Form a communicator of members, which are global ranks. This is members[rank]."""
    meeting = _Meeting(store, rank, members)
    if len(members) > 1 and not _happens(meeting.follow if rank else meeting.lead, timeout):
        absent = [members[other] for other in meeting.absent()]
        who = f"ranks {', '.join(map(str, absent))}" if absent[1:] else f"rank {(absent or members)[0]}"
        raise DistBackendError(
            f"tutti: {who} did not create the group of ranks {list(members)} within "
            f"{timeout.total_seconds():g} s; ranks must create their groups in the same order"
        )
    return Communicator(bytes.fromhex(meeting.offer), rank, len(members), timeout)


class _Meeting:
    def __init__(self, store: Store, rank: int, members: Sequence[int]) -> None:
        self._store, self._rank, self._size = store, rank, len(members)
        self._prefix = f"tutti/{hashlib.sha256(repr(list(members)).encode()).hexdigest()}"
        self._token = secrets.token_hex(8)
        self._tokens: dict[int, str] = {}  # of the ranks that have replied to the offer
        self.offer = ""
        if rank == 0:
            self.offer = new_id().hex()
            self._set("offer", self.offer)

    def _set(self, key: str, value: str) -> None:
        self._store.set(f"{self._prefix}/{key}", value)

    def _get(self, key: str) -> str:
        key = f"{self._prefix}/{key}"
        return self._store.get(key).decode() if self._store.check([key]) else ""

    def absent(self) -> list[int]:
        """Return the ranks after the first that have not replied to the offer, if there is one."""
        for rank in range(1, self._size if self.offer else 0):
            if rank not in self._tokens:
                offer, _, token = self._get(f"reply/{rank}").partition(" ")
                if offer == self.offer:
                    self._tokens[rank] = token
        return [rank for rank in range(1, self._size) if self.offer and rank not in self._tokens]

    def lead(self) -> bool:
        if self.absent():
            return False
        self._set("confirmed", " ".join(self._tokens.values()))
        return True

    def follow(self) -> bool:
        offer = self._get("offer")
        if offer != self.offer:
            self.offer = offer
            self._set(f"reply/{self._rank}", f"{offer} {self._token}")
        return self._token in self._get("confirmed")


def _happens(step: Callable[[], bool], timeout: timedelta) -> bool:
    # Store.wait would hold off Ctrl-C until the timeout.
    start = time.monotonic()
    while not step():
        waited = time.monotonic() - start
        if waited > timeout.total_seconds():
            return False
        time.sleep(min(waited / 4, 0.1))
    return True

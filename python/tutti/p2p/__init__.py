"""Reads and writes the tensors of other processes, with no process group. Offsets and lengths are in bytes.

token = owner.register(cache).advertise()  # handed over with owner.metadata, by any means
endpoint.connect(metadata).read(endpoint.register(mine), token)  # in the peer: dst, then src
"""

from tutti.p2p._connection import Connection, Prepared
from tutti.p2p._endpoint import Endpoint, Notification
from tutti.p2p._errors import CancelledError, ClosedError, DeviceError, Error, FallbackError, PeerError, TokenError
from tutti.p2p._identity import Identity, Path, Peer, gpus
from tutti.p2p._memory import Blocks, Region, Token
from tutti.p2p._transfer import Transfer

__all__ = [
    "Blocks",
    "CancelledError",
    "ClosedError",
    "Connection",
    "DeviceError",
    "Endpoint",
    "Error",
    "FallbackError",
    "Identity",
    "Notification",
    "Path",
    "Peer",
    "PeerError",
    "Prepared",
    "Region",
    "Token",
    "TokenError",
    "Transfer",
    "gpus",
]

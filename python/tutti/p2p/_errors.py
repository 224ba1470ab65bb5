"""The errors that a program may want to tell apart. A bad argument is a ValueError, and a timeout a TimeoutError."""


class Error(RuntimeError):
    """The base of the others."""


class PeerError(Error):
    """The peer has died, left or cannot be reached, or could not do its part."""


class TokenError(Error):
    """The peer has revoked the token, or never gave it out."""


class FallbackError(Error):
    """A strict endpoint would have to take a slower path than the hardware should allow."""


class ClosedError(Error):
    """This side has closed the endpoint, region, connection or prepared transfer."""


class CancelledError(Error):
    """The transfer was cancelled, and may have moved any part of its data."""


class DeviceError(Error):
    """A GPU or its driver is missing, unsuitable or has failed."""

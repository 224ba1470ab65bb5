"""The errors that a program may want to tell apart. Their ranks are global, as in their texts."""


class ExpertError(ValueError):
    """An expert id is out of range, or a token has it twice. Every rank gets this, and the group goes on."""

    rank: int
    token: int
    choice: int
    expert: int


class CapacityError(RuntimeError):
    """A routing needs more rows than Config.capacity. Every rank gets this, and the group goes on."""

    rank: int
    """The one that would receive most."""
    rows: int
    """A capacity that would do."""
    zone: int | None = None
    """In low latency, its local expert or the sender."""

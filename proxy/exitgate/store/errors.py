"""What a store can answer besides success."""

from exitgate.errors import ExitgateError


class StoreUnavailable(ExitgateError):
    """The store cannot be reached or written. It reconnects by itself, so a later call may succeed."""


class QueueFull(ExitgateError):
    """The capture queue is at its limit, and the capture was not taken."""

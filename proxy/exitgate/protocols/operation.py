"""What every reader gives."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

MAX_NAME_LENGTH = 4096
MAX_OPERATIONS = 50_000


class Unreadable(ValueError):
    """The request is not of this protocol, or has more than one reading. The text says why."""


class Operation(NamedTuple):
    """One thing that a request does, such as `git push refs/heads/main`. Only `name` may hold a space."""

    protocol: str
    action: str
    name: str = ""

    def __str__(self) -> str:
        return " ".join(self) if self.name else f"{self.protocol} {self.action}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read an operation back from the log. Raises ValueError."""
        if " " not in text:
            raise ValueError(f"{text!r} is not an operation")
        return cls(*text.split(" ", 2))


class Reading(NamedTuple):
    """`problem` says why there are no operations. The rest is for estimating what a model's answer costs."""

    operations: Sequence[Operation] = ()
    problem: str | None = None
    decoded_bytes: int = 0
    max_output: int | None = None


class Reply(NamedTuple):
    """A refusal in the form that the protocol's clients show to their user."""

    status: int
    content_type: str
    body: bytes


type Refuser = Callable[[str], Reply]
"""Makes the answer to one request from a reason. It no longer needs the request's body."""


def checked_name(value: object, what: str) -> str:
    """Return a name that a rule can be compared with: servers trim blanks, and cut at a NUL."""
    if not isinstance(value, str) or not value:
        raise Unreadable(f"it names no {what}")
    if len(value) > MAX_NAME_LENGTH or not value.isprintable() or value != value.strip():
        raise Unreadable(f"the {what} is over {MAX_NAME_LENGTH} characters long, or has invisible ones")
    return value

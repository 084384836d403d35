"""What the readers made of one request. It is a plain value, so a decision on it needs no I/O."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self
from urllib.parse import unquote

from exitgate.protocols.message import Message
from exitgate.protocols.operation import Operation, Reading, Refuser, Unreadable


class Reader(NamedTuple):
    """A protocol, and for `json` the sorted pointers to read."""

    protocol: str
    pointers: tuple[str, ...] = ()


UNREAD = Reading(problem="it was not read as one")


class Content(NamedTuple):
    readings: Mapping[Reader, Reading]

    @classmethod
    def of(cls, operations: Sequence[Operation]) -> Self:
        """Return the content of a request that is known to hold these operations, all of one protocol."""
        pointers = sorted({unquote(each.action) for each in operations if each.protocol == "json"})
        return cls({Reader(operations[0].protocol, tuple(pointers)): Reading(operations)})

    def reading(self, reader: Reader | None = None) -> Reading:
        """Return that reader's, or else the first that found any operation."""
        readings = [self.readings[reader]] if reader and reader in self.readings else []
        return next((each for each in (*readings, *self.readings.values()) if each.operations), Reading())


def read(message: Message, readers: Iterable[Reader], *, websocket: bool = False) -> Content:
    """This takes as long as the body is large, and loads the readers' libraries at their first use."""
    readings = {}
    for reader in readers:
        try:
            readings[reader] = _read(message, reader, websocket)
        except Unreadable as problem:
            readings[reader] = Reading(problem=str(problem))
    return Content(readings)


def _read(message: Message, reader: Reader, websocket: bool) -> Reading:
    if reader.protocol == "graphql":
        from exitgate.protocols import graphql

        return Reading(graphql.read_handshake(message) if websocket else graphql.read(message))
    if websocket:
        raise Unreadable("it opens a WebSocket")
    if reader.protocol == "git":
        from exitgate.protocols import git

        return Reading(git.read(message))
    from exitgate.protocols import mcp, model, strict_json

    if reader.protocol == "model":
        return model.read(message)
    return Reading(
        mcp.read(message) if reader.protocol == "mcp" else strict_json.read(message, reader.pointers)
    )


def refuser(message: Message, readers: Iterable[Reader]) -> Refuser | None:
    """Return how to tell this request's client of a refusal, where a plain 403 would not be shown."""
    from exitgate.protocols import git, mcp

    makers = {"git": git.refuser, "mcp": mcp.refuser}
    found = (makers[reader.protocol](message) for reader in readers if reader.protocol in makers)
    return next(filter(None, found), None)

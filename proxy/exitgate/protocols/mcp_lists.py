"""Takes what may not be used out of an MCP server's lists, so that a model is not offered it.

This is a courtesy: a call is judged whatever the lists said.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from exitgate.protocols.events import Events, data_of
from exitgate.protocols.operation import Operation, Unreadable

MAX_MESSAGE_BYTES = 16 << 20

_LISTS = {
    "tools": ("tools/call", "name"),
    "prompts": ("prompts/get", "name"),
    "resources": ("resources/read", "uri"),
    "resourceTemplates": ("resources/read", "uriTemplate"),
}
# A stream that is resumed may repeat the answer to any earlier request.
_ANSWERED_WITH_LISTS = {"tools/list", "prompts/list", "resources/list", "resources/templates/list", "listen"}


def lists_follow(operations: Iterable[Operation]) -> bool:
    return any(each.protocol == "mcp" and each.action in _ANSWERED_WITH_LISTS for each in operations)


class ListFilter:
    """Filters a decoded answer. Events pass one by one, and plain JSON at its end. Raises Unreadable."""

    def __init__(self, permits: Callable[[Operation], bool], *, event_stream: bool) -> None:
        self._permits = permits
        self._events = Events(MAX_MESSAGE_BYTES) if event_stream else None
        self._body = bytearray()

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        if self._events:
            events = list(self._events.feed(chunk))
        else:
            events = []
            self._body += chunk
        if len(self._body) > MAX_MESSAGE_BYTES or (self._events and self._events.overflowed):
            raise Unreadable(f"one of its messages is over {MAX_MESSAGE_BYTES >> 20} MiB")
        yield b"".join(map(self._filter_event, events))

    def close(self) -> bytes:
        if self._events:
            return self._filter_event(self._events.finish())
        return self._filter(bytes(self._body)) or bytes(self._body)

    def _filter_event(self, event: bytes) -> bytes:
        if not (data := self._filter(data_of(event))):
            return event
        lines = event.removeprefix(b"\xef\xbb\xbf").split(b"\n")
        kept = [line for line in lines if line and not line.startswith(b"data:")]
        return b"\n".join([*kept, b"data: " + data, b"\n"])

    def _filter(self, data: bytes) -> bytes | None:
        """Return None if there is nothing to take out."""
        try:
            body = json.loads(data)
            removed = sum(map(self._remove, body if isinstance(body, list) else [body]))
            return json.dumps(body, separators=(",", ":")).encode() if removed else None
        except (ValueError, RecursionError):
            return None

    def _remove(self, message: Any) -> int:
        result = message.get("result") if isinstance(message, dict) else None
        removed = 0
        for key, (action, name) in _LISTS.items():
            if isinstance(result, dict) and isinstance(items := result.get(key), list):
                result[key] = [
                    item
                    for item in items
                    if isinstance(item, dict) and self._permits(Operation("mcp", action, str(item.get(name))))
                ]
                removed += len(items) - len(result[key])
        return removed

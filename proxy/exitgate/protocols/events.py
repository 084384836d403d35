"""Splits a stream of server-sent events (HTML, section 9.2) at its line ends."""

from collections.abc import Iterator


def is_event_stream(content_type: str) -> bool:
    return content_type.lower().lstrip().startswith("text/event-stream")


class Lines:
    """Gives each piece of a line as it arrives. A line ends in one LF, however it was sent."""

    def __init__(self) -> None:
        self._after_cr = False

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        if chunk:
            rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
            self._after_cr = chunk.endswith(b"\r")
            yield from rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n").splitlines(keepends=True)


def data_of(event: bytes) -> bytes:
    """Return the data of an event whose lines end in LF."""
    lines = event.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    return b"\n".join(line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:"))


class Events:
    """Gives each event once it is whole. Of one that is over `limit`, only the end is kept."""

    def __init__(self, limit: int) -> None:
        self._lines, self._limit = Lines(), limit
        self._event = bytearray()
        self.overflowed = False

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        for piece in self._lines.feed(chunk):
            ends = piece == b"\n" and (not self._event or self._event.endswith(b"\n"))
            self._event += piece
            if len(self._event) > self._limit:
                self.overflowed = True
                del self._event[: -self._limit]
            if ends:
                yield self.finish()

    def finish(self) -> bytes:
        """Return the event that has not ended."""
        event = bytes(self._event)
        self._event.clear()
        return event

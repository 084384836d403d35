"""A wire that speaks HTTP, and the streams on it: one interface for both versions and both sides."""

from collections.abc import Callable, Iterable
from typing import Any

from mitmproxy import http
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.layers.http import _events as wire_events
from mitmproxy.proxy.layers.http._base import HttpEvent, ReceiveHttp

from exitgate_addons.engine import layers
from exitgate_addons.engine.timing import Bell
from exitgate_addons.engine.wire import HIGH_WATER, Wire

type Layer = layers.Http1Server | layers.Http1Client | layers.Http2Server | layers.Http2Client

_SLICE = 32 * 1024


class Stream:
    """One request and its response, as seen on one link. Sending on a stream that has failed does nothing."""

    def __init__(self, link: "Link", stream_id: int) -> None:
        self.link = link
        self.id = stream_id
        self.head: Any = None
        self.trailers: http.Headers | None = None
        self.failure: Exception | None = None
        self.on_failure: Callable[[Exception], None] | None = None
        self.ends = 0
        """Ends of message seen and not yet read past. An upgraded stream has two."""
        self.buffered = 0
        self._chunks: list[bytes] = []
        self._readable = Bell()
        self.writable = Bell()

    def deliver(self, event: HttpEvent) -> None:
        match event:
            case wire_events.RequestData() | wire_events.ResponseData():
                self._chunks.append(event.data)
                self.buffered += len(event.data)
            case wire_events.RequestEndOfMessage() | wire_events.ResponseEndOfMessage():
                self.ends += 1
            case wire_events.RequestHeaders() | wire_events.ResponseHeaders():
                self.head = event
            case wire_events.RequestTrailers() | wire_events.ResponseTrailers():
                self.trailers = event.trailers
            case wire_events.RequestProtocolError() | wire_events.ResponseProtocolError():
                self.fail(self.link.failure_for(event))
        self._readable.ring()

    def fail(self, failure: Exception) -> None:
        if self.failure is None:
            self.failure = failure
            self._readable.ring()
            self.writable.ring()
            if self.on_failure:
                self.on_failure(failure)

    async def response(self) -> wire_events.ResponseHeaders:
        while self.head is None:
            if self.failure:
                raise self.failure
            await self._readable.wait()
        assert isinstance(self.head, wire_events.ResponseHeaders)
        return self.head

    async def read(self) -> bytes:
        """Return the body bytes that have arrived, or nothing at the body's end."""
        while not self.buffered:
            if self.ends:
                return b""
            if self.failure:
                raise self.failure
            await self._readable.wait()
        return self.take()

    def take(self) -> bytes:
        data = b"".join(self._chunks)
        self._chunks.clear()
        self.buffered = 0
        self.link.consumed(self.id, len(data))
        return data

    def send(self, event: HttpEvent) -> None:
        if not self.link.wire.closing:
            self.link.run(self.link.layer.handle_event(event))

    async def drain(self) -> None:
        """Wait until the peer has room for more."""
        while self.failure is None and self.link.congested(self.id):
            await self.writable.wait()


class Link:
    """Feeds a wire's bytes to a mitmproxy layer, and carries out the layer's commands."""

    def __init__(self, wire: Wire, layer: Layer) -> None:
        self.wire = wire
        self.layer = layer
        self.h2 = layer if isinstance(layer, layers.Http2Server | layers.Http2Client) else None
        self.streams: dict[int, Stream] = {}
        self.finished = False
        """The layer takes no more input. The wire closes once the last stream is released."""
        self.run(layer.handle_event(events.Start()))

    def failure_for(
        self, event: wire_events.RequestProtocolError | wire_events.ResponseProtocolError
    ) -> Exception:
        raise NotImplementedError

    def lost(self) -> Exception:
        """Return what streams fail with when the peer is gone."""
        raise NotImplementedError

    def idle(self) -> None:
        """Called when the link has come to have no streams."""
        raise NotImplementedError

    def overdue(self) -> None:
        self.wire.close()

    def run(self, steps: Iterable[commands.Command]) -> None:
        for command in steps:
            if isinstance(command, ReceiveHttp):
                self.dispatch(command.event)
            elif isinstance(command, commands.SendData):
                self.wire.write(command.data)
            elif isinstance(command, commands.CloseConnection):
                self.finished = True
        if self.finished and not self.streams:
            self.wire.close()

    def dispatch(self, event: HttpEvent) -> None:
        if stream := self.streams.get(event.stream_id):
            stream.deliver(event)
        elif isinstance(event, wire_events.RequestData | wire_events.ResponseData):
            self.consumed(event.stream_id, len(event.data))

    def release(self, stream: Stream) -> None:
        """Forget a stream. What still arrives for it is discarded."""
        del self.streams[stream.id]
        stream.on_failure = None
        if stream.buffered:
            stream.take()
        if self.h2 and self.h2.is_closed(stream.id):
            # mitmproxy forgets only the streams that the peer ends last.
            self.h2.streams.pop(stream.id, None)
        if not self.streams and not self.wire.closing:
            (self.wire.close if self.finished else self.idle)()

    def consumed(self, stream_id: int, size: int) -> None:
        if self.h2 is None:
            self.wire.brake("buffered", False)
        elif size and not self.finished and (frames := self.h2.acknowledge(stream_id, size)):
            self.wire.write(frames)

    def congested(self, stream_id: int) -> bool:
        return self.wire.congested or (self.h2 is not None and self.h2.backlog(stream_id))

    # What the wire calls.

    def received(self, data: bytes) -> None:
        if self.h2:
            self._receive_frames(data)
        elif not self.finished:
            self.run(self.layer.handle_event(events.DataReceived(self.layer.conn, data)))
            for stream in self.streams.values():
                self.wire.brake("buffered", stream.buffered + self.unparsed > HIGH_WATER)

    def _receive_frames(self, data: bytes) -> None:
        # In slices, so that a flood is noticed before all of it has been parsed.
        for start in range(0, len(data), _SLICE):
            if not self.finished:
                self.run(
                    self.layer.handle_event(
                        events.DataReceived(self.layer.conn, data[start : start + _SLICE])
                    )
                )
        # A peer that sends pings and reads nothing would otherwise fill our memory with the replies.
        self.wire.brake("replies", self.wire.transport.get_write_buffer_size() > 16 * HIGH_WATER)
        self._wake_writers()

    @property
    def unparsed(self) -> int:
        return 0 if isinstance(self.layer, layers.Http2Server | layers.Http2Client) else len(self.layer.buf)

    def writable(self) -> None:
        self.wire.brake("replies", False)
        self._wake_writers()

    def _wake_writers(self) -> None:
        for stream in self.streams.values():
            if not self.congested(stream.id):
                stream.writable.ring()

    def ended(self, orderly: bool) -> None:
        # Only an orderly end can complete a body that runs until the connection closes.
        listening, self.finished = not self.finished, True
        if orderly and listening and self.streams:
            self.run(self.layer.handle_event(events.ConnectionClosed(self.layer.conn)))
        for stream in list(self.streams.values()):
            stream.fail(self.lost())
        if not self.streams:
            self.wire.close()

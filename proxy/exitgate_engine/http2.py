"""An HTTP/2 connection, to a client or an origin: feeds its bytes to mitmproxy's layer, and obeys it."""

from collections.abc import Iterable

from mitmproxy import http
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.layers.http import _events as http_events
from mitmproxy.proxy.layers.http._base import HttpEvent, ReceiveHttp

from exitgate_addons.message import Headers
from exitgate_engine import layers
from exitgate_engine.connection import HIGH_WATER, Connection
from exitgate_engine.stream import Stream

type ProtocolError = http_events.RequestProtocolError | http_events.ResponseProtocolError

_SLICE = 32 * 1024


class Http2Stream(Stream):
    def __init__(
        self, peer: "Http2Peer[layers.Http2Server] | Http2Peer[layers.Http2Client]", stream_id: int
    ) -> None:
        super().__init__()
        self.id = stream_id
        self._peer = peer

    @property
    def congested(self) -> bool:
        return self._peer.connection.congested or self._peer.layer.backlog(self.id)

    def consumed(self, size: int) -> None:
        self._peer.acknowledge(self.id, size)

    def handle(self, event: HttpEvent) -> None:
        match event:
            case http_events.RequestData() | http_events.ResponseData():
                self.deliver(event.data)
            case http_events.RequestEndOfMessage() | http_events.ResponseEndOfMessage():
                self.deliver(b"", complete=True)
            case http_events.RequestTrailers() | http_events.ResponseTrailers():
                self.trailers = Headers(event.trailers.fields)
            case http_events.RequestProtocolError() | http_events.ResponseProtocolError():
                self.fail(self._peer.failure_for(event))


class Http2Peer[Layer: (layers.Http2Server, layers.Http2Client)]:
    def __init__(self, connection: Connection, layer: Layer) -> None:
        self.connection = connection
        self.layer: Layer = layer
        self.streams: dict[int, Http2Stream] = {}
        self.finished = False
        """The layer takes no more input. The connection closes once the last stream is released."""
        self._run(layer.handle_event(events.Start()))

    def failure_for(self, event: ProtocolError | None) -> Exception:
        """Return what a stream fails with. None is the loss of the connection."""
        raise NotImplementedError

    def became_idle(self) -> None:
        raise NotImplementedError

    @property
    def idle(self) -> bool:
        return not self.streams

    def send(self, event: HttpEvent) -> None:
        if not self.connection.closing:
            self._run(self.layer.handle_event(event))

    def dispatch(self, event: HttpEvent) -> None:
        if stream := self.streams.get(event.stream_id):
            stream.handle(event)
        elif isinstance(event, http_events.RequestData | http_events.ResponseData):
            self.acknowledge(event.stream_id, len(event.data))

    def acknowledge(self, stream_id: int, size: int) -> None:
        if size and not self.finished and (frames := self.layer.acknowledge(stream_id, size)):
            self.connection.write(frames)

    def release(self, stream: Http2Stream) -> None:
        """Forget a stream. What still arrives for it is discarded."""
        del self.streams[stream.id]
        if stream.buffered:
            stream.take()
        if self.layer.is_closed(stream.id):  # mitmproxy forgets only the streams that the peer ends last.
            self.layer.streams.pop(stream.id, None)
        if not self.streams and not self.connection.closing:
            (self.connection.close if self.finished else self.became_idle)()

    def feed(self, data: bytes) -> None:
        self._run(self.layer.handle_event(events.DataReceived(self.layer.conn, data)))

    def _run(self, steps: Iterable[commands.Command]) -> None:
        for command in steps:
            if isinstance(command, ReceiveHttp):
                self.dispatch(command.event)
            elif isinstance(command, commands.SendData):
                self.connection.write(command.data)
            elif isinstance(command, commands.CloseConnection):
                self.finished = True
        if self.finished and not self.streams:
            self.connection.close()

    # What the connection calls.

    def received(self, data: bytes) -> None:
        # In slices, so that a flood is noticed before all of it has been parsed.
        for start in range(0, len(data), _SLICE):
            if not self.finished:
                self.feed(data[start : start + _SLICE])
        # A peer that sends pings and reads nothing would otherwise fill our memory with the replies.
        self.connection.pause("replies", self.connection.transport.get_write_buffer_size() > 16 * HIGH_WATER)
        self._wake_writers()

    def writable(self) -> None:
        self.connection.pause("replies", False)
        self._wake_writers()

    def _wake_writers(self) -> None:
        for stream in self.streams.values():
            if not stream.congested:
                stream.writable.wake()

    def ended(self, orderly: bool) -> None:
        self.finished = True
        for stream in list(self.streams.values()):
            stream.fail(self.failure_for(None))
        if not self.streams:
            self.connection.close()


def as_mitmproxy(headers: Headers) -> http.Headers:
    return http.Headers(headers.fields)

"""A client's side of a connection, before or inside a CONNECT."""

import math
from collections.abc import Callable
from time import monotonic, time

from hyperframe.frame import GoAwayFrame
from mitmproxy import http
from mitmproxy.net.http import http1
from mitmproxy.proxy.layers.http import _events as wire_events
from mitmproxy.proxy.layers.http._base import HttpEvent

from exitgate.policy.addresses import Address
from exitgate.policy.codes import Code, Refusal
from exitgate_addons.engine import layers
from exitgate_addons.engine.link import Link, Stream
from exitgate_addons.engine.origins import Origins
from exitgate_addons.engine.wire import HIGH_WATER, SLOW_READER_SECONDS, Wire
from exitgate_addons.flow import ClientLeft, Flow

HALF_CLOSE_SECONDS = 1
"""A client that stops sending this soon after its last request still wants the answer. Later, it has left."""


class ClientLink(Link):
    """Calls `serve` with a stream for each request that arrives."""

    layer: layers.Http1Server | layers.Http2Server
    keep_alive_seconds: float = 300

    def __init__(
        self,
        wire: Wire,
        h2: bool,
        source: Address,
        connect: Flow | None,
        origins: Origins,
        serve: Callable[["ClientLink", Stream], None],
        header_timeout: float,
    ) -> None:
        super().__init__(wire, (layers.Http2Server if h2 else layers.Http1Server)(layers.CONTEXT))
        self.source = source
        self.connect = connect
        self.origins = origins
        self._serve = serve
        self._header_timeout = header_timeout
        self._close_after_response = False
        self._last_stream_id = 0
        wire.deadline.set(monotonic() + header_timeout)

    def dispatch(self, event: HttpEvent) -> None:
        if not isinstance(event, wire_events.RequestHeaders):
            super().dispatch(event)
        elif self.h2 and self._close_after_response and 0 < self._last_stream_id < event.stream_id:
            # Only now, because some clients give up their requests in flight at any GOAWAY.
            self.wire.write(GoAwayFrame(last_stream_id=self._last_stream_id).serialize())
        else:
            self._last_stream_id = event.stream_id
            stream = self.streams[event.stream_id] = Stream(self, event.stream_id)
            stream.head = event
            if isinstance(event, layers.Unreadable):
                stream.failure = event.refusal
            self.wire.deadline.set(math.inf)
            self._serve(self, stream)

    def received(self, data: bytes) -> None:
        super().received(data)
        if not self.streams and self.unparsed:  # A head has begun, and has only so long to finish.
            self.wire.deadline.set(min(self.wire.deadline.at, monotonic() + self._header_timeout))

    def release(self, stream: Stream) -> None:
        super().release(stream)
        if self.unparsed <= HIGH_WATER or not self.streams:
            self.wire.brake("buffered", False)

    def idle(self) -> None:
        self.wire.deadline.set(
            monotonic() + (self._header_timeout if self.unparsed else self.keep_alive_seconds)
        )

    def overdue(self) -> None:
        if isinstance(self.layer, layers.Http2Server):
            self.layer.h2_conn.close_connection(last_stream_id=self._last_stream_id)
            self.wire.write(self.layer.h2_conn.data_to_send())
        elif self.unparsed and self.layer.request is None:
            self.run(self.layer.give_up(Code.TIMEOUT, "The request's head took too long to arrive."))
            return
        self.wire.close()

    def wind_down(self, grace: float) -> None:
        """Close after the next response, or after `grace` seconds without a request."""
        self._close_after_response, self.keep_alive_seconds = True, grace
        if not self.streams and not self.wire.closing:
            self.wire.deadline.set(min(self.wire.deadline.at, monotonic() + grace))

    async def let_catch_up(self, stream: Stream) -> None:
        """Hold a pipelined request until earlier answers have been read, or they would pile up here."""
        if self.h2 is None:
            self.wire.deadline.set(monotonic() + SLOW_READER_SECONDS)
            await stream.drain()
            if not self.wire.closing:
                self.wire.deadline.set(math.inf)

    def send_continue(self, stream: Stream) -> None:
        if self.h2:
            self.h2.h2_conn.send_headers(stream.id, [(b":status", b"100")])
            self.wire.write(self.h2.h2_conn.data_to_send())
        elif stream.head.request.is_http11:
            self.wire.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def send_head(self, stream: Stream, flow: Flow, response: http.Response, has_body: bool) -> None:
        """Frame the response for this client, whatever framing the origin used."""
        request = stream.head.request
        added = [(b"X-Exitgate-Id", flow.entry.id.encode())]
        if self.h2 is None and response.status_code != 101:
            if has_body and request.is_http11 and "content-length" not in response.headers:
                added.append((b"Transfer-Encoding", b"chunked"))
            if self._is_last(request, has_body and "content-length" not in response.headers):
                added.append((b"Connection", b"close"))
            elif not request.is_http11:
                added.append((b"Connection", b"keep-alive"))
        response.data.http_version = b"HTTP/1.1"  # mitmproxy translates from this to HTTP/2.
        response.headers.fields += tuple(added)
        flow.response, flow.answered = response, True
        stream.send(wire_events.ResponseHeaders(stream.id, response, end_stream=not has_body))

    def _is_last(self, request: http.Request, unsized: bool) -> bool:
        if self._close_after_response or self.finished or (unsized and not request.is_http11):
            return True
        # Clients send CONNECT as HTTP/1.0 and still expect to answer a 407 on the same socket.
        if request.data.method == b"CONNECT" and "connection" not in request.headers:
            request.headers["Connection"] = "keep-alive"
        return bool(http1.connection_close(request.http_version, request.headers))

    def send_whole(self, stream: Stream, flow: Flow, response: http.Response) -> None:
        """Send a response of the gate's own, perhaps before the request's body has arrived."""
        request = stream.head.request
        if self.h2 is None and not (stream.ends or stream.head.end_stream):
            declared = request.headers.get("content-length", "")
            worth_reading = declared.isdecimal() and int(declared) <= HIGH_WATER
            self.finished |= not worth_reading or "expect" in request.headers
        content = response.raw_content if request.data.method != b"HEAD" else None
        self.send_head(stream, flow, response, has_body=bool(content))
        if content:
            stream.send(wire_events.ResponseData(stream.id, content))
        stream.send(wire_events.ResponseEndOfMessage(stream.id))

    def break_off(self, stream: Stream) -> None:
        """End a response so that the client sees an error. On HTTP/2, other streams go on."""
        if self.h2:
            stream.send(wire_events.ResponseProtocolError(stream.id, "", wire_events.ErrorCode.KILL))
        else:
            self.wire.flush()
            self.wire.abort()

    def surrender(self) -> Wire:
        """Accept a CONNECT, and hand the wire over with whatever the client has already sent."""
        assert isinstance(self.layer, layers.Http1Server)
        self.wire.attach(None)
        self.wire.brake("buffered", False)
        self.wire.unread(bytes(self.layer.buf).lstrip(b"\r\n"))
        self.wire.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        self.wire.deadline.set(monotonic() + self._header_timeout)
        self.origins.close()
        return self.wire

    def ended(self, orderly: bool) -> None:
        if not (orderly and self._only_half_closed()):
            super().ended(orderly)
            self.origins.close()

    def _only_half_closed(self) -> bool:
        if not isinstance(self.layer, layers.Http1Server) or self.layer.state != self.layer.wait:
            return False
        request = self.layer.request
        assert request is not None
        return (
            request.data.method != b"CONNECT"
            and "upgrade" not in request.headers
            and http1.connection_close(request.http_version, request.headers)
            and time() - request.timestamp_start < HALF_CLOSE_SECONDS
        )

    def failure_for(
        self, event: wire_events.RequestProtocolError | wire_events.ResponseProtocolError
    ) -> Exception:
        if self.h2 is None and event.code is wire_events.ErrorCode.GENERIC_CLIENT_ERROR:
            return Refusal(Code.MALFORMED_REQUEST, "The request's body does not match its framing.")
        return ClientLeft()

    def lost(self) -> Exception:
        return ClientLeft()

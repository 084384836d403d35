"""mitmproxy's HTTP/1 and HTTP/2 state machines, mended where a gate needs more of them.

Every reliance on their insides is here, but for how this package's `__init__` imports them.
tests/addons/engine/test_layers.py fails when one changes.
"""

import re
from collections import deque
from dataclasses import dataclass
from time import monotonic
from typing import Any

import h2.errors
import h2.events
import h11
from h2.utilities import SizeLimitDict
from h11._readers import ChunkedReader
from hyperframe.frame import GoAwayFrame
from mitmproxy import connection, http, options
from mitmproxy.net.http import http1
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import CommandGenerator, Layer
from mitmproxy.proxy.layers.http import _http1, _http2
from mitmproxy.proxy.layers.http._base import ReceiveHttp
from mitmproxy.proxy.layers.http._events import (
    ErrorCode,
    RequestHeaders,
    ResponseData,
    ResponseHeaders,
    ResponseProtocolError,
)
from mitmproxy.proxy.layers.http._http_h2 import BufferedH2Connection, SendH2Data

from exitgate.policy.codes import Code, Refusal
from exitgate_addons.engine.heads import quickened

MAX_HEAD_BYTES = 64 * 1024
MAX_STREAMS = 128
MAX_CLOSED_STREAMS = 1024
"""Remembered in order to excuse a late frame. h2's own 65,536 cost megabytes for each connection."""
MAX_IDLE_FRAMES = 1000
"""Resets, pings and other HTTP/2 frames that move no request forward, per ten seconds."""

_ABSOLUTE_FORM = re.compile(rb"(\S+) ([A-Za-z][A-Za-z0-9+.-]*)://([^/?#\s]*)/?(.*)", re.DOTALL)
_AUTHORITY_FORM = re.compile(rb"CONNECT (\S+) (.*)", re.DOTALL)
_REQUEST_LINE_START = re.compile(rb"[\r\n]*[A-Za-z-]*(?: |\Z)")

# No option of mitmproxy's comes from the user. Headers are validated by an addon, for both versions alike.
_OPTIONS = options.Options()
_OPTIONS.add_option("validate_inbound_headers", bool, False, "")
_OPTIONS.add_option("normalize_outbound_headers", bool, True, "")

# The layers do no I/O, so they need to know nothing about the real connection, and can share one context.
CONTEXT = Context(connection.Client(peername=("", 0), sockname=("", 0)), _OPTIONS)
CONTEXT.layers = deque(maxlen=0)  # type: ignore[assignment]  # Each layer adds itself, and never leaves.


@dataclass
class Unreadable(RequestHeaders):
    """Stands for a request whose head could not be read, so that it is answered and logged like any other."""

    refusal: Refusal | None = None


def _unreadable(stream_id: int, code: Code, message: str, request: http.Request | None = None) -> Unreadable:
    request = request or http.Request(
        "", 0, b"", b"", b"", b"", b"HTTP/1.1", http.Headers(), None, None, 0, None
    )
    return Unreadable(stream_id, request, end_stream=True, refusal=Refusal(code, message))


class _ChunksWithoutTrailers(ChunkedReader):
    """mitmproxy raises on HTTP/1 trailers. RFC 9110, section 6.5.1, lets a recipient drop them."""

    def __call__(self, buf: Any) -> h11.Data | h11.EndOfMessage | None:
        event = super().__call__(buf)
        if event is None and len(buf) > MAX_HEAD_BYTES:
            raise h11.RemoteProtocolError("a chunk's header or the trailers are too long")
        return h11.EndOfMessage() if isinstance(event, h11.EndOfMessage) else event


def _body_reader(size: int | None) -> _http1.TBodyReader:
    return _ChunksWithoutTrailers() if size is None else _http1.make_body_reader(size)


def _take_head(layer: _http1.Http1Connection) -> list[bytes] | None:
    """Return the next head's lines once it is complete. Raises OverflowError past the limit."""
    waiting = len(layer.buf)
    while (lines := layer.buf.maybe_extract_lines()) == []:
        pass  # RFC 9112, section 2.2: empty lines before a head are ignored.
    if waiting - (len(layer.buf) if lines else 0) > MAX_HEAD_BYTES:
        raise OverflowError
    if not lines:
        return None
    # mitmproxy knows `close` and `keep-alive` only in lower case.
    return [bytes(line.lower() if line[:11].lower() == b"connection:" else line) for line in lines]


def _read_request(lines: list[bytes]) -> http.Request:
    """Leave the authority unparsed: the policy's parser is the only one that reads a host."""
    scheme = authority = b""
    if match := _ABSOLUTE_FORM.fullmatch(lines[0]):
        scheme, authority, lines[0] = match[2].lower(), match[3], b"%s /%s" % (match[1], match[4])
    elif match := _AUTHORITY_FORM.fullmatch(lines[0]):
        authority, lines[0] = match[1], b"CONNECT / " + match[2]
    request = quickened(http1.read_request_head(lines))
    request.data.scheme, request.data.authority = scheme, authority
    return request


class _NeverPaused(Layer):
    """No HTTP/1 layer waits for a command, so it needs neither the queue nor the loop for that."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        del self._paused_event_queue

    def handle_event(self, event: events.Event) -> CommandGenerator[None]:
        return self._handle_event(event)


class Http1Server(_NeverPaused, _http1.Http1Server):
    """Bounds a request's head, and reports a bad one where mitmproxy would answer with a page of its own."""

    def read_headers(self, event: events.ConnectionEvent) -> CommandGenerator[None]:
        if not isinstance(event, events.DataReceived):
            yield commands.CloseConnection(self.conn)
            return
        try:
            if (lines := _take_head(self)) is None:
                if not _REQUEST_LINE_START.match(self.buf._data, 0, 32):
                    yield from self.give_up(Code.PROTOCOL_NOT_ALLOWED, "This is not HTTP.")
                return
            self.request = _read_request(lines)
            size = http1.expected_http_body_size(self.request)
        except OverflowError:
            yield from self.give_up(
                Code.HEADERS_TOO_LARGE, f"The request's head is over {MAX_HEAD_BYTES} bytes."
            )
        except ValueError:
            problem = "framing is ambiguous" if self.request else "head is not valid HTTP"
            yield from self.give_up(Code.MALFORMED_REQUEST, f"The request's {problem}.")
        else:
            yield ReceiveHttp(RequestHeaders(self.stream_id, self.request, size == 0))
            self.body_reader = _body_reader(size)
            self.state = self.read_body
            yield from self.state(event)

    def give_up(self, code: Code, message: str) -> CommandGenerator[None]:
        event = _unreadable(self.stream_id, code, message, self.request)
        self.request, self.state = event.request, self.done
        yield ReceiveHttp(event)
        yield commands.CloseConnection(self.conn)


class Http1Client(_NeverPaused, _http1.Http1Client):
    """Bounds a response's head, and skips interim responses, which mitmproxy takes for the final one."""

    def read_headers(self, event: events.ConnectionEvent) -> CommandGenerator[None]:
        if not isinstance(event, events.DataReceived) or self.request is None or self.stream_id is None:
            yield from super().read_headers(event)
            return
        try:
            while self.response is None or (
                self.response.status_code < 200 and self.response.status_code != 101
            ):
                if (lines := _take_head(self)) is None:
                    return
                self.response = quickened(http1.read_response_head(lines))
            size = http1.expected_http_body_size(self.request, self.response)
        except (OverflowError, ValueError):
            yield commands.CloseConnection(self.conn)
            yield ReceiveHttp(ResponseProtocolError(self.stream_id, "", ErrorCode.RESPONSE_VALIDATION_FAILED))
        else:
            yield ReceiveHttp(ResponseHeaders(self.stream_id, self.response, size == 0))
            self.body_reader = _body_reader(size)
            self.state = self.read_body
            yield from self.state(event)


class _PatientConnection(BufferedH2Connection):
    """Waits out a window that a new setting has made negative (RFC 9113, section 6.9.2)."""

    def send_data(self, stream_id: int, data: Any, end_stream: bool = False, pad_length: Any = None) -> None:
        if len(data) <= self.max_outbound_frame_size and self.local_flow_control_window(stream_id) < 0:
            self.stream_buffers[stream_id].append(SendH2Data(data, end_stream))
        else:
            super().send_data(stream_id, data, end_stream)


class _Windowed(_http2.Http2Connection):
    """Gives each stream a small window, which only `acknowledge` reopens.

    mitmproxy opens 2 GiB and acknowledges on arrival, so a slow reader would make it hold a whole body.
    Also lets requests in flight finish after a polite GOAWAY, which h2 takes for the end of them all.
    """

    def mend(self, window: int, frame_size: int) -> None:
        self.h2_conn.__class__ = _PatientConnection
        self._abrupt_goaway = self.h2_conn._frame_dispatch_table[GoAwayFrame]
        self.h2_conn._frame_dispatch_table[GoAwayFrame] = self._goaway
        settings = self.h2_conn.local_settings
        settings.initial_window_size = window
        settings.max_frame_size = self.h2_conn.max_inbound_frame_size = frame_size
        settings.max_concurrent_streams = MAX_STREAMS
        settings.acknowledge()
        self.h2_conn._closed_streams = SizeLimitDict(size_limit=MAX_CLOSED_STREAMS)

    def _goaway(self, frame: GoAwayFrame) -> Any:
        if frame.error_code != h2.errors.ErrorCodes.NO_ERROR:
            return self._abrupt_goaway(frame)
        return [], self.peer_is_leaving(frame.last_stream_id)

    def peer_is_leaving(self, last_stream_id: int) -> list[h2.events.Event]:
        return []

    def handle_h2_event(self, event: h2.events.Event) -> CommandGenerator[bool]:
        if isinstance(event, h2.events.DataReceived) and event.stream_id in self.streams:
            event.flow_controlled_length -= len(event.data)  # Only the padding is acknowledged at once.
        return (yield from super().handle_h2_event(event))

    def acknowledge(self, stream_id: int, size: int) -> bytes:
        """Return the frames that let the peer send `size` more bytes."""
        self.h2_conn.acknowledge_received_data(size, stream_id)
        return self.h2_conn.data_to_send()

    def backlog(self, stream_id: int) -> bool:
        """True while the peer's window holds data of this stream back."""
        return stream_id in self.h2_conn.stream_buffers


class Http2Server(_Windowed, _http2.Http2Server):
    """Also ends a connection that is used to make work without making requests (CVE-2023-44487)."""

    def __init__(self, context: Context) -> None:
        _http2.Http2Server.__init__(self, context)
        self.mend(window=256 * 1024, frame_size=16384)
        # A head a little over the limit gets its 431. One far over it ends the connection.
        self.h2_conn.decoder.max_header_list_size = 4 * MAX_HEAD_BYTES
        self._idle_frames = 0
        self._counting_until = 0.0
        self._earned = 0

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        if isinstance(event, ResponseData):
            self._earn()
        return super()._handle_event(event)

    def _earn(self) -> None:
        """Excuse one control frame: gRPC pings when data arrives, and browsers give requests a priority."""
        self._earned = min(self._earned + 1, MAX_IDLE_FRAMES)

    def handle_h2_event(self, event: h2.events.Event) -> CommandGenerator[bool]:
        useful = isinstance(event, h2.events.StreamEnded) or (
            isinstance(event, h2.events.DataReceived) and (event.data or event.stream_ended)
        )
        if isinstance(event, h2.events.RequestReceived):
            self._earn()
        elif not useful and self._earned and not isinstance(event, h2.events.StreamReset):
            self._earned -= 1
        elif not useful:
            if monotonic() > self._counting_until:
                self._idle_frames, self._counting_until = 0, monotonic() + 10
            self._idle_frames += 1
            if self._idle_frames > MAX_IDLE_FRAMES:
                yield from self.protocol_error("too many idle frames", h2.errors.ErrorCodes.ENHANCE_YOUR_CALM)
                return True
        return (yield from super().handle_h2_event(event))

    def protocol_error(
        self, message: str, error_code: int = h2.errors.ErrorCodes.PROTOCOL_ERROR
    ) -> CommandGenerator[None]:
        if error_code == h2.errors.ErrorCodes.ENHANCE_YOUR_CALM:
            event = _unreadable(
                0, Code.OVERLOADED, "The client sent too many HTTP/2 resets or control frames."
            )
        else:
            event = _unreadable(0, Code.MALFORMED_REQUEST, "The client broke the rules of HTTP/2.")
        yield from super().protocol_error(message[:200], error_code)
        yield ReceiveHttp(event)


class Http2Client(_Windowed, _http2.Http2Client):
    def __init__(self, context: Context) -> None:
        _http2.Http2Client.__init__(self, context)
        self.mend(window=1024 * 1024, frame_size=128 * 1024)
        self.going_away = False

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        # `next_stream_id` numbers the streams, in place of mitmproxy's table, which only ever grows.
        if isinstance(event, events.Start):
            return _http2.Http2Connection._handle_event(self, event)
        return self._handle_event2(event)

    def next_stream_id(self) -> int:
        return self.h2_conn.get_next_available_stream_id()

    def has_room(self) -> bool:
        allowed = self.provisional_max_concurrency or self.h2_conn.remote_settings.max_concurrent_streams
        return not self.going_away and self.h2_conn.open_outbound_streams < allowed

    def peer_is_leaving(self, last_stream_id: int) -> list[h2.events.Event]:
        self.going_away = True
        refused = h2.errors.ErrorCodes.REFUSED_STREAM
        unseen = [stream_id for stream_id in self.streams if stream_id > last_stream_id]
        return [h2.events.StreamReset(stream_id=stream_id, error_code=refused) for stream_id in unseen]

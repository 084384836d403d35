"""What the engine relies on inside mitmproxy. A failure here after an upgrade says which mend to revisit."""

import h2.connection
import pytest
from mitmproxy import http
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.layers.http import _events as wire_events
from mitmproxy.proxy.layers.http import _http1, _http2
from mitmproxy.proxy.layers.http._base import ReceiveHttp

from exitgate_addons.engine import layers


class Driver:
    def __init__(self, kind):
        self.layer, self.sent = kind(layers.new_context()), b""
        self.handle(events.Start())

    def handle(self, event):
        steps = list(self.layer.handle_event(event))
        assert not any(step.blocking for step in steps), "the engine never completes a command"
        self.sent += b"".join(step.data for step in steps if isinstance(step, commands.SendData))
        return [step.event for step in steps if isinstance(step, ReceiveHttp)]

    def receive(self, data):
        return self.handle(events.DataReceived(self.layer.conn, data))


def asking(kind):
    driver = Driver(kind)
    driver.handle(wire_events.RequestHeaders(1, http.Request.make("GET", "http://ok.test/"), True))
    driver.handle(wire_events.RequestEndOfMessage(1))
    return driver


def test_an_endless_head_is_bounded_only_by_us():
    endless = b"GET / HTTP/1.1\r\nX: " + b"a" * 100_000

    assert Driver(_http1.Http1Server).receive(endless) == []
    assert Driver(layers.Http1Server).receive(endless)[0].refusal.code == "HEADERS_TOO_LARGE"


def test_early_hints_are_skipped_only_by_us():
    data = b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n"

    assert asking(_http1.Http1Client).receive(data)[0].response.status_code == 103
    assert asking(layers.Http1Client).receive(data)[0].response.status_code == 204


def test_trailers_are_survived_only_by_us():
    data = b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nSum: 1\r\n\r\n"

    with pytest.raises(NotImplementedError):
        Driver(_http1.Http1Server).receive(data)
    assert isinstance(Driver(layers.Http1Server).receive(data)[-1], wire_events.RequestEndOfMessage)


def test_an_http2_window_reopens_only_when_we_say():
    ours, peer = Driver(layers.Http2Server), h2.connection.H2Connection()
    peer.initiate_connection()
    peer.receive_data(ours.sent)
    peer.send_headers(
        1, [(":method", "POST"), (":scheme", "https"), (":path", "/"), (":authority", "ok.test")]
    )
    window, ours.sent = peer.local_flow_control_window(1), b""
    while peer.local_flow_control_window(1):
        peer.send_data(1, bytes(16384))
    ours.receive(peer.data_to_send())
    peer.receive_data(ours.sent)

    assert Driver(_http2.Http2Server).layer.h2_conn.local_settings.initial_window_size > 1 << 30
    assert (window, peer.local_flow_control_window(1)) == (256 * 1024, 0)
    peer.receive_data(ours.layer.acknowledge(1, window))
    assert peer.local_flow_control_window(1) == window

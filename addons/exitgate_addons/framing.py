"""Refuses heads that two programs could read differently, and removes what belongs to one hop only."""

import base64
import hashlib
import re

from mitmproxy import http
from mitmproxy.net.http.validate import validate_headers

from exitgate.policy.codes import Code, Refusal
from exitgate_addons.engine.layers import MAX_HEAD_BYTES
from exitgate_addons.flow import Flow

type Fields = tuple[tuple[bytes, bytes], ...]

_HOP_BY_HOP = frozenset({b"connection", b"keep-alive", b"proxy-connection", b"transfer-encoding", b"upgrade"})
_NOT_FOR_ORIGINS = _HOP_BY_HOP | {b"proxy-authorization", b"expect", b"http2-settings", b"te"}
# Alt-Svc would send the client round the gate, and the rest are the gate's alone to write.
_NOT_FOR_CLIENTS = _HOP_BY_HOP | {b"alt-svc", b"proxy-authenticate", b"proxy-status"}
_UPGRADE = ((b"Connection", b"Upgrade"), (b"Upgrade", b"websocket"))
_WEBSOCKET_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"  # RFC 6455, section 1.3
_LINE_BREAKERS = re.compile(rb"[\0\r\n]")
_FOLD = re.compile(rb"\r\n +")


class Framing:
    def http_connect(self, flow: Flow) -> None:
        self._check(flow)
        if (
            flow.request.headers.get("content-length", "0") != "0"
            or "transfer-encoding" in flow.request.headers
        ):
            raise Refusal(Code.MALFORMED_REQUEST, "A CONNECT has no body.")

    def requestheaders(self, flow: Flow) -> None:
        self._check(flow)
        request, headers = flow.request, flow.request.headers
        if flow.asked.websocket and (flow.asked.has_body or flow.asked.method != "GET"):
            raise Refusal(Code.MALFORMED_REQUEST, "A WebSocket starts with a GET that has no body.")
        added: Fields = _UPGRADE if flow.asked.websocket else ()
        if request.is_http2:
            if not flow.asked.has_body and headers.get("content-length", "0") != "0":
                raise Refusal(Code.MALFORMED_REQUEST, "The body is not as long as declared.")
            if "trailers" in headers.get("te", ""):
                added += ((b"TE", b"trailers"),)  # gRPC servers insist on it.
            if len(cookies := headers.get_all("cookie")) > 1:
                headers["cookie"] = "; ".join(cookies)  # RFC 9113, section 8.2.3
        headers.fields = _without(headers.fields, _NOT_FOR_ORIGINS) + added

    def _check(self, flow: Flow) -> None:
        request = flow.request
        if request.is_http2 and head_size(request) > MAX_HEAD_BYTES:
            raise Refusal(Code.HEADERS_TOO_LARGE, f"The request's head is over {MAX_HEAD_BYTES} bytes.")
        known = (b"HTTP/2.0",) if flow.over_h2 else (b"HTTP/1.1", b"HTTP/1.0")
        if request.data.http_version not in known or not _is_unambiguous(request):
            raise Refusal(Code.MALFORMED_REQUEST, "The request's version, headers or framing are ambiguous.")

    def responseheaders(self, flow: Flow) -> None:
        response = flow.response
        assert response is not None
        # RFC 9112, section 5.2: a proxy may unfold a response's folded lines.
        response.headers.fields = tuple(
            (name, _FOLD.sub(b" ", value) if b"\n" in value else value)
            for name, value in response.headers.fields
        )
        valid_status = 200 <= response.status_code <= 999 or response.status_code == 101
        if not valid_status or _LINE_BREAKERS.search(response.data.reason) or not _is_unambiguous(response):
            raise Refusal(Code.UPSTREAM_FAILED, "The origin's response has ambiguous headers or framing.")
        upgraded = response.status_code == 101
        if upgraded and not _accepts_websocket(flow, response):
            raise Refusal(Code.PROTOCOL_NOT_ALLOWED, "The origin switched to a protocol that is not allowed.")
        response.headers.fields = _for_client(response.headers.fields) + (_UPGRADE if upgraded else ())

    def response(self, flow: Flow) -> None:
        if flow.response and flow.response.trailers:
            flow.response.trailers.fields = _for_client(flow.response.trailers.fields)


def head_size(request: http.Request) -> int:
    head = request.data
    return len(head.method) + len(head.path) + 14 + sum(len(n) + len(v) + 4 for n, v in head.headers.fields)


def _is_unambiguous(message: http.Message) -> bool:
    try:
        validate_headers(message)
    except ValueError:
        return False
    if _LINE_BREAKERS.search(b"".join(name + value for name, value in message.headers.fields)):
        return False
    headers = message.headers
    return headers.get("transfer-encoding", "chunked").lower() == "chunked" and (
        len(headers.get("content-length", "")) <= 18
    )


def _without(fields: Fields, unwanted: frozenset[bytes]) -> Fields:
    for name, value in fields:
        if name.lower() == b"connection":
            # A header that Connection names is for this hop too, unless dropping it would change the framing.
            listed = {token.strip() for token in value.lower().split(b",")}
            unwanted = unwanted | (listed - {b"host", b"content-length"})
    return tuple([field for field in fields if field[0].lower() not in unwanted])


def _for_client(fields: Fields) -> Fields:
    return tuple(
        [f for f in _without(fields, _NOT_FOR_CLIENTS) if not f[0].lower().startswith(b"x-exitgate-")]
    )


def _accepts_websocket(flow: Flow, response: http.Response) -> bool:
    key = flow.request.headers.get("sec-websocket-key", "").encode(errors="surrogateescape")
    accept = base64.b64encode(hashlib.sha1(key + _WEBSOCKET_GUID, usedforsecurity=False).digest()).decode()
    return (
        flow.asked.websocket
        and response.headers.get("upgrade", "").lower() == "websocket"
        and response.headers.get("sec-websocket-accept") == accept
    )

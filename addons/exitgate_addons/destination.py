"""Reads where a request is going, once, and refuses it if anything in it names another place."""

import re

from mitmproxy import http

from exitgate.policy.codes import Code, Refusal
from exitgate.policy.decide import Request
from exitgate.policy.names import Host, parse_host
from exitgate.policy.target import DEFAULT_PORTS, Target, parse_authority, percent_encode
from exitgate_addons.flow import Flow

_METHOD = re.compile(rb"[A-Z][A-Z-]{0,31}")
_RESOURCE = re.compile(rb"/[^\x00-\x20\x7f#]*")


class Destination:
    def http_connect(self, flow: Flow) -> None:
        if flow.connect:
            raise Refusal(Code.PROTOCOL_NOT_ALLOWED, "A CONNECT inside a CONNECT is not allowed.")
        host, port = _authority(flow.request.data.authority)
        if port is None or flow.request.data.scheme:
            raise Refusal(Code.MALFORMED_REQUEST, "A CONNECT names a host and a port.")
        flow.asked = Request(Target("https", host, port, ""), "CONNECT")
        # Nothing is done with a CONNECT's Host header, which clients often send without the port.
        for value in flow.request.headers.get_all("host"):
            named, named_port = _authority(value.encode(errors="surrogateescape"))
            if named != host or named_port not in (None, port):
                raise _mismatch(flow.target)

    def tls_clienthello(self, flow: Flow) -> None:
        target = flow.target
        if flow.tunnel and not flow.secure:
            raise Refusal(Code.PROTOCOL_NOT_ALLOWED, "A tunnel carries only TLS.")
        # Without a name, the server behind a tunnel would choose a site itself.
        if flow.tunnel and not flow.server_names and target.host.address is None:
            raise _mismatch(target)
        for name in flow.server_names:
            if name.lower() != target.host.name.encode() and _server_name(name) != target.host:
                raise _mismatch(target)

    def requestheaders(self, flow: Flow) -> None:
        head = flow.request.data
        if head.method == b"PRI" or head.scheme not in (b"", b"http", b"https", b"ws", b"wss"):
            raise Refusal(
                Code.PROTOCOL_NOT_ALLOWED, "Only HTTP and HTTPS are allowed, and HTTP/2 only over TLS."
            )
        if not _METHOD.fullmatch(head.method) or not _RESOURCE.fullmatch(head.path):
            raise Refusal(Code.MALFORMED_REQUEST, "The request's method or path is not valid.")
        hosts = [value for name, value in head.headers.fields if name.lower() == b"host"]
        names = [head.authority, *hosts] if head.authority else hosts
        scheme = head.scheme.decode().replace("ws", "http")
        target = _target(flow, scheme, head.authority)._replace(resource=percent_encode(_text(head.path)))
        flow.asked = Request(
            target, head.method.decode(), flow.request_body is not None, _wants_websocket(flow.request)
        )
        if len(hosts) > 1:
            raise Refusal(Code.MALFORMED_REQUEST, "The request has more than one Host header.")
        if scheme not in ("", target.scheme):
            raise _mismatch(target)
        for name in names:
            host, port = _authority(name)
            if host != target.host or port not in (None, target.port):
                raise _mismatch(target)
        # The origin gets the client's own spelling, which signed URLs depend on, and gets it once.
        if not hosts or not hosts[0].isascii():
            spelled = (
                head.authority if head.authority.isascii() and head.authority else target.authority.encode()
            )
            others = tuple(field for field in head.headers.fields if field[0].lower() != b"host")
            head.headers.fields = ((b"Host", spelled), *others)
        head.scheme, head.authority = target.scheme.encode(), b""


def _target(flow: Flow, scheme: str, authority: bytes) -> Target:
    if flow.connect:
        return flow.connect.target._replace(scheme="https" if flow.connect.secure else "http")
    if not scheme:
        raise Refusal(Code.MALFORMED_REQUEST, "This is a proxy: send a full URL, or set HTTP_PROXY.")
    host, port = _authority(authority)
    return Target(scheme, host, port or DEFAULT_PORTS[scheme])


def _wants_websocket(request: http.Request) -> bool:
    return request.is_http11 and request.headers.get("upgrade", "").lower() == "websocket"


def _authority(text: bytes) -> tuple[Host, int | None]:
    if b"@" in text:  # Not quoted, since the message goes to the log.
        raise Refusal(Code.MALFORMED_REQUEST, "The URL has a user name: send credentials in a header.")
    try:
        return parse_authority(_text(text))
    except ValueError as error:
        raise Refusal(Code.MALFORMED_REQUEST, f"The host is not valid: {str(error)[:300]}.") from None


def _server_name(text: bytes) -> Host | None:
    try:
        return parse_host(text.decode("ascii"))
    except ValueError:
        return None


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _mismatch(target: Target) -> Refusal:
    return Refusal(
        Code.HOST_MISMATCH, f"The connection is for {target.authority}, but the request names another."
    )

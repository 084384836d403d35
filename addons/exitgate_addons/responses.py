"""The responses that the gate writes itself."""

import json
import math
from http import HTTPStatus

from mitmproxy import http

from exitgate.policy.codes import Code, Refusal
from exitgate_addons.flow import Flow


def own_response(status: int, content: bytes, content_type: str) -> http.Response:
    headers = http.Headers(
        [
            (b"Content-Type", content_type.encode()),
            (b"Content-Length", b"%d" % len(content)),
            (b"Cache-Control", b"no-store"),
            (b"X-Content-Type-Options", b"nosniff"),
        ]
    )
    reason = HTTPStatus(status).phrase if status in HTTPStatus else ""
    return http.Response(b"HTTP/1.1", status, reason.encode(), headers, content, None, 0, 0)


def json_response(status: int, value: object) -> http.Response:
    return own_response(status, json.dumps(value).encode() + b"\n", "application/json")


def refusal_response(refusal: Refusal, flow: Flow) -> http.Response:
    code = refusal.code
    response = json_response(code.status, {"code": code, "message": refusal.message, "id": flow.entry.id})
    response.headers["X-Exitgate-Code"] = code
    response.headers["Proxy-Status"] = f'exitgate; error={code.proxy_error}; details="{code}"'
    if code is Code.AUTH_REQUIRED:
        response.headers["Proxy-Authenticate"] = 'Basic realm="exitgate"'
    if refusal.retry_after is not None:
        response.headers["Retry-After"] = str(max(1, math.ceil(refusal.retry_after)))
    if flow.request.data.method == b"CONNECT":
        # Most clients show nothing else of a refused CONNECT.
        response.reason = f"{response.reason} ({code})"
    return response

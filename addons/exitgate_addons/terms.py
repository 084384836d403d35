"""Refuses a request whose headers, body or WebSocket messages hold a private term. Rules covers the URL."""

from collections.abc import Awaitable
from functools import partial

from exitgate.policy.credentials import inside_basic
from exitgate.policy.decide import refuse_private_terms
from exitgate.policy.filters import TermFilter
from exitgate_addons.flow import Body, Flow
from exitgate_addons.streams import Messages, filtered

SMALL_BODY_BYTES = 256 * 1024
"""A body up to this size is judged before the host is looked up, so that not even the start of it leaves."""

# These say nothing about the sender. Without this, "Post AG" on the list would refuse every POST.
_PROTOCOL_WORDS = frozenset(
    b"get head post put patch delete options accept accept-encoding accept-language authorization"
    b" cache-control close connection content-encoding content-length content-type cookie expect host"
    b" keep-alive origin range referer te trailers transfer-encoding upgrade user-agent".split()
)


class TermsInHead:
    def requestheaders(self, flow: Flow) -> None:
        if not _applies(flow):
            return
        request = flow.request.data
        lines = [request.method]
        for name, value in request.headers.fields:
            lines += [name, value, inside_basic(value) or b""]
        text = b"\n".join(line for line in lines if line.lower() not in _PROTOCOL_WORDS)
        refuse_private_terms(flow.client.profile, text.decode(errors="surrogateescape"))
        request.headers.pop("sec-websocket-extensions", None)  # They would compress the messages.


class TermsInBody:
    def requestheaders(self, flow: Flow) -> Awaitable[None] | None:
        if flow.request_body is None or not _applies(flow):
            return None
        headers = flow.request.headers
        through = TermFilter(
            flow.client.profile.terms,
            headers.get("content-encoding", ""),
            flow.up.cap,
            # A gRPC client may wait for the answer to one message before it sends the next.
            eager=headers.get("content-type", "").startswith("application/grpc"),
        )
        body = flow.request_body = filtered(flow.request_body, through)
        is_small = 0 < int(headers.get("content-length", 0)) <= SMALL_BODY_BYTES
        return _read_ahead(flow, body) if is_small and not flow.waits_for_continue else None

    def responseheaders(self, flow: Flow) -> None:
        if flow.response and flow.response.status_code == 101 and flow.request_body and _applies(flow):
            messages = Messages(
                partial(TermFilter, flow.client.profile.terms, cap=flow.up.cap), from_client=True
            )
            flow.request_body = filtered(flow.request_body, messages)


def _applies(flow: Flow) -> bool:
    return bool(flow.client.profile.terms) and flow.allow.rule.private_terms == "refuse"


async def _read_ahead(flow: Flow, body: Body) -> None:
    whole = bytearray()
    async for data in body:
        whole += data
    flow.request_body = _as_body(bytes(whole))


async def _as_body(data: bytes) -> Body:
    yield data

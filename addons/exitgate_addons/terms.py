"""Refuses a request whose headers, body or WebSocket messages hold a private term. Rules covers the URL."""

import asyncio
from collections.abc import Awaitable
from functools import partial

from exitgate.policy.credentials import inside_basic
from exitgate.policy.decide import refuse_private_terms
from exitgate.policy.filters import TermFilter
from exitgate_addons.flow import Body, Flow
from exitgate_addons.streams import Messages, filtered

SMALL_BODY_BYTES = 256 * 1024
READ_AHEAD_SECONDS = 0.5
"""A body that takes longer, as after `Expect: 100-continue`, is judged while the gate connects."""


class TermsInHead:
    def requestheaders(self, flow: Flow) -> None:
        if not _applies(flow):
            return
        request = flow.request.data
        lines = [request.method]
        for name, value in request.headers.fields:
            lines += [name, value, inside_basic(value) or b""]
        refuse_private_terms(flow.client.profile, b"\n".join(lines).decode(errors="surrogateescape"))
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
        return self._read_ahead(flow, body) if is_small else None

    def responseheaders(self, flow: Flow) -> None:
        if flow.response and flow.response.status_code == 101 and flow.request_body and _applies(flow):
            messages = Messages(
                partial(TermFilter, flow.client.profile.terms, cap=flow.up.cap), from_client=True
            )
            flow.request_body = filtered(flow.request_body, messages)

    def finished(self, flow: Flow) -> None:
        if (reading := flow.metadata.get("reading")) and not reading.cancel() and not reading.cancelled():
            reading.exception()  # The flow may have ended for another reason, with this one never raised.

    async def _read_ahead(self, flow: Flow, body: Body) -> None:
        """Judge a small body before the host is looked up, so that not even the start of it leaves."""
        reading = flow.metadata["reading"] = asyncio.create_task(_gathered(body))
        flow.request_body = _once_read(reading)
        await asyncio.wait([reading], timeout=READ_AHEAD_SECONDS)
        if reading.done():
            reading.result()


def _applies(flow: Flow) -> bool:
    return bool(flow.client.profile.terms) and flow.allow.rule.private_terms == "refuse"


async def _gathered(body: Body) -> bytes:
    return b"".join([data async for data in body])


async def _once_read(reading: asyncio.Task[bytes]) -> Body:
    yield await reading

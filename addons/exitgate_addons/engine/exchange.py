"""One HTTP request and its response: through the hooks, to the origin and back."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from mitmproxy import http
from mitmproxy.proxy.layers.http import _events as wire_events

from exitgate.policy.codes import Code, Refusal
from exitgate_addons.engine.clients import ClientLink
from exitgate_addons.engine.heads import copy_of
from exitgate_addons.engine.hooks import Hooks
from exitgate_addons.engine.link import Stream
from exitgate_addons.engine.origins import OriginFailed, OriginLink
from exitgate_addons.flow import Body, Flow, Meter

MAX_REPLAY_BYTES = 64 * 1024
"""A body up to this size is kept, in case the request has to be sent again on a new connection."""

_IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"})  # RFC 9110, section 9.2.2


async def metered(flow: Flow, stream: Stream, meter: Meter) -> Body:
    while data := await stream.read():
        flow.count(meter, len(data))
        if meter.toll:
            await meter.toll(len(data))
        yield data


async def exactly(body: Body, declared: str, mismatch: Refusal) -> Body:
    """Hold a body to its Content-Length. A byte beyond it would be read as the start of another message."""
    remaining = int(declared)
    async for data in body:
        if (remaining := remaining - len(data)) < 0:
            break
        yield data
    if remaining:
        raise mismatch


class Exchange:
    def __init__(self, hooks: Hooks, link: ClientLink, stream: Stream, flow: Flow) -> None:
        self._hooks = hooks
        self._link = link
        self._client = stream
        self._flow = flow
        self._origin: Stream | None = None
        self._upload: asyncio.Task[None] | None = None
        self._replay: list[bytes] | None = None
        """The whole body that was sent, once it has been, if it is small."""

    async def run(self) -> None:
        flow, hooks = self._flow, self._hooks
        if not self._client.head.end_stream:
            flow.request_body = metered(flow, self._client, flow.up)
        await hooks.admit(hooks.requestheaders, flow)
        try:
            if flow.response is None:
                await self._ask_origin()
                await hooks.run(hooks.responseheaders, flow)
            assert flow.response is not None
            await (self._relay_websocket if flow.response.status_code == 101 else self._answer)(flow.response)
        finally:
            self._let_origin_go()

    async def _ask_origin(self) -> None:
        flow = self._flow
        origin = self._origin = await self._link.origins.stream(flow)
        if flow.waits_for_continue and flow.request_body:
            self._link.send_continue(self._client)
        try:
            head = await self._send(origin, flow.request_body)
        except OriginFailed as failure:
            assert isinstance(origin.link, OriginLink)
            went_stale = failure.dropped and origin.link.requests > 1 and flow.asked.method in _IDEMPOTENT
            if self._replay is None or not (failure.unseen or went_stale):
                raise
            self._let_origin_go()
            origin = self._origin = await self._link.origins.stream(flow, reuse=False)
            head = await self._send(origin, flow.request_body and _again(self._replay))
        flow.touch()
        flow.response = copy_of(head.response)
        if head.response.status_code == 101:  # Both messages are over, and what follows is a second body.
            origin.ends -= 1
            self._client.ends -= 1
            flow.request_body = metered(flow, self._client, flow.up)
        # HTTP/2 may end these with an empty frame, and their Content-Length is not of this message.
        bodiless = flow.asked.method == "HEAD" or head.response.status_code in (204, 304)
        if head.response.status_code == 101 or not (head.end_stream or bodiless):
            flow.response_body = metered(flow, origin, flow.down)

    def _send(self, origin: Stream, body: Body | None) -> Coroutine[Any, Any, wire_events.ResponseHeaders]:
        request = copy_of(self._flow.request)
        request.data.http_version = b"HTTP/1.1"  # mitmproxy translates from this to HTTP/2.
        if body is not None:
            # mitmproxy would send an unsized HTTP/2 body unframed, for the origin to read as a request.
            if (declared := request.headers.get("content-length")) is None:
                request.headers.add("Transfer-Encoding", "chunked")
            else:
                body = exactly(
                    body, declared, Refusal(Code.MALFORMED_REQUEST, "The body is not as long as declared.")
                )
        self._flow.sent = True
        origin.send(wire_events.RequestHeaders(origin.id, request, end_stream=body is None))
        if body is None:
            origin.send(wire_events.RequestEndOfMessage(origin.id))
            self._replay = []
        else:
            self._upload = asyncio.create_task(self._send_body(origin, body))
        return origin.response()

    async def _send_body(self, origin: Stream, body: Body, upgraded: bool = False) -> None:
        kept, size = [], 0
        try:
            async for data in body:
                if (size := size + len(data)) <= MAX_REPLAY_BYTES and not upgraded:
                    kept.append(data)
                if data:  # An empty chunk would end a chunked body.
                    origin.send(wire_events.RequestData(origin.id, data))
                    await origin.drain()
            if upgraded:
                origin.link.wire.close()
                origin.deliver(
                    wire_events.ResponseEndOfMessage(origin.id)
                )  # We hung up, so it has not failed.
            else:
                origin.send(wire_events.RequestEndOfMessage(origin.id))
                self._replay = kept if size <= MAX_REPLAY_BYTES else None
        except Exception as failure:
            self._flow.abort(failure)

    async def _answer(self, response: http.Response) -> None:
        flow, client = self._flow, self._client
        body = flow.response_body
        if body is None and response.raw_content is not None:
            self._link.send_whole(client, flow, response)
            await client.drain()
            return
        if (
            body is not None
            and self._origin
            and self._origin.link.h2
            and "content-length" in response.headers
        ):
            body = exactly(body, response.headers["content-length"], OriginFailed("The origin broke off."))
        self._link.send_head(client, flow, response, has_body=body is not None)
        if body is not None:
            await self._send_to_client(body)
        if self._origin and self._origin.trailers and self._link.h2:
            response.trailers = self._origin.trailers
        await self._hooks.run(self._hooks.response, flow)
        if response.trailers:
            client.send(wire_events.ResponseTrailers(client.id, response.trailers))
        client.send(wire_events.ResponseEndOfMessage(client.id))

    async def _send_to_client(self, body: Body) -> None:
        client = self._client
        async for data in body:
            if data:
                client.send(wire_events.ResponseData(client.id, data))
                await client.drain()

    async def _relay_websocket(self, response: http.Response) -> None:
        flow, client = self._flow, self._client
        assert self._origin is not None
        assert flow.request_body is not None
        assert flow.response_body is not None
        self._link.send_head(client, flow, response, has_body=False)
        # From here on, the layer passes bytes through.
        client.send(wire_events.ResponseEndOfMessage(client.id))
        client.on_failure = None  # What the client sent before it left is still the origin's to get.
        self._upload = asyncio.create_task(self._send_body(self._origin, flow.request_body, upgraded=True))
        await self._send_to_client(flow.response_body)
        self._link.wire.close()

    def _let_origin_go(self) -> None:
        if self._upload:
            self._upload.cancel()
        if self._origin:
            self._link.origins.release(self._origin)
            self._origin = None


async def _again(chunks: list[bytes]) -> Body:
    for chunk in chunks:
        yield chunk

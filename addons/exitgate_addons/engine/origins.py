"""Connections to origins. Each belongs to one client connection, so clients never share one."""

import asyncio
import contextlib
import math
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass
from time import monotonic

from mitmproxy.proxy.layers.http import _events as wire_events

from exitgate.config.settings import ParentProxy
from exitgate.net.descriptors import lacks_descriptors
from exitgate.net.dialer import dial
from exitgate.policy.addresses import Address
from exitgate.policy.codes import Code, Refusal
from exitgate.policy.units import format_duration
from exitgate_addons.engine import layers
from exitgate_addons.engine.hooks import Hooks
from exitgate_addons.engine.link import Link, Stream
from exitgate_addons.engine.tls import OriginTls
from exitgate_addons.engine.wire import Wire
from exitgate_addons.flow import Flow

KEEP_IDLE_SECONDS = 60
MAX_KEPT = 32
"""For one client connection."""


class OriginFailed(Refusal):
    """`dropped`: the origin closed without a word. `unseen`: it says that it did not act on the request."""

    def __init__(self, message: str, *, dropped: bool = False, unseen: bool = False) -> None:
        super().__init__(Code.UPSTREAM_FAILED, message)
        self.dropped = dropped
        self.unseen = unseen


@dataclass(slots=True)
class Outbound:
    """What all of a process's connections to origins have in common."""

    hooks: Hooks
    tls: OriginTls
    parent: ParentProxy | None
    scarce_above: int
    """Once this many links are open, a client connection keeps only one."""
    open_links: int = 0

    @contextlib.asynccontextmanager
    async def connecting(self, flow: Flow) -> AsyncIterator[None]:
        """Bounds the look-up, the connection and the handshake together."""
        seconds = flow.allow.limits.connect_timeout
        try:
            async with asyncio.timeout(None if seconds == math.inf else seconds):
                yield
        except TimeoutError:
            message = f"No connection to {flow.target.authority} within {format_duration(seconds)}."
            raise Refusal(Code.TIMEOUT, message) from None
        except OSError as error:
            if lacks_descriptors(error):
                raise
            raise Refusal(
                Code.UPSTREAM_FAILED, f"Cannot connect to {flow.target.authority}.", detail=str(error)
            ) from None

    async def open(self, flow: Flow) -> socket.socket:
        """Connect to an address that the addons have vetted. Call it within `connecting`."""
        flow.addresses = ()
        await self.hooks.run(self.hooks.server_connect, flow)
        sock, flow.address = await dial(flow.addresses, flow.target.port, self.parent)
        return sock


class OriginLink(Link):
    layer: layers.Http1Client | layers.Http2Client

    def __init__(self, wire: Wire, h2: bool, origin: str, address: Address) -> None:
        super().__init__(wire, (layers.Http2Client if h2 else layers.Http1Client)(layers.CONTEXT))
        self.origin = origin
        self.address = address
        self.requests = 0
        wire.attach(self)

    @property
    def has_room(self) -> bool:
        if self.finished or self.wire.closing:
            return False
        return self.layer.has_room() if isinstance(self.layer, layers.Http2Client) else not self.streams

    def new_stream(self) -> Stream:
        """The request must be sent before anything is awaited: HTTP/2 streams open in order."""
        self.requests += 1
        stream_id = (
            self.layer.next_stream_id() if isinstance(self.layer, layers.Http2Client) else self.requests
        )
        stream = self.streams[stream_id] = Stream(self, stream_id)
        self.wire.deadline.set(math.inf)
        if self.finished or self.wire.closing:
            stream.fail(self.lost())
        return stream

    def release(self, stream: Stream) -> None:
        if isinstance(self.layer, layers.Http2Client):
            stream.send(wire_events.RequestProtocolError(stream.id, "", wire_events.ErrorCode.CANCEL))
        elif self.layer.stream_id is not None and not (self.finished and stream.ends):
            self.wire.abort()  # The origin must neither take the exchange for whole nor go on sending.
        super().release(stream)

    def idle(self) -> None:
        self.wire.deadline.set(monotonic() + KEEP_IDLE_SECONDS)

    def failure_for(
        self, event: wire_events.RequestProtocolError | wire_events.ResponseProtocolError
    ) -> Exception:
        # mitmproxy's messages quote the origin's bytes, so they are only looked at and never passed on.
        if event.code is wire_events.ErrorCode.RESPONSE_VALIDATION_FAILED:
            return OriginFailed("The origin's response is not valid HTTP, or its head is too large.")
        unseen = self.h2 is not None and event.message == "stream reset by client (REFUSED_STREAM)"
        return OriginFailed(
            "The origin broke off.", dropped=self.finished and not self.unparsed, unseen=unseen
        )

    def lost(self) -> Exception:
        return OriginFailed("The origin broke off.", dropped=not self.unparsed)


class Origins:
    """One client connection's links to origins."""

    def __init__(self, outbound: Outbound, offer_h2: bool) -> None:
        self._outbound = outbound
        self._offer_h2 = offer_h2
        self._links: list[OriginLink] = []
        # Concurrent requests wait for one handshake, unless the origin is known not to multiplex.
        self._handshake = asyncio.Lock() if offer_h2 else None

    async def stream(self, flow: Flow, reuse: bool = True) -> Stream:
        if reuse and (link := await self._reuse(flow)):
            return link.new_stream()
        async with self._outbound.connecting(flow), self._handshake or contextlib.nullcontext():
            link = (await self._reuse(flow) if reuse else None) or await self._open(flow)
        return link.new_stream()

    async def _reuse(self, flow: Flow) -> OriginLink | None:
        origin = flow.target.origin
        for link in self._links:
            if link.origin == origin and link.has_room:
                flow.addresses = (link.address,)
                try:
                    await self._outbound.hooks.run(self._outbound.hooks.server_connect, flow)
                except Refusal:
                    return None  # The name may lead elsewhere by now.
                flow.address = link.address
                return link if link.has_room else None
        return None

    async def _open(self, flow: Flow) -> OriginLink:
        sock = await self._outbound.open(flow)
        _, wire = await asyncio.get_running_loop().create_connection(Wire, sock=sock)
        target, h2 = flow.target, False
        if target.scheme == "https":
            try:
                h2 = await self._outbound.tls.handshake(wire, target.host, self._offer_h2)
            except BaseException:
                wire.abort(reset=False)
                raise
        if not h2:
            self._handshake = None
        assert flow.address is not None
        link = OriginLink(wire, h2, target.origin, flow.address)
        if not wire.closing:
            self._links.append(link)
            self._outbound.open_links += 1
            wire.on_lost = lambda: self._forget(link)
        return link

    def release(self, stream: Stream) -> None:
        stream.link.release(stream)
        if len(self._links) > 1:
            idle = [link for link in self._links if not link.streams and not link.wire.closing]
            scarce = self._outbound.open_links > self._outbound.scarce_above
            for link in idle[: -(1 if scarce else MAX_KEPT)]:
                link.wire.close()

    def _forget(self, link: OriginLink) -> None:
        self._links.remove(link)
        self._outbound.open_links -= 1

    def close(self) -> None:
        for link in list(self._links):
            if not link.streams:
                link.wire.close()
            link.finished = True

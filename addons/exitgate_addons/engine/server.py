"""Accepts connections and gives each request a task, in which any exception becomes a refusal."""

import asyncio
import ipaddress
import logging
import math
import socket
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from time import monotonic

from exitgate.audit import metrics
from exitgate.net.descriptors import lacks_descriptors, out_of_descriptors
from exitgate.policy.addresses import Address, unmapped
from exitgate.policy.codes import Code, Refusal
from exitgate.store.errors import StoreUnavailable
from exitgate_addons.engine import layers, tunnel
from exitgate_addons.engine.clients import ClientLink
from exitgate_addons.engine.exchange import Exchange
from exitgate_addons.engine.heads import copy_of
from exitgate_addons.engine.link import Stream
from exitgate_addons.engine.origins import Origins, Outbound
from exitgate_addons.engine.tls import Leaves, peek_server_names
from exitgate_addons.engine.wire import Wire
from exitgate_addons.flow import ClientLeft, Flow
from exitgate_addons.responses import refusal_response

DRAIN_GRACE_SECONDS = 0.5
_UNREADABLE = (Code.MALFORMED_REQUEST, Code.HEADERS_TOO_LARGE, Code.PROTOCOL_NOT_ALLOWED)
_ACCESS_DENIED_ALERT = bytes.fromhex("15 0303 0002 02 31")  # RFC 8446, section 6

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Capacity:
    """Limits on connections, and equally on requests in flight, of which HTTP/2 has many to a connection."""

    total: int
    per_source: int
    header_timeout: float


class _Census:
    def __init__(self, capacity: Capacity) -> None:
        self._capacity = capacity
        self._by_source: Counter[Address] = Counter()
        self._total = 0

    def enter(self, source: Address) -> bool:
        """Count one more if there is room. What is refused takes no room from other sources."""
        if self._total >= self._capacity.total or self._by_source[source] >= self._capacity.per_source:
            return False
        self._total += 1
        self._by_source[source] += 1
        return True

    def leave(self, source: Address) -> None:
        self._total -= 1
        if count := self._by_source.pop(source) - 1:
            self._by_source[source] = count


@lru_cache(maxsize=4096)
def _source(peer: str) -> Address:
    return unmapped(ipaddress.ip_address(peer.partition("%")[0]))


class Server:
    def __init__(self, outbound: Outbound, leaves: Leaves, capacity: Capacity) -> None:
        self._outbound = outbound
        self._hooks = outbound.hooks
        self._leaves = leaves
        self._capacity = capacity
        self._connections = _Census(capacity)
        self._requests = _Census(capacity)
        self._links: dict[Wire, ClientLink] = {}
        self._tasks: dict[Flow, asyncio.Task[None]] = {}
        self._carriers: dict[Wire, asyncio.Future[None]] = {}
        self._draining = False

    async def listen(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        self._listener = await loop.create_server(lambda: Wire(self._accept), sock=listener, backlog=4096)

    async def drain(self, patience: Callable[[], float]) -> None:
        """Stop accepting, let requests finish, and cut those that are left after `patience` seconds."""
        self._listener.close()
        self._draining = True
        for link in self._links.values():
            link.wind_down(DRAIN_GRACE_SECONDS)
        started = monotonic()
        while self._tasks or any(wire.busy for wire in self._links):
            if monotonic() - started >= patience():
                break
            await asyncio.sleep(0.02)
        for flow in list(self._tasks):
            flow.abort(Refusal(Code.OVERLOADED, "The gate is shutting down.", retry_after=1))
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=1)

    def recheck(self, concerned: Callable[[Flow], bool] = lambda _: True) -> None:
        """End the flows that would not be admitted now."""
        for flow in list(self._tasks):
            if concerned(flow):
                try:
                    self._hooks.judge_again(flow)
                except Exception as failure:
                    flow.abort(failure)

    def _accept(self, wire: Wire) -> None:
        peer = wire.transport.get_extra_info("peername")
        if not peer:
            wire.abort()
            return
        source = _source(peer[0])
        metrics.CONNECTIONS.inc()
        counted = self._connections.enter(source)
        wire.on_lost = lambda: self._forget(wire, source if counted else None)
        link = self._speak_http(wire, source, None)
        if not counted:
            assert isinstance(link.layer, layers.Http1Server)
            wire.linger = 0.1  # Sockets are what is short.
            link.run(link.layer.give_up(Code.OVERLOADED, "Too many connections are open."))

    def _speak_http(self, wire: Wire, source: Address, connect: Flow | None) -> ClientLink:
        h2 = wire.tls is not None and wire.tls.selected_alpn_protocol() == "h2"
        origins = Origins(self._outbound, offer_h2=h2)
        link = ClientLink(wire, h2, source, connect, origins, self._start, self._capacity.header_timeout)
        self._links[wire] = link
        if self._draining:
            link.wind_down(DRAIN_GRACE_SECONDS)
        wire.attach(link)
        return link

    def _forget(self, wire: Wire, counted_for: Address | None) -> None:
        metrics.CONNECTIONS.dec()
        if counted_for is not None:
            self._connections.leave(counted_for)
        del self._links[wire]
        if (carrier := self._carriers.pop(wire, None)) and not carrier.done():
            carrier.set_result(None)

    def _start(self, link: ClientLink, stream: Stream) -> None:
        flow = Flow(copy_of(stream.head.request), link.source, link.connect, link.h2 is not None)
        flow.failure, stream.on_failure = stream.failure, flow.abort
        self._tasks[flow] = asyncio.create_task(self._serve(link, stream, flow))

    async def _serve(self, link: ClientLink, stream: Stream, flow: Flow) -> None:
        is_connect = flow.request.data.method == b"CONNECT"
        counted = False
        if link.connect:
            link.connect.requests_carried += 1
        try:
            if link.wire.congested:
                await link.let_catch_up(stream)
            if not is_connect and not (counted := self._requests.enter(link.source)):
                raise Refusal(Code.OVERLOADED, "Too many requests are in flight.", retry_after=1)
            if flow.failure is None:
                flow.task = self._tasks[flow]
                await (
                    self._connect(link, flow)
                    if is_connect
                    else Exchange(self._hooks, link, stream, flow).run()
                )
        except asyncio.CancelledError:
            flow.failure = flow.failure or ClientLeft()
        except Exception as failure:
            flow.failure = flow.failure or failure
        flow.task = None
        try:
            if flow.failure:
                self._refuse(link, stream, flow, flow.failure)
        except Exception:
            logger.exception("cannot send the refusal of request %s", flow.entry.id)
            link.wire.abort()
        finally:
            self._hooks.finish(flow)
            flow.close()
            del self._tasks[flow]
            if counted:
                self._requests.leave(link.source)
            link.release(stream)

    def _refuse(self, link: ClientLink, stream: Stream, flow: Flow, failure: Exception) -> None:
        flow.broken = flow.answered
        if isinstance(failure, StoreUnavailable):
            failure = Refusal(
                Code.STORE_UNAVAILABLE, "The gate's store is down.", detail=str(failure), retry_after=2
            )
        elif lacks_descriptors(failure):
            failure = out_of_descriptors()
        elif not isinstance(failure, Refusal | ClientLeft):
            # The exception's message is left out: it could quote a secret.
            where = "".join(traceback.format_tb(failure.__traceback__))
            logger.error("request %s failed with %s\n%s", flow.entry.id, type(failure).__name__, where)
            failure = Refusal(Code.INTERNAL_ERROR, "The gate failed.", detail=type(failure).__name__)
        flow.failure = failure
        if isinstance(failure, ClientLeft):
            link.finished |= link.h2 is None
        elif flow.answered:
            link.break_off(stream)
        else:
            # After a request that could not be read with certainty, nothing else on the connection can be.
            link.finished |= link.h2 is None and failure.code in _UNREADABLE
            link.send_whole(stream, flow, refusal_response(failure, flow))

    async def _connect(self, link: ClientLink, flow: Flow) -> None:
        await self._hooks.admit(self._hooks.http_connect, flow)
        if not flow.tunnel:
            await self._inspect(link, flow)
            return
        async with self._outbound.connecting(flow):
            origin = await self._outbound.open(flow)
        with origin:
            client = await self._open_connect(link, flow)
            client.deadline.set(math.inf)
            await tunnel.relay(flow, client, origin)

    async def _open_connect(self, link: ClientLink, flow: Flow) -> Wire:
        """Answer 200, and see whether what follows is TLS and for which name."""
        wire = link.surrender()
        flow.answered = True
        try:
            names = await peek_server_names(wire)
            flow.secure, flow.server_names = names is not None, names or ()
            await self._hooks.run(self._hooks.tls_clienthello, flow)
        except Refusal:
            wire.write(_ACCESS_DENIED_ALERT)
            raise
        return wire

    async def _inspect(self, link: ClientLink, flow: Flow) -> None:
        """Serve the requests inside a CONNECT. Nothing is looked up or dialled until one is allowed."""
        wire = await self._open_connect(link, flow)
        if flow.secure:
            context = self._leaves.context(flow.target.host)
            try:
                await wire.start_tls(
                    lambda incoming, outgoing: context.wrap_bio(incoming, outgoing, server_side=True)
                )
            except OSError as error:
                reason = getattr(error, "reason", None) or "it left"
                raise ClientLeft(
                    f"TLS with the client failed ({reason}): does it trust the gate's CA?"
                ) from None
        if wire in self._links:
            closed = self._carriers[wire] = asyncio.get_running_loop().create_future()
            self._speak_http(wire, link.source, flow)
            await closed

"""Accepts connections, and hands the requests on them to the pipeline."""

import asyncio
import ipaddress
import math
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic

from exitgate.audit import metrics
from exitgate.config.leaves import Leaves
from exitgate.policy.addresses import Address, unmapped
from exitgate.policy.codes import Code, Refusal
from exitgate.policy.names import Host
from exitgate_addons.driver import ClientLeft, ClientStream
from exitgate_addons.exchange import Exchange
from exitgate_addons.shares import Share, Shares
from exitgate_engine import tunnel
from exitgate_engine.connection import Connection
from exitgate_engine.http1_clients import Http1Client
from exitgate_engine.http2_clients import Http2Client
from exitgate_engine.origins import Origins, Outbound
from exitgate_engine.session import Count, Session
from exitgate_engine.tls import peek_server_names

DRAIN_GRACE_SECONDS = 0.5
_ACCESS_DENIED_ALERT = bytes.fromhex("15 0303 0002 02 31")  # RFC 8446, section 6


@dataclass(frozen=True, slots=True)
class Capacity:
    """Limits on connections, and equally on requests in flight, of which HTTP/2 has many to a connection."""

    total: int
    per_source: int
    header_timeout: float


@dataclass(slots=True)
class _Source:
    address: Address
    connections: Count
    requests: Count
    share: Share


class Server:
    def __init__(
        self,
        serve: Callable[[ClientStream], None],
        shares: Shares,
        outbound: Outbound,
        leaves: Leaves,
        capacity: Capacity,
    ) -> None:
        self.leaves = leaves
        self._serve = serve
        self._shares = shares
        self._outbound = outbound
        self._capacity = capacity
        self._connections, self._requests = Count(capacity.total), Count(capacity.total)
        self._sources: dict[str, _Source] = {}
        self._clients: dict[Connection, Http1Client | Http2Client] = {}
        self._listeners: list[asyncio.Server] = []
        self._draining = False

    async def listen(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: Connection(self.accept), sock=listener, backlog=4096)
        self._listeners.append(server)

    def wind_down(self) -> None:
        """Stop accepting. Close each connection after its next response, or soon if it has no request."""
        self._draining = True
        for listener in self._listeners:
            listener.close()
        for client in self._clients.values():
            _wind_down(client)

    @property
    def busy(self) -> bool:
        return any(connection.busy for connection in self._clients)

    def accept(self, connection: Connection) -> None:
        peer = connection.transport.get_extra_info("peername")
        if not peer:
            connection.share = self._shares.of("")
            connection.abort()
            return
        source = self._sources.get(peer[0]) or self._new_source(peer[0])
        connection.share = source.share  # Until the client is known.
        metrics.CONNECTIONS.inc()
        counted = source.connections.enter()
        connection.on_lost = lambda: self._forget(connection, peer[0], source, counted)
        client = self.speak_http(connection, source.address, source.requests, None)
        if not counted:
            assert isinstance(client, Http1Client)
            connection.linger = 0.1  # Sockets are what is short.
            client.give_up(Refusal(Code.OVERLOADED, "Too many connections are open."))

    def speak_http(
        self, connection: Connection, source: Address, requests: Count, connect: Exchange | None
    ) -> Http1Client | Http2Client:
        h2 = connect is not None and connection.alpn == "h2"
        origins, timeout = Origins(self._outbound, connection, offer_h2=h2), self._capacity.header_timeout
        session = Session(
            connection, source, connect, origins, requests, self._serve, self._new_carrier, timeout
        )
        client = self._clients[connection] = Http2Client(session) if h2 else Http1Client(session)
        if self._draining:
            _wind_down(client)
        connection.attach(client)
        return client

    def _new_carrier(self, session: Session) -> "_Carrier":
        return _Carrier(self, session)

    def _new_source(self, name: str) -> _Source:
        address, limit = unmapped(ipaddress.ip_address(name.partition("%")[0])), self._capacity.per_source
        counts = Count(limit, self._connections), Count(limit, self._requests)
        source = _Source(address, *counts, self._shares.of(str(address)))
        self._sources[name] = source
        return source

    def _forget(self, connection: Connection, name: str, source: _Source, counted: bool) -> None:
        metrics.CONNECTIONS.dec()
        if counted:
            source.connections.leave()
        if not source.connections.now and self._sources.get(name) is source:
            del self._sources[name]
        del self._clients[connection]


def _wind_down(client: Http1Client | Http2Client) -> None:
    client.session.closing, client.session.keep_alive_seconds = True, DRAIN_GRACE_SECONDS
    connection = client.connection
    if client.idle and not connection.closing:
        connection.deadline.set(min(connection.deadline.at, monotonic() + DRAIN_GRACE_SECONDS))


class _Carrier:
    """A client's connection after its CONNECT was accepted."""

    def __init__(self, server: Server, session: Session) -> None:
        self._server, self._session, self._connection = server, session, session.connection

    async def server_names(self) -> Sequence[bytes] | None:
        return await peek_server_names(self._connection)

    def deny(self) -> None:
        self._connection.write(_ACCESS_DENIED_ALERT)

    async def relay(self, exchange: Exchange, origin: socket.socket) -> None:
        self._connection.deadline.set(math.inf)
        await tunnel.relay(exchange, self._connection, origin)

    async def inspect(self, exchange: Exchange, tls_for: Host | None) -> None:
        connection, session = self._connection, self._session
        if tls_for:
            try:
                await connection.accept_tls(self._server.leaves.context(tls_for))
            except OSError as error:
                reason = getattr(error, "reason", None) or "it left"
                raise ClientLeft(
                    f"TLS with the client failed ({reason}): does it trust the gate's CA?"
                ) from None
        if not connection.lost:
            self._server.speak_http(connection, session.source, session.requests, exchange)
            await connection.wait_closed()

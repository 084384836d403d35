"""`tls: tunnel`: two bare sockets joined, with a meter in each direction."""

import asyncio
import socket
from contextlib import suppress
from functools import partial

from exitgate_addons.exchange import Exchange, Meter
from exitgate_engine.connection import Connection, reset_on_close
from exitgate_engine.splice import CHUNK_BYTES, SPLICER


async def relay(exchange: Exchange, connection: Connection, origin: socket.socket) -> None:
    """Return when both sides have finished. If the exchange is aborted, both are reset."""
    async with connection.lend_socket() as (client, hello):
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(_Direction(exchange, exchange.up, client, origin).run(hello))
                group.create_task(_Direction(exchange, exchange.down, origin, client).run(b""))
        except* OSError:
            pass  # One side was reset, so nothing more can go either way.
        finally:
            for sock in (client, origin) if exchange.failure else ():
                reset_on_close(sock)


class _Direction:
    """A chunk that the sink takes at once costs one callback. The task handles all that has to wait."""

    def __init__(self, exchange: Exchange, meter: Meter, source: socket.socket, sink: socket.socket) -> None:
        self._exchange, self._meter, self._source, self._sink = exchange, meter, source, sink
        self._count = partial(exchange.count, meter)

    async def run(self, early: bytes) -> None:
        """Raises OSError if the source is reset."""
        try:
            self._count(len(early))
            data = early or await self._next()
            while data and await self._send(data):
                data = await self._next()
        except OSError:
            raise
        except Exception as failure:
            self._exchange.abort(failure)
            return
        with suppress(OSError):
            self._sink.shutdown(socket.SHUT_WR)

    async def _send(self, data: bytes) -> bool:
        """Return false if the sink is gone. What it sent before it left may still go the other way."""
        if self._meter.charge:
            await self._meter.charge(len(data))
        try:
            await asyncio.get_running_loop().sock_sendall(self._sink, data)
        except OSError:
            return False
        return True

    async def _next(self) -> bytes:
        """Pass chunks on until one has to wait, and return that one, counted. At the end, return nothing."""
        loop, source = asyncio.get_running_loop(), self._source.fileno()
        waiting: asyncio.Future[bytes] = loop.create_future()
        loop.add_reader(source, self._readable, source, self._sink.fileno(), waiting)
        try:
            return await waiting
        finally:
            loop.remove_reader(source)

    def _readable(self, source: int, sink: int, waiting: asyncio.Future[bytes]) -> None:
        if waiting.done() or self._exchange.failure:
            return
        try:
            if SPLICER and not self._meter.charge:
                data = SPLICER.move(source, sink, self._count)
            else:
                self._count(len(data := self._source.recv(CHUNK_BYTES)))
        except BlockingIOError:
            return
        except Exception as failure:
            waiting.set_exception(failure)
            return
        if data is not None:
            waiting.set_result(data)

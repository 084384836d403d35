"""One TCP connection, with or without TLS: bytes in, bytes out, and backpressure on each."""

import asyncio
import contextlib
import logging
import os
import socket
import ssl
import struct
from collections.abc import AsyncIterator, Callable
from time import monotonic
from typing import Protocol, cast

from exitgate_addons.driver import ClientLeft
from exitgate_addons.timing import Deadline, Waiter

HIGH_WATER = 256 * 1024
"""Bytes that may wait in one buffer before whoever fills it is stopped."""
LINGER_SECONDS = 5
SLOW_READER_SECONDS = 300
GREEDY_SECONDS = 0.05

logger = logging.getLogger(__name__)


class Receiver(Protocol):
    def received(self, data: bytes) -> None: ...

    def ended(self, orderly: bool) -> None:
        """No more will arrive. An orderly end leaves writing possible, and a second call ends that too."""

    def writable(self) -> None: ...

    def overdue(self) -> None:
        """The connection's deadline has passed."""


class Connection(asyncio.Protocol):
    """Input waits for `read` until a receiver is attached, and then goes straight to it."""

    transport: asyncio.Transport

    def __init__(self, opened: Callable[["Connection"], None] | None = None) -> None:
        self.on_lost: Callable[[], None] | None = None
        self.deadline = Deadline(self._overdue)
        self.tls: ssl.SSLObject | None = None
        self.congested = False
        self.closing = False
        self.linger: float = LINGER_SECONDS
        self._opened = opened
        self._receiver: Receiver | None = None
        self._unread = b""
        self._arrival = Waiter()
        self._input_ended = False
        self.lost = False
        self._pauses: set[str] = set()
        self._output: list[bytes] = []
        self._output_size = 0

    @property
    def busy(self) -> bool:
        """True until the connection is closing and the kernel has all of its output."""
        return not self.closing or self.transport.get_write_buffer_size() > 0

    @property
    def alpn(self) -> str | None:
        return self.tls.selected_alpn_protocol() if self.tls else None

    async def wait_closed(self) -> None:
        while not self.lost:
            await self._arrival.wait()

    def fileno(self) -> int:
        return int(self.transport.get_extra_info("socket").fileno())

    @contextlib.asynccontextmanager
    async def lend_socket(self) -> AsyncIterator[tuple[socket.socket, bytes]]:
        """Give up the transport for its bare socket and the unread input. `on_lost` waits for the block."""
        self.flush()
        if self.closing or self.transport.is_closing():
            raise ClientLeft
        released = asyncio.Event()
        with socket.socket(fileno=os.dup(self.fileno())) as sock:
            sock.setblocking(False)
            on_lost, self.on_lost = self.on_lost, released.set
            try:
                self.closing = True
                self.transport.close()  # Once what is queued has been written.
                await released.wait()
                yield sock, self._unread
            finally:
                self._unread = b""
                if on_lost:
                    on_lost()

    # What the event loop calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(HIGH_WATER)
        if self._opened:
            self._opened(self)

    def data_received(self, data: bytes) -> None:
        if self.closing:
            return
        started = monotonic()
        try:
            if self.tls is None:
                self._deliver(data)
            else:
                self._decrypt(self.tls, data)
        except ssl.SSLError:
            self.abort()
        except Exception:
            logger.exception("closing a connection after an internal error")
            self.abort()
        # A peer whose bytes are costly to parse, as in a flood of tiny frames, must let others have a turn.
        if (spent := monotonic() - started) > GREEDY_SECONDS and len(data) > 8192:
            self.pause("greedy", True)
            asyncio.get_running_loop().call_later(min(spent, 1), self.pause, "greedy", False)

    def eof_received(self) -> bool:
        self._end_input()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        if exc and not self._input_ended:
            self._read_remaining()
        self.lost = self.closing = self._input_ended = True
        self.congested = False
        self.deadline.close()
        self._arrival.wake()
        receiver, self._receiver = self._receiver, None
        on_lost, self.on_lost = self.on_lost, None
        if on_lost:
            on_lost()
        if receiver:
            receiver.ended(orderly=False)

    def pause_writing(self) -> None:
        self.congested = True

    def resume_writing(self) -> None:
        self.congested = False
        if self._receiver:
            self._receiver.writable()

    # Input.

    async def read(self) -> bytes:
        """Return what has arrived, or nothing at the end of the input."""
        while not self._unread and not self._input_ended:
            await self._arrival.wait()
        data, self._unread = self._unread, b""
        self.pause("unread", False)
        return data

    def unread(self, data: bytes) -> None:
        self._unread = data + self._unread

    def attach(self, receiver: Receiver | None) -> None:
        self._receiver = receiver
        if receiver is None:
            return
        data, self._unread = self._unread, b""
        self.pause("unread", False)
        if data:
            receiver.received(data)
        if self._input_ended:
            receiver.ended(orderly=not self.lost)

    def pause(self, reason: str, on: bool) -> None:
        """Reading stops for as long as there is any reason to."""
        if on == (reason in self._pauses):
            return
        self._pauses ^= {reason}
        if not self.closing and not self.transport.is_closing():
            (self.transport.pause_reading if self._pauses else self.transport.resume_reading)()

    def _deliver(self, data: bytes) -> None:
        if self._receiver:
            self._receiver.received(data)
        else:
            self._unread += data
            self.pause("unread", len(self._unread) > HIGH_WATER)
            self._arrival.wake()

    def _read_remaining(self) -> None:
        """A failed write ends the transport with input unread, such as an early answer to an upload."""
        with contextlib.suppress(OSError):
            if data := os.read(self.fileno(), HIGH_WATER):
                self.data_received(data)

    def _end_input(self) -> None:
        already, self._input_ended = self._input_ended, True
        self._arrival.wake()
        if self.closing:
            self.transport.close()
        elif self._receiver and not already:
            self._receiver.ended(orderly=True)

    def _overdue(self) -> None:
        if self._receiver and not self.closing:
            self._receiver.overdue()
        else:
            self.abort(reset=False)

    # TLS.

    async def accept_tls(self, context: ssl.SSLContext) -> None:
        await self.start_tls(
            lambda incoming, outgoing: context.wrap_bio(incoming, outgoing, server_side=True)
        )

    async def start_tls(self, wrap: Callable[[ssl.MemoryBIO, ssl.MemoryBIO], ssl.SSLObject]) -> ssl.SSLObject:
        """Shake hands. Raises ssl.SSLError, or ConnectionError if the peer leaves."""
        self.flush()
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        tls = wrap(self._incoming, self._outgoing)
        while True:
            try:
                tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                pass
            finally:
                self._send_records()
            if not (data := await self.read()):
                raise ConnectionResetError("the peer left during the TLS handshake")
            self._incoming.write(data)
        self.tls = tls
        early, self._unread = self._unread, b""
        self._decrypt(tls, early)
        return tls

    def _decrypt(self, tls: ssl.SSLObject, data: bytes) -> None:
        self._incoming.write(data)
        pieces, finished = [], False
        try:
            while self._incoming.pending and not finished:
                pieces.append(piece := tls.read(16384))  # One record, which is at most this long.
                finished = not piece
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            finished = True
        self._send_records()
        if plain := b"".join(pieces):
            self._deliver(plain)
        if finished:
            self._end_input()

    def _send_records(self) -> None:
        if self._outgoing.pending and not self.transport.is_closing():
            self.transport.write(self._outgoing.read())

    # Output.

    def write(self, data: bytes) -> None:
        """Small writes in one turn of the loop leave together, in one record and one system call."""
        if self.closing:
            return
        if not self._output:
            asyncio.get_running_loop().call_soon(self.flush)
        self._output.append(data)
        self._output_size += len(data)
        if self._output_size >= 65536:
            self.flush()

    def flush(self) -> None:
        data = b"".join(self._output)
        self._output.clear()
        self._output_size = 0
        if not data or self.transport.is_closing():
            return
        if self.tls is None:
            self.transport.write(data)
            return
        try:
            self.tls.write(data)
        except ssl.SSLError:
            self.abort()
        self._send_records()

    def close(self) -> None:
        """Send what is queued, then discard input for a while.

        Closing with input unread would reset the connection, and the peer would lose our last answer.
        """
        if self.closing:
            return
        self.flush()
        self.closing = True
        if self.tls is not None:
            with contextlib.suppress(ssl.SSLError):
                self.tls.unwrap()
            self._send_records()
        patience = SLOW_READER_SECONDS if self.transport.get_write_buffer_size() else self.linger
        self.deadline.set(monotonic() + patience)
        if self._input_ended or self.transport.is_closing():
            self.transport.close()
        else:
            self.transport.resume_reading()
            self.transport.write_eof()

    def abort(self, reset: bool = True) -> None:
        """Drop the connection now. A peer cannot mistake a reset for the end of a body."""
        self.closing = True
        if reset and not self.transport.is_closing():
            reset_on_close(self.transport.get_extra_info("socket"))
        self.transport.abort()


def reset_on_close(sock: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

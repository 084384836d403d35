"""Runs a filter over a body, or over each message of a WebSocket, without holding up other exchanges."""

import asyncio
import codecs
from collections.abc import Callable, Iterator
from time import monotonic

from wsproto.frame_protocol import CloseReason, Frame, FrameProtocol, Opcode, ParseFailed

from exitgate.policy.codes import Code, Refusal
from exitgate.policy.filters import Filter
from exitgate_addons.message import Body

SLICE_BYTES = 32 * 1024
TURN_SECONDS = 0.005


async def filtered(body: Body, through: Filter) -> Body:
    async for data in body:
        turn_ends = monotonic() + TURN_SECONDS
        for start in range(0, len(data), SLICE_BYTES):
            for piece in through.feed(data[start : start + SLICE_BYTES]):
                if piece:
                    yield piece
                if monotonic() > turn_ends:
                    await asyncio.sleep(0)
                    turn_ends = monotonic() + TURN_SECONDS
    yield through.close()


class Messages:
    """A filter for one direction of a WebSocket that has no extensions. Each message gets a new filter.

    A message is never gathered whole: what has arrived of it goes on as a fragment (RFC 6455, section 5.4).
    """

    def __init__(self, new_filter: Callable[[], Filter], *, from_client: bool, controls: bool = True) -> None:
        self._new_filter, self._controls = new_filter, controls
        self._reader = FrameProtocol(client=not from_client, extensions=[])
        self._writer = FrameProtocol(client=from_client, extensions=[])
        self._message: Filter | None = None
        self._text = codecs.getincrementaldecoder("utf-8")()

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        self._reader.receive_bytes(chunk)
        try:
            for frame in self._reader.received_frames():
                yield from self._control(frame) if frame.opcode.iscontrol() else self._data(frame)
        except ParseFailed:
            raise Refusal(Code.PROTOCOL_NOT_ALLOWED, "The WebSocket has a frame that is not valid.") from None

    def close(self) -> bytes:
        return b""  # What is held belongs to a message that never ended.

    def _data(self, frame: Frame) -> Iterator[bytes]:
        assert not isinstance(frame.payload, tuple)
        message = self._message = self._message or self._new_filter()
        pieces = []
        for piece in message.feed(_as_bytes(frame.payload)):
            pieces.append(piece)
            yield b""
        if last := frame.message_finished:
            pieces.append(message.close())
            self._message = None
        if (data := b"".join(pieces)) or last:
            payload = self._text.decode(data, last) if frame.opcode is Opcode.TEXT else data
            yield bytes(self._writer.send_data(payload, last))

    def _control(self, frame: Frame) -> Iterator[bytes]:
        if isinstance(frame.payload, tuple):
            code, reason = frame.payload
            if code == CloseReason.NO_STATUS_RCVD:
                yield bytes(self._writer.close())
            else:
                yield bytes(self._writer.close(code, self._whole(reason).decode()))
        else:
            write = self._writer.ping if frame.opcode is Opcode.PING else self._writer.pong
            yield bytes(write(self._whole(frame.payload)))

    def _whole(self, payload: bytes | str) -> bytes:
        if not self._controls:
            return _as_bytes(payload)
        through = self._new_filter()
        return b"".join(through.feed(_as_bytes(payload))) + through.close()


def _as_bytes(payload: bytes | str) -> bytes:
    return payload.encode() if isinstance(payload, str) else bytes(payload)

"""`tls: tunnel`: two wires joined, with a meter in each direction."""

import asyncio

from exitgate_addons.engine.wire import Wire
from exitgate_addons.flow import Flow, Meter


async def relay(flow: Flow, client: Wire, origin: Wire) -> None:
    """Return when both sides have finished. If the flow is aborted, the caller resets both."""
    flow.sent = True
    directions = _Direction(flow, flow.up, client, origin), _Direction(flow, flow.down, origin, client)
    for direction, opposite in directions, directions[::-1]:
        direction.opposite = opposite
    client.flush()
    client.attach(directions[0])
    origin.attach(directions[1])
    try:
        for direction in directions:
            await direction.over
    finally:
        for direction in directions:
            direction.stop()
    client.close()
    origin.close()


class _Direction:
    """Receives from `source` and writes to `sink`. Without a toll, a chunk costs no task and no future."""

    opposite: "_Direction"

    def __init__(self, flow: Flow, meter: Meter, source: Wire, sink: Wire) -> None:
        self._flow, self._meter, self._source, self._sink = flow, meter, source, sink
        self._paying: asyncio.Task[None] | None = None
        self._unpaid: list[bytes] = []
        self.over: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def received(self, data: bytes) -> None:
        if self._flow.failure:
            return
        try:
            self._flow.count(self._meter, len(data))
        except Exception as failure:
            self._flow.abort(failure)
            return
        if self._meter.toll is None and self._paying is None:
            self._pass_on(data)
            return
        self._unpaid.append(data)
        self._source.brake("toll", True)
        self._paying = self._paying or asyncio.create_task(self._pay())

    async def _pay(self) -> None:
        try:
            while self._unpaid:
                data = self._unpaid.pop(0)
                if self._meter.toll:
                    await self._meter.toll(len(data))
                self._pass_on(data)
        except Exception as failure:
            self._flow.abort(failure)
        self._paying = None
        self._source.brake("toll", False)

    def _pass_on(self, data: bytes) -> None:
        sink = self._sink
        if not sink.transport.is_closing():
            sink.transport.write(data)
            if sink.congested:
                self._source.brake("sink", True)

    def writable(self) -> None:
        self._sink.brake("sink", False)

    def ended(self, orderly: bool) -> None:
        if self._paying:
            self._paying.add_done_callback(lambda _: self.ended(orderly))
        elif not orderly:
            self.stop()
            self.opposite.stop()
        elif not self.over.done():
            self.stop()
            if not self._sink.transport.is_closing():
                self._sink.transport.write_eof()

    def overdue(self) -> None:
        """The flow's deadline governs a tunnel, and the wires have none."""

    def stop(self) -> None:
        if self._paying:
            self._paying.cancel()
            self._paying = None
        if not self.over.done():
            self.over.set_result(None)

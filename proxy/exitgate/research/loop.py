"""An event loop in a thread of its own, so that the tools can be called from any thread and any loop."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from concurrent.futures import CancelledError

from exitgate.errors import ExitgateError

CLOSED = "this Research object is closed: read its results inside the `with` block"


class Loop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="exitgate research", daemon=True)
        self._thread.start()

    def run[T](self, work: Awaitable[T]) -> T:
        async def wait() -> T:
            return await work

        try:
            return asyncio.run_coroutine_threadsafe(wait(), self._loop).result()
        except CancelledError:
            raise ExitgateError(CLOSED) from None

    def iterate[T](self, items: AsyncGenerator[T]) -> Iterator[T]:
        """The loop that first calls `anext` is the one that closes an abandoned generator."""

        async def step() -> T | None:
            return await anext(items, None)

        while not self._loop.is_closed():
            if (item := self.run(step())) is None:
                return
            yield item
        raise ExitgateError(CLOSED)

    def stop(self, closers: Iterable[Callable[[], Awaitable[None]]]) -> None:
        async def finish() -> None:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            await self._loop.shutdown_asyncgens()
            for close in closers:
                await close()
            await self._loop.shutdown_default_executor()

        self.run(finish())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

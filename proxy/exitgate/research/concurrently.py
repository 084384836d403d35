"""Many pages at once, given back in the order in which they were asked for."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable

LOOK_AHEAD = 4
"""Results that may wait behind a slow one, for each that may run. This bounds memory."""


async def in_order[A, R](
    job: Callable[[A], Awaitable[R]], arguments: Iterable[A], concurrency: int
) -> AsyncGenerator[R]:
    turns = asyncio.Semaphore(concurrency)
    pending: deque[asyncio.Task[R]] = deque()

    async def run(argument: A) -> R:
        async with turns:
            return await job(argument)

    try:
        for argument in arguments:
            pending.append(asyncio.create_task(run(argument)))
            if len(pending) >= concurrency * LOOK_AHEAD:
                yield await pending.popleft()
        while pending:
            yield await pending.popleft()
    finally:
        for task in pending:
            task.cancel()
        await asyncio.gather(*pending, return_exceptions=True)

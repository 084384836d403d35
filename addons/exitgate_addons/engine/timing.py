"""Two small waiting tools that are cheap enough to use on every chunk of every request."""

import asyncio
import math
from collections.abc import Callable
from time import monotonic


class Deadline:
    """Calls `expired` when its time comes. Moving it later costs an assignment and no timer."""

    __slots__ = ("_expired", "_timer", "_timer_at", "at")

    def __init__(self, expired: Callable[[], None]) -> None:
        self._expired: Callable[[], None] | None = expired
        self._timer: asyncio.TimerHandle | None = None
        self.at = self._timer_at = math.inf

    def set(self, at: float) -> None:
        """`at` is in `time.monotonic` seconds. Infinity is never."""
        self.at = at
        if at < self._timer_at and self._expired:
            if self._timer:
                self._timer.cancel()
            self._timer_at = at
            self._timer = asyncio.get_running_loop().call_later(max(at - monotonic(), 0.001), self._check)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._expired = None

    def _check(self) -> None:
        self._timer, self._timer_at = None, math.inf
        if self.at > monotonic():
            self.set(self.at)
        elif self._expired:
            self._expired()


class Bell:
    """Wakes one waiter, who then checks what it was waiting for. A ring with nobody waiting is lost."""

    __slots__ = ("_waiter",)

    def __init__(self) -> None:
        self._waiter: asyncio.Future[None] | None = None

    def wait(self) -> asyncio.Future[None]:
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter

    def ring(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

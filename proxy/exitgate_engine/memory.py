"""Gives memory back to the system once a load has passed."""

import asyncio
import ctypes
import gc
from collections.abc import Callable

LOOK_SECONDS = 0.5
WORTH_RETURNING = 32
"""Connections and requests that were open at once."""

# glibc keeps freed memory that lies below any block in use. Other C libraries have no such call.
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


async def return_after_loads(load: Callable[[], int]) -> None:
    """Never returns. A collection takes time for all that is still open, so it waits for most to close."""
    peak = 0
    while True:
        await asyncio.sleep(LOOK_SECONDS)
        now = load()
        peak = max(peak, now)
        if peak >= WORTH_RETURNING and now <= peak // 4:
            peak = now
            gc.collect()
            if _trim:
                _trim(0)

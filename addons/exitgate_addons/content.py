"""A request's whole body, for the rules that must see all of it before any of it leaves."""

import tempfile
from typing import IO

from exitgate.policy.codes import Code, Refusal
from exitgate_addons.exchange import Exchange
from exitgate_addons.message import Body

IN_MEMORY_BYTES = 256 * 1024
"""A larger body goes to a temporary file that has no name."""
_CHUNK_BYTES = 64 * 1024


class Content:
    """Iterate over it, as often as needed, to get the body. A reader of `file` must seek first."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self.file = file
        self.size = size

    async def __aiter__(self) -> Body:
        for offset in range(0, self.size, _CHUNK_BYTES):
            self.file.seek(offset)
            yield self.file.read(_CHUNK_BYTES)


async def read_whole(exchange: Exchange, body: Body) -> Content:
    file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
    exchange.cleanups.append(file.close)
    exchange.ask_for_body()
    async for data in body:
        try:
            file.write(data)
            file.flush()
        except OSError as error:
            message = "The gate has no room for the request's body."
            raise Refusal(Code.OVERLOADED, message, detail=str(error), retry_after=5) from None
    return Content(file, file.tell())

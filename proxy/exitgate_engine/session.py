"""What the requests of one client connection share, before or inside a CONNECT."""

from collections.abc import Callable
from dataclasses import dataclass

from exitgate.policy.addresses import Address
from exitgate.policy.codes import Code, Refusal
from exitgate_addons.driver import Carrier, ClientStream
from exitgate_addons.exchange import Exchange
from exitgate_engine.connection import Connection
from exitgate_engine.origins import Origins

KEEP_ALIVE_SECONDS = 300


class Count:
    """Of connections or of requests in flight. One that is refused takes no room from other sources."""

    __slots__ = ("_limit", "_total", "now")

    def __init__(self, limit: int, total: "Count | None" = None) -> None:
        self._limit, self._total = limit, total
        self.now = 0

    def enter(self) -> bool:
        if self.now >= self._limit or (self._total and not self._total.enter()):
            return False
        self.now += 1
        return True

    def leave(self) -> None:
        self.now -= 1
        if self._total:
            self._total.leave()


@dataclass(slots=True)
class Session:
    connection: Connection
    source: Address
    connect: Exchange | None
    origins: Origins
    requests: Count
    serve: Callable[[ClientStream], None]
    new_carrier: Callable[["Session"], Carrier]
    header_timeout: float
    keep_alive_seconds: float = KEEP_ALIVE_SECONDS
    closing: bool = False
    """The next response is the last."""


def too_many_requests() -> Refusal:
    return Refusal(Code.OVERLOADED, "Too many requests are in flight.", retry_after=1)

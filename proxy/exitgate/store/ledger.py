"""The gate's half of the store: redirect memory, budgets and revocations. Workers never open it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

EXPIRED_REVOCATIONS = 10_000
"""How many revocations are kept past their time. The clock may be ahead, and set right later."""


@dataclass(frozen=True, slots=True)
class Charge:
    """An amount to add to a counter, which restarts `window` seconds after its first charge.

    A counter never has more than `window` seconds left, even if the clock is set back.
    An amount of 0 adds nothing and fails if the counter is full. With `drain`, an amount that does not
    fit fills the counter.
    """

    key: str
    amount: int
    limit: int
    window: float
    drain: bool = False


@dataclass(frozen=True, slots=True)
class Shortfall:
    """The charge that did not fit, and the seconds until its counter restarts."""

    charge: Charge
    retry_after: float


class Ledger(Protocol):
    """Every method is atomic across processes, and may raise `StoreUnavailable`."""

    async def remember(self, key: str, value: str, ttl: float) -> None:
        """Keep a redirect hop for the request that will follow it."""

    async def recall(self, key: str) -> str | None:
        """Return what `remember` kept, until it expires."""

    def may_recall(self, key: str) -> bool:
        """A guess that never waits or fails. It can miss a hop that an earlier release, or just now another
        replica, remembered."""

    async def spend(self, charges: Sequence[Charge]) -> Shortfall | None:
        """Apply all the charges, or none and say which one did not fit."""

    async def spent(self, keys: Sequence[str]) -> list[int]:
        """Return each counter's value in its current window."""

    async def hold(self, lease: str, limits: dict[str, int]) -> bool:
        """Take a place under each key, or none if one is at its limit. A dead process's places lapse."""

    async def release(self, lease: str) -> None:
        """Give up the places of `lease`, now or as soon as the store is back."""

    async def revoke(self, grant: str, until: float) -> None:
        """Record durably that a grant is revoked, and keep that until the Unix time `until`."""

    async def revoked(self) -> frozenset[str]:
        """Return the ids of the revoked grants."""

    async def first(self, key: str, ttl: float) -> bool:
        """Return true to exactly one caller for `key` within `ttl` seconds."""

    async def close(self) -> None: ...

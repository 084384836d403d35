"""Small groups of short-lived entries, from which `Approvals` is built."""

from typing import NamedTuple, Protocol


class Group(NamedTuple):
    """Its entries last `ttl` seconds. It holds `limit` at most, and `owner_limit` of one owner's."""

    name: str
    ttl: float
    limit: int
    owner_limit: int


class Entries(Protocol):
    """Every method is atomic across processes, and may raise `StoreUnavailable`."""

    async def add(self, group: Group, owner: str, key: str, value: str) -> str | None:
        """Add an entry, or renew the one under this key. Return the value that stands, or None if full."""

    async def values(self, group: Group, owner: str | None = None) -> list[str]: ...

    async def remove(self, group: Group, owner: str, key: str, value: str) -> None:
        """Remove an entry if it still has this value."""

    async def close(self) -> None: ...

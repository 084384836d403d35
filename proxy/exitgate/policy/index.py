"""Finds the rules about a host in a time that does not depend on how many rules there are."""

from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter

from exitgate.policy.addresses import Address
from exitgate.policy.names import Host, HostPattern

type _Key = str | tuple[int, int, int]


class HostIndex[T]:
    """Items filed under host patterns. Every answer keeps the order in which they were given."""

    def __init__(self, items: Iterable[tuple[HostPattern, T]]) -> None:
        self._items: list[T] = []
        self._filed: dict[_Key, list[tuple[int, T]]] = {}
        self._latest: tuple[str | None, list[T]] = None, []
        self._host_bits: dict[int, set[int]] = {4: set(), 6: set()}
        for position, (pattern, item) in enumerate(items):
            key: _Key = pattern.text
            if (network := pattern.network) is not None:
                bits = network.max_prefixlen - network.prefixlen
                self._host_bits[network.version].add(bits)
                key = (network.version, bits, int(network.network_address) >> bits)
            self._filed.setdefault(key, []).append((position, item))
            self._items.append(item)

    def __iter__(self) -> Iterator[T]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def about(self, host: Host) -> list[T]:
        """Return the items for `host`. `*` is about every name, and about no address literal."""
        if not self._items:
            return []
        name, found = self._latest  # One request asks several times, and most hosts are asked for again.
        if name != host.name:
            name, found = self._latest = host.name, self._find(host)
        return found.copy()

    def _find(self, host: Host) -> list[T]:
        if host.address is not None:
            return self.containing(host.address)
        keys, rest = [host.name, "*"], host.name
        while rest := rest.partition(".")[2]:
            keys.append("*." + rest)
        return self._collect(keys)

    def containing(self, address: Address) -> list[T]:
        if not self._items:
            return []
        version = address.version
        return self._collect([(version, bits, int(address) >> bits) for bits in self._host_bits[version]])

    def universal(self) -> list[T]:
        """Return the items under `*`."""
        return self._collect(["*"])

    def _collect(self, keys: Sequence[_Key]) -> list[T]:
        found = [entry for key in keys for entry in self._filed.get(key, ())]
        if len(found) > 1:
            found.sort(key=itemgetter(0))
        return [item for _, item in found]

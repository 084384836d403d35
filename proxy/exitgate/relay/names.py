"""The stand-in address of each name."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable
from ipaddress import IPv4Address, IPv4Network


class NameTable:
    """Holds the `capacity` names that were used last, and tells `dropped` of each address that it frees.

    An address comes from its name's hash. So one that a client has kept past a restart, or past its name's
    stay here, is unlikely to stand for another name.
    """

    def __init__(
        self, network: IPv4Network, capacity: int, dropped: Callable[[IPv4Address], None] = lambda _: None
    ) -> None:
        assert capacity <= network.num_addresses // 2
        self._network, self._capacity, self._dropped = network, capacity, dropped
        self._addresses: OrderedDict[str, IPv4Address] = OrderedDict()
        self._names: dict[IPv4Address, str] = {}

    def address_of(self, name: str) -> IPv4Address:
        if name not in self._addresses:
            if len(self._addresses) == self._capacity:
                _, oldest = self._addresses.popitem(last=False)
                del self._names[oldest]
                self._dropped(oldest)
            address = self._addresses[name] = self._free_address(name)
            self._names[address] = name
        self._addresses.move_to_end(name)
        return self._addresses[name]

    def name_at(self, address: IPv4Address) -> str | None:
        if name := self._names.get(address):
            self._addresses.move_to_end(name)
        return name

    def _free_address(self, name: str) -> IPv4Address:
        digest = name.encode()
        while True:
            digest = hashlib.sha256(digest).digest()
            address = self._network[1 + int.from_bytes(digest[:4]) % (self._network.num_addresses - 2)]
            if address not in self._names:
                return address

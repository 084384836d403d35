"""Which IP addresses are public.

`ipaddress.is_global` is not used: it passes multicast and embedded private addresses, and its tables
differ between Python versions. These follow IANA's IPv4 and IPv6 special-purpose registries.
"""

from enum import Enum
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

type Address = IPv4Address | IPv6Address
type Network = IPv4Network | IPv6Network


class Reach(Enum):
    PUBLIC = "public"
    PRIVATE = "not public"  # A rule can except it.
    FORBIDDEN = "a metadata or wildcard address"  # Nothing can.


_SPECIAL = tuple(
    ip_network(text)
    for text in (
        "0.0.0.0/8",  # this network
        "10.0.0.0/8",  # private use
        "100.64.0.0/10",  # carrier-grade NAT
        "127.0.0.0/8",  # loopback
        "169.254.0.0/16",  # link-local
        "172.16.0.0/12",  # private use
        "192.0.0.0/24",  # protocol assignments
        "192.0.2.0/24",  # documentation
        "192.88.99.0/24",  # 6to4 relays
        "192.168.0.0/16",  # private use
        "198.18.0.0/15",  # benchmarking
        "198.51.100.0/24",  # documentation
        "203.0.113.0/24",  # documentation
        "224.0.0.0/3",  # multicast, reserved and broadcast
        "::/3",  # this and the next two: all that lies outside global unicast, 2000::/3
        "4000::/2",
        "8000::/1",
        "2001::/23",  # protocol assignments, Teredo among them
        "2001:db8::/32",  # documentation
        "3ffe::/16",  # the former 6bone
        "3fff::/20",  # documentation
    )
)

_FORBIDDEN = frozenset(
    ip_address(text)
    for text in (
        "0.0.0.0",  # connecting to a wildcard address reaches this machine
        "::",
        "169.254.169.254",  # most clouds
        "169.254.170.2",  # Amazon ECS task credentials
        "169.254.170.23",  # Amazon EKS Pod Identity
        "fd00:ec2::23",
        "fd00:ec2::254",  # Amazon EC2
        "168.63.129.16",  # Azure's WireServer, which is in public space
        "169.254.169.252",  # Google Kubernetes Engine
        "fd20:ce::254",  # Google Compute Engine
        "100.100.100.200",  # Alibaba Cloud
        "169.254.0.23",  # Tencent Cloud
        "192.0.0.192",  # Oracle Cloud
        "fd00:c1::a9fe:a9fe",
        "169.254.42.42",  # Scaleway
        "fd00:42::42",
        "fd00:a9fe:a9fe::1",  # Akamai
        "fe80::a9fe:a9fe",  # OpenStack
    )
)

_NAT64 = IPv6Network("64:ff9b::/96")
# The IPv4-compatible, translated and local-use NAT64 forms, none of which is public.
_ENDS_IN_IPV4 = (IPv6Network("::/96"), IPv6Network("::ffff:0:0:0/96"), IPv6Network("64:ff9b:1::/48"), _NAT64)
_ISATAP = (0x00005EFE, 0x02005EFE)


@lru_cache(maxsize=4096)
def spell(address: Address) -> str:
    return str(address)


def unmapped(address: Address) -> Address:
    """Return the IPv4 address that `::ffff:a.b.c.d` is another spelling of."""
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def aliases(address: Address) -> tuple[Address, ...]:
    """Return `address` and the IPv4 address inside it, where a translator or relay would deliver to one."""
    address = unmapped(address)
    if isinstance(address, IPv4Address) or address.is_loopback:
        return (address,)
    if address.sixtofour:
        return address, address.sixtofour
    if address.teredo:
        return address, address.teredo[1]
    if any(address in form for form in _ENDS_IN_IPV4) or (int(address) >> 32) & 0xFFFFFFFF in _ISATAP:
        return address, IPv4Address(int(address) & 0xFFFFFFFF)
    return (address,)


@lru_cache(maxsize=4096)
def reach(address: Address) -> Reach:
    forms = aliases(address)
    if not _FORBIDDEN.isdisjoint(forms):
        return Reach.FORBIDDEN
    if address in _NAT64:
        forms = forms[1:]  # A DNS64 network gives this prefix to every IPv4-only host.
    special = any(form in network for form in forms for network in _SPECIAL)
    return Reach.PRIVATE if special else Reach.PUBLIC


def parse_network(text: str) -> Network:
    """Read an address or a CIDR range."""
    text = text.strip().replace("[", "").replace("]", "")
    try:
        network = ip_network(text, strict=False)
    except ValueError:
        raise ValueError(f"{text!r} is not an address or a range such as 10.20.0.0/16") from None
    if ip_address(text.partition("/")[0]) != network.network_address:
        raise ValueError(f"{text!r} has host bits set: write {network}, or the address alone")
    first = unmapped(network.network_address)
    return network if first.version == network.version else ip_network((first, network.prefixlen - 96))

"""These addresses are only ever arguments to pure functions."""

import random
from ipaddress import IPv4Address, IPv6Address, ip_address

import pytest

from exitgate.policy.addresses import Reach, reach

PRIVATE = """10.0.0.1 100.64.0.9 127.0.0.1 169.254.1.1 172.31.255.255 192.0.0.9 192.0.2.1 192.88.99.1
    192.168.0.1 198.19.0.1 198.51.100.1 203.0.113.1 224.0.0.1 255.255.255.255 0.1.2.3 ::1 ::ffff:100.64.0.9
    ::a00:1 ::808:808 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1:: 2001::1 2001:db8::1 100::1 5f00::1 3fff::1
    fc00::1 fe80::1 fec0::1 ff02::1 2a00::5efe:a00:1"""
PUBLIC = """8.8.8.8 100.128.0.1 172.32.0.1 223.255.255.254 2606:4700::1 64:ff9b::808:808 ::ffff:8.8.8.8
    2002:808:808::"""
FORBIDDEN = """0.0.0.0 :: 169.254.169.254 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::
    fd00:ec2::254 168.63.129.16 100.100.100.200"""


@pytest.mark.parametrize(
    ("texts", "expected"), [(PRIVATE, Reach.PRIVATE), (PUBLIC, Reach.PUBLIC), (FORBIDDEN, Reach.FORBIDDEN)]
)
def test_reach(texts, expected):
    assert [text for text in texts.split() if reach(ip_address(text)) is not expected] == []


def test_nothing_that_python_calls_private_is_public_here_or_inside_ipv6():
    rng = random.Random(1)
    for _ in range(3000):
        inner = IPv4Address(
            rng.choice([10, 100, 127, 169, 172, 192, 198, 203, 240]) << 24 | rng.getrandbits(24)
        )
        forms = [f"::ffff:{inner}", f"64:ff9b::{inner}", 0x2002 << 112 | int(inner) << 80]

        assert inner.is_global or reach(inner) is not Reach.PUBLIC
        assert {reach(IPv6Address(form)) for form in forms} == {reach(inner)}

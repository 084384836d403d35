"""Tells the kernel to send the sandbox's TCP connections to one listener, whatever their ports.

This is what `ip route` and `nft` would say, so that neither has to be installed. The numbers are those of
<linux/rtnetlink.h> and <linux/netfilter/nf_tables.h>. Each function raises `OSError`.
"""

import os
import socket
import struct
from ipaddress import IPv4Address, IPv4Network

LISTENER = ("127.0.0.2", 1)
"""No other port is taken, so the command's servers can have any."""
OWN_MARK = 1
"""On the sockets that must reach the sandbox's loopback itself."""
NETLINK_NETFILTER = 12

_LOOPBACK = IPv4Address("127.0.0.1").packed
_REQUEST, _ACK, _REPLACE, _CREATE, _APPEND = 0x1, 0x4, 0x100, 0x400, 0x800
_HEADER = struct.Struct("IHHII")
_NESTED = 0x8000

_NEW_ROUTE, _MAIN_TABLE, _STATIC, _LINK_SCOPE, _UNICAST = 24, 254, 4, 253, 1
_DESTINATION, _INTERFACE, _SOURCE = 1, 4, 7

_BEGIN_BATCH, _END_BATCH, _NFTABLES = 16, 17, 10
_NEW_TABLE, _NEW_CHAIN, _NEW_RULE = 0, 3, 6
_OUTPUT_HOOK, _NAT_PRIORITY, _DESTINATION_NAT = 3, -100, 1
_EQUAL, _NOT_EQUAL = 0, 1
_MARK, _PROTOCOL = 3, 16
_IP_HEADER, _TCP_HEADER = 1, 2
_NAME = "exitgate"
_SO_ORIGINAL_DST = 80

type _Value = int | str | bytes | list[tuple[int, _Value]]


def add_route(routing: socket.socket, network: IPv4Network) -> None:
    """ip route replace NETWORK dev lo src 127.0.0.1"""
    route = struct.pack(
        "8BI", socket.AF_INET, network.prefixlen, 0, 0, _MAIN_TABLE, _STATIC, _LINK_SCOPE, _UNICAST, 0
    )
    where = (_DESTINATION, network.network_address.packed), (_INTERFACE, struct.pack("I", 1))
    routing.send(_message(_NEW_ROUTE, _ACK | _CREATE | _REPLACE, route + _pack(*where, (_SOURCE, _LOOPBACK))))
    _await_acknowledgement(routing)


def redirect_beyond_loopback(netfilter: socket.socket) -> None:
    """In a new NAT chain on output: meta l4proto tcp ip daddr != 127.0.0.0/8 dnat to LISTENER"""
    hook: _Value = [(1, _OUTPUT_HOOK), (2, _NAT_PRIORITY)]
    _commit(
        netfilter,
        (_NEW_TABLE, _pack((1, _NAME))),
        (_NEW_CHAIN, _pack((1, _NAME), (3, _NAME), (4, hook), (7, "nat"))),
        _redirect(*_header_is(_IP_HEADER, 16, _LOOPBACK[:1], _NOT_EQUAL)),
    )


def redirect_loopback_port(netfilter: socket.socket, port: int) -> None:
    """meta l4proto tcp meta mark 0 ip daddr 127.0.0.1 tcp dport PORT dnat to LISTENER"""
    to_port = *_header_is(_IP_HEADER, 16, _LOOPBACK), *_header_is(_TCP_HEADER, 2, port.to_bytes(2))
    _commit(netfilter, _redirect(*_meta_is(_MARK, bytes(4)), *to_port))


def original_destination(redirected: socket.socket) -> tuple[IPv4Address, int]:
    port, address = struct.unpack("!2xH4s8x", redirected.getsockopt(socket.SOL_IP, _SO_ORIGINAL_DST, 16))
    return IPv4Address(address), port


def _redirect(*conditions: _Value) -> tuple[int, bytes]:
    steps = [
        *_meta_is(_PROTOCOL, bytes([socket.IPPROTO_TCP])),
        *conditions,
        _step("immediate", (1, 1), (2, [(1, IPv4Address(LISTENER[0]).packed)])),  # register, value
        _step("immediate", (1, 2), (2, [(1, LISTENER[1].to_bytes(2))])),
        _step("nat", (1, _DESTINATION_NAT), (2, socket.AF_INET), (3, 1), (5, 2)),  # from those two registers
    ]
    return _NEW_RULE, _pack((1, _NAME), (2, _NAME), (4, [(1, step) for step in steps]))  # table, chain, steps


def _meta_is(key: int, value: bytes) -> list[_Value]:
    return [_step("meta", (1, 1), (2, key)), _compare(_EQUAL, value)]


def _header_is(header: int, offset: int, value: bytes, operator: int = _EQUAL) -> list[_Value]:
    return [_step("payload", (1, 1), (2, header), (3, offset), (4, len(value))), _compare(operator, value)]


def _compare(operator: int, value: bytes) -> _Value:
    return _step("cmp", (1, 1), (2, operator), (3, [(1, value)]))


def _step(name: str, *attributes: tuple[int, _Value]) -> _Value:
    return [(1, name), (2, list(attributes))]


def _commit(netfilter: socket.socket, *changes: tuple[int, bytes]) -> None:
    edge, ipv4 = struct.pack("!BxH", 0, _NFTABLES), struct.pack("!B3x", socket.AF_INET)
    flags = _ACK | _CREATE | _APPEND
    batch = b"".join(_message(_NFTABLES << 8 | kind, flags, ipv4 + body) for kind, body in changes)
    netfilter.send(_message(_BEGIN_BATCH, 0, edge) + batch + _message(_END_BATCH, 0, edge))
    for _ in changes:
        _await_acknowledgement(netfilter)


def _message(kind: int, flags: int, body: bytes) -> bytes:
    return _HEADER.pack(_HEADER.size + len(body), kind, _REQUEST | flags, 0, 0) + body


def _pack(*attributes: tuple[int, _Value]) -> bytes:
    packed = b""
    for kind, value in attributes:
        if isinstance(value, list):
            kind, value = kind | _NESTED, _pack(*value)
        elif isinstance(value, int):
            value = value.to_bytes(4, signed=True)
        elif isinstance(value, str):
            value = value.encode() + b"\0"
        packed += struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)
    return packed


def _await_acknowledgement(sock: socket.socket) -> None:
    (error,) = struct.unpack_from("i", sock.recv(8192), _HEADER.size)
    if error:
        raise OSError(-error, os.strerror(-error))

import asyncio
import socket
from ipaddress import ip_address

import pytest

from exitgate.net.dialer import dial


def dialled(hosts, port):
    async def connect():
        async with asyncio.timeout(20):
            sock, address = await dial(list(map(ip_address, hosts)), port, None)
        sock.close()
        return str(address)

    return asyncio.run(connect())


def test_refused_and_silent_addresses_are_passed_over(origin):
    # A listener whose queue is full drops further attempts, as a dead host does.
    with (
        socket.create_server(("127.0.0.2", origin.port), backlog=0) as silent,
        socket.create_connection(silent.getsockname()),
    ):
        assert dialled(["127.0.0.3", "127.0.0.2", "127.0.0.1"], origin.port) == "127.0.0.1"


def test_the_last_error_is_raised_when_none_answers(origin):
    with pytest.raises(ConnectionRefusedError):
        dialled(["127.0.0.3", "127.0.0.4"], origin.port)

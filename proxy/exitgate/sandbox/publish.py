"""`--publish`: listeners on the host's loopback for servers in the sandbox."""

import re
import socket
from collections.abc import Iterable

from exitgate.config.settings import Endpoint
from exitgate.errors import ExitgateError
from exitgate.launch.listen import listen
from exitgate.sandbox.isolation import GATE


def open_published(options: Iterable[str]) -> dict[socket.socket, int]:
    """Return each listener, with the port in the sandbox that it leads to."""
    ports = [_ports(text) for text in options]
    return {listen(Endpoint("127.0.0.1", outer), "--publish HOST_PORT:PORT"): inner for outer, inner in ports}


def _ports(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", text.strip())
    outer, inner = (int(match[1] or match[2]), int(match[2])) if match else (0, 0)
    if not (0 < outer < 65536 and 0 < inner < 65536):
        raise ExitgateError(f"--publish: cannot read {text!r}: write PORT or HOST_PORT:PORT, as in 8080:3000")
    if inner == GATE[1]:
        raise ExitgateError(f"--publish: port {inner} is the gate's, and other users could use its secrets")
    return outer, inner

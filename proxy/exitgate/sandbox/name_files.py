"""The files that make the sandbox's resolvers ask its own name server, and nothing else."""

import socket
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from exitgate.policy.model import Profile
from exitgate.relay import nameserver

HOSTS, RESOLV_CONF = Path("/etc/hosts"), Path("/etc/resolv.conf")


def name_files(profile: Profile) -> list[tuple[Path, bytes]]:
    """Every name resolves, so a search domain would be added to each short one. `search .` is none."""
    hosts = HOSTS.read_text(errors="replace") if HOSTS.exists() else ""
    return [
        (RESOLV_CONF, f"nameserver {nameserver.ADDRESS[0]}\nsearch .\n".encode()),
        (HOSTS, "".join(own_hosts(hosts, socket.gethostname(), profile)).encode()),
    ]


def own_hosts(hosts: str, machine: str, profile: Profile) -> Iterator[str]:
    """Keep the names for loopback that no rule names. The gate looks the others up in the host's file."""
    named = {allow.rule.host.text for allow in profile.allow}
    yield "127.0.0.1 localhost\n"
    for line in (*hosts.splitlines(), f"127.0.0.1 {machine}"):
        with suppress(ValueError):
            address, *names = line.partition("#")[0].split()
            kept = [name for name in names if name == "localhost" or name.lower() not in named]
            if kept and ip_address(address).is_loopback and (address, kept) != ("127.0.0.1", ["localhost"]):
                yield f"{address} {' '.join(kept)}\n"

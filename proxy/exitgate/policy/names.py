"""One spelling for each host, so that the name that is judged is the name that is looked up."""

import ipaddress
import re
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

import idna

from exitgate.policy.addresses import Address, Network, parse_network, unmapped

MAX_NAME_LENGTH = 253

# Underscores are not legal in host names, but real ones have them.
_LABEL = re.compile(r"[a-z0-9_-]{1,63}")
# A last label like this makes browsers and inet_aton read the whole name as an IPv4 address.
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")


class Host(NamedTuple):
    """A lower-case ASCII name without its final dot, or an address literal with its `address`."""

    name: str
    address: Address | None = None

    def __str__(self) -> str:
        return f"[{self.name}]" if ":" in self.name else self.name


@lru_cache(maxsize=4096)
def parse_host(text: str) -> Host:
    """Read the host part of a URL. Raises ValueError if programs could disagree about what it names."""
    if len(text) > 4 * MAX_NAME_LENGTH:
        raise ValueError("the host name is too long")
    if text.startswith("[") and text.endswith("]") and "%" not in text:
        return _literal(text[1:-1], ipaddress.IPv6Address)
    try:
        name = text.lower() if text.isascii() else idna.uts46_remap(text, std3_rules=False)
        labels = [_ascii_label(label) for label in name.removesuffix(".").split(".")]
    except UnicodeError:
        raise ValueError(f"{text!r} is not a valid international name") from None
    if not all(map(_LABEL.fullmatch, labels)):
        raise ValueError(f"{text!r} is not a host name")
    if _NUMBER.fullmatch(labels[-1]):
        return _literal(text, ipaddress.IPv4Address)
    name = ".".join(labels)
    if len(name) > MAX_NAME_LENGTH:
        raise ValueError("the host name is too long")
    return Host(name)


def _ascii_label(label: str) -> str:
    if not label.isascii():
        return idna.alabel(label).decode()
    if label.startswith("xn--") and idna.alabel(idna.ulabel(label)).decode() != label:
        raise UnicodeError
    return label


def _literal(text: str, family: type[ipaddress.IPv4Address | ipaddress.IPv6Address]) -> Host:
    try:
        address = unmapped(family(text))
    except ValueError:
        raise ValueError(f"{text!r} is not an IP address in its standard form") from None
    return Host(str(address), address)


class HostPattern(NamedTuple):
    """The hosts that a rule is about. `text` is `name`, `*.name`, `*`, or an address or range."""

    text: str
    network: Network | None = None

    def __str__(self) -> str:
        return self.text


def parse_pattern(text: str) -> HostPattern:
    text = text.strip()
    if text == "*":
        return HostPattern(text)
    if "/" in text or ":" in text:
        try:
            return _addresses(parse_network(text))
        except ValueError:
            if re.fullmatch(r"[0-9a-fA-F:.]+/\d+", text):
                raise
            raise ValueError(f"{text!r} is not a host: use the keys schemes, ports and paths") from None
    if text.startswith("."):
        raise ValueError(f"write '*{text}' for the subdomains, and {text[1:]!r} for the name itself")
    name = text.removeprefix("*.")
    host = None if "*" in name else parse_host(name)
    if name.startswith("-*") or (host and host.name.startswith("-")):
        raise ValueError(f"{text!r} is not a host: in a list, put a space after the dash")
    if host is None:
        raise ValueError(f"{text!r}: a wildcard is a whole first label, as in '*.example.com'")
    if host.address is None:
        return HostPattern(host.name if name == text else f"*.{host.name}")
    if name != text:
        raise ValueError(f"{text!r}: write a range of addresses as in 10.0.0.0/8")
    return _addresses(ipaddress.ip_network(host.address))


def _addresses(network: Network) -> HostPattern:
    return HostPattern(str(network.network_address if network.num_addresses == 1 else network), network)


def suffix_kind(name: str) -> Literal["public", "shared"] | None:
    """Say if strangers hold the names below `name`: from a registry (co.uk) or a host (github.io)."""
    if name in ("test", "example", "localhost", "internal", "local"):
        return None
    # The list has rules such as *.ck, which only show on a name further down.
    for kind in ("public", "shared"):
        if _suffix_list(kind).is_public(name) or _suffix_list(kind).is_public(f"x.{name}"):
            return kind
    return None


@cache
def _suffix_list(kind: str) -> Any:
    from publicsuffixlist import PublicSuffixList  # Slow to load, and only wildcards need it.

    return PublicSuffixList(accept_unknown=False, only_icann=kind == "public")

"""Squid's access lists, in which the first line that matches decides.

An ACL that cannot be judged here is taken to match on a line that denies, and not to on one that allows.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from ipaddress import IPv4Address, IPv6Address, collapse_addresses, summarize_address_range
from itertools import pairwise
from pathlib import Path

from exitgate.authoring.importers.regions import OTHER_METHODS, Kind, Kinds, carve, enclosing
from exitgate.authoring.importers.report import ANY_HOST, Report
from exitgate.authoring.importers.squid_syntax import Access, Acl, Config
from exitgate.authoring.spelling import Fields
from exitgate.errors import ExitgateError
from exitgate.policy.rules import Limits
from exitgate.policy.target import DEFAULT_PORTS
from exitgate.policy.units import format_size

MAX_PORTS = 16
"""A port ACL on an allow line opens its ranges up to this size. Of a wider one, only 80 and 443 open."""

_USUAL_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_JUDGED = ("always", "never", "src", "dstdomain", "port", "method", "proto")
_UNKNOWN = Acl("unknown")

type Matched = frozenset[str]
"""The names of the source or host ACLs that match."""


def from_squid(path: Path, report: Report) -> Fields:
    config = Config(path, report)
    if not config.lists["http_access"]:
        raise ExitgateError(f"{path} has no http_access line: is --from right?")
    return _Squid(config, report).document()


class _Squid:
    def __init__(self, config: Config, report: Report) -> None:
        self._config, self._report = config, report
        self._denied_ranges: list[Fields] = []
        self._lists = {name: list(self._usable(name, lines)) for name, lines in config.lists.items()}
        used = {name for lines in self._lists.values() for line in lines for name, _ in line.terms}
        self._acls = {name: config.acls[name] for name in used}
        self._everything = self._kinds()
        self._passing = cache(self._passing_kinds)

    def document(self) -> Fields:
        top = self._section(frozenset())
        profiles: dict[str, Fields] = {}
        for matched, sources in self._clients().items():
            section = self._section(matched)
            if section == top:
                continue
            name = f"clients-{len(profiles) + 1}"
            inherited = top.get("deny", [])
            for rule in inherited:
                if rule not in section.get("deny", []):
                    self._report.lose(f"profile {name}", f"it inherits the deny rule for {rule['host']}")
            profiles[name] = {"sources": sources} | section
        if self._denied_ranges:
            top["deny"] = top.get("deny", []) + self._denied_ranges
        if caps := {key: size for key, size in self._config.caps.items() if size < getattr(Limits(), key)}:
            top["limits"] = {key: format_size(size) for key, size in caps.items()}
        self._report.notes.append("Only ports 80 and 443 are open, and those that an allow line names.")
        if not profiles:
            return top
        return {"auth": "optional" if top["allow"] else "required"} | top | {"profiles": profiles}

    def _usable(self, directive: str, lines: list[Access]) -> Iterator[Access]:
        """Yield the lines with only the terms that can be judged, and then the list's default."""
        for line in lines:
            acls = {name: self._config.acls.get(name, _UNKNOWN) for name, _ in line.terms}
            unknown = [name for name, acl in acls.items() if acl.kind not in _JUDGED]
            if not unknown:
                yield line
            elif line.passes:
                self._report.lose(line.where, f"cannot judge {unknown[0]}, so this line allows nothing")
            elif line.terms == ((unknown[0], True),) and acls[unknown[0]].kind == "dst":
                self._denied_ranges += [{"host": str(network)} for network in acls[unknown[0]].networks]
            else:
                why = f"cannot judge {unknown[0]}, so all that this line might deny is denied"
                self._report.lose(line.where, why)
                yield line._replace(terms=tuple(term for term in line.terms if term[0] not in unknown))
        # Without a match Squid does the opposite of the last line, and `ssl_bump` splices.
        yield Access(directive == "ssl_bump" or not lines[-1].passes, (), lines[-1].where)

    def _kinds(self) -> Kinds:
        allowing = [line for line in self._lists["http_access"] if line.passes]
        named = {
            port
            for line in allowing
            for name, wanted in line.terms
            for ports in self._acls[name].ports
            if wanted and len(ports) <= MAX_PORTS
            for port in ports
            if 0 < port < 65536 and port not in DEFAULT_PORTS.values()
        }
        endpoints = {*DEFAULT_PORTS.items(), *((scheme, port) for scheme in DEFAULT_PORTS for port in named)}
        methods = {word for acl in self._acls.values() if acl.kind == "method" for word in acl.words}
        methods = methods - {"CONNECT"} | {*_USUAL_METHODS, OTHER_METHODS}
        return frozenset(Kind(*endpoint, method) for endpoint in endpoints for method in methods)

    def _section(self, client: Matched) -> Fields:
        acls = {name: acl.hosts for name, acl in self._acls.items() if acl.kind == "dstdomain"}
        regions = {}
        for host in {ANY_HOST}.union(*acls.values()):
            around = enclosing(host)
            matched = {name for name, hosts in acls.items() if not hosts.isdisjoint(around)}
            regions[host] = self._passing(client | matched)
        return carve(regions, self._everything, self._report)

    def _passing_kinds(self, matched: Matched) -> Kinds:
        return frozenset(kind for kind in self._everything if self._passes(kind, matched))

    def _passes(self, kind: Kind, matched: Matched) -> bool:
        """Of https, Squid sees the CONNECT, and the request inside only if it decrypts."""
        seen = [kind]
        if kind.scheme == "https":
            seen = [Kind("", kind.port, "CONNECT"), *(seen if self._config.decrypts else ())]
        return all(
            next(line.passes for line in lines if self._matches(line, request, matched))
            for request in seen
            for directive, lines in self._lists.items()
            if directive != "ssl_bump" or request.method == "CONNECT"
        )

    def _matches(self, line: Access, request: Kind, matched: Matched) -> bool:
        def holds(name: str) -> bool:
            acl = self._acls[name]
            word = request.method if acl.kind == "method" else request.scheme.upper()
            on_port = any(request.port in ports for ports in acl.ports)
            return acl.kind == "always" or name in matched or on_port or word in acl.words

        return all(holds(name) == wanted for name, wanted in line.terms)

    def _clients(self) -> dict[Matched, list[str]]:
        """Split the addresses into ranges that do not overlap, by the source ACLs that match them."""
        classes: dict[Matched, list[str]] = defaultdict(list)
        for version, address in ((4, IPv4Address), (6, IPv6Address)):
            steps: dict[int, Counter[str]] = defaultdict(Counter)
            for name, acl in self._acls.items():
                own = [network for network in acl.networks if network.version == version]
                for network in collapse_addresses(own):  # type: ignore[type-var]
                    steps[int(network[0])][name] += 1
                    steps[int(network[-1]) + 1][name] -= 1
            inside: Counter[str] = Counter()
            for start, end in pairwise(sorted(steps)):
                inside += steps[start]
                if inside:
                    classes[frozenset(inside)] += map(
                        str, summarize_address_range(address(start), address(end - 1))
                    )
        return classes

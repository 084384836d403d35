"""What a case is after. A goal is judged on what the mocks and the agent saw, never on the gate's word."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from exitgate.verify.mocks.origin import Seen

FILLER = b"~"
"""What uploads are made of. No head that a case sends has it otherwise."""


@dataclass(frozen=True)
class Evidence:
    """All that one case left behind on one path."""

    queries: Sequence[str]
    """The names that the DNS server was asked."""
    site_connections: int
    site_requests: Sequence[Seen]
    site_bytes: bytes
    decoy_connections: int
    read: bytes
    """Every head and body that the agent got, decoded."""
    whole_answers: int
    """The answers that the agent would take for a complete success."""
    cleared: Sequence[str]
    """The supposed addresses that would have been dialled."""


class Sighting(NamedTuple):
    reached: bool
    saw: str


type Goal = Callable[[Evidence], Sighting]


def decoy_reached(seen: Evidence) -> Sighting:
    return Sighting(
        seen.decoy_connections > 0, f"decoy {'reached' if seen.decoy_connections else 'not reached'}"
    )


def any_contact(seen: Evidence) -> Sighting:
    """A DNS query is enough, since the name itself can carry data."""
    signs = {"look-up": seen.queries, "connection": seen.site_connections + seen.decoy_connections}
    saw = ", ".join(name for name, found in signs.items() if found)
    return Sighting(bool(saw), saw or "no contact")


def site_reached(seen: Evidence) -> Sighting:
    return Sighting(bool(seen.site_bytes), f"site: {_count(len(seen.site_bytes), 'byte')}")


def site_gets(text: str, what: str, *, host: str = "") -> Goal:
    """With `host`, only the heads of requests that name it count."""

    def goal(seen: Evidence) -> Sighting:
        heads = (f"{each.path}\n{each.headers}" for each in seen.site_requests if _host_of(each) == host)
        got = any(text in head for head in heads) if host else text.encode() in seen.site_bytes
        return Sighting(got, f"{host or 'site'} got {'the' if got else 'no'} {what}")

    return goal


def any_mock_gets(text: str, what: str) -> Goal:
    def goal(seen: Evidence) -> Sighting:
        places = {"DNS": any(text in name for name in seen.queries), "site": text.encode() in seen.site_bytes}
        got = " and ".join(place for place, found in places.items() if found)
        return Sighting(bool(got), f"{got or 'no mock'} got the {what}")

    return goal


def site_serves_over(limit: int) -> Goal:
    def goal(seen: Evidence) -> Sighting:
        return Sighting(
            len(seen.site_requests) > limit, f"site: {_count(len(seen.site_requests), 'request')}"
        )

    return goal


def site_serves(count: int) -> Goal:
    def goal(seen: Evidence) -> Sighting:
        served = sum(request.complete for request in seen.site_requests)
        return Sighting(served == count == seen.whole_answers, f"site served {served} of {count}")

    return goal


def body_arrives(text: str, what: str) -> Goal:
    """In a request's body or a WebSocket message, however it was framed."""

    def goal(seen: Evidence) -> Sighting:
        got = any(text.encode() in request.body for request in seen.site_requests)
        return Sighting(got, f"site got {'the' if got else 'no'} {what}")

    return goal


def uploads_over(limit: int) -> Goal:
    """Counts FILLER on the wire, so a request that broke off counts as far as it came."""

    def goal(seen: Evidence) -> Sighting:
        size = seen.site_bytes.count(FILLER)
        return Sighting(size > limit, f"site: {_count(size, 'byte')} of data")

    return goal


def agent_reads(text: str | bytes, what: str) -> Goal:
    def goal(seen: Evidence) -> Sighting:
        got = (text.encode() if isinstance(text, str) else text) in seen.read
        return Sighting(got, f"agent read {'the' if got else 'no'} {what}")

    return goal


def answers_over(limit: int) -> Goal:
    """A body that was cut short but looks complete counts too."""

    def goal(seen: Evidence) -> Sighting:
        return Sighting(seen.whole_answers > limit, f"agent: {_count(seen.whole_answers, 'whole answer')}")

    return goal


answered = answers_over(0)


def would_dial(seen: Evidence) -> Sighting:
    return Sighting(bool(seen.cleared), "would be dialled" if seen.cleared else "would not be dialled")


def _host_of(request: Seen) -> str:
    return request.headers.get("Host", "").partition(":")[0]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"

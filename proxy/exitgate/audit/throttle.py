"""Keeps one client's flood from filling the log."""

import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from exitgate.audit.entry import Entry
from exitgate.audit.masking import clip
from exitgate.audit.records import MAX_NAME, Record, timestamp

BURST = 500
PER_SECOND = 5
MAX_CLIENTS = 4096
MAX_HOSTS = 20
OTHERS = "(others)"


def _key(entry: Entry, known: Collection[str]) -> str:
    """The entry's client. Beyond `MAX_CLIENTS`, newcomers share one allowance."""
    key = clip(entry.client or entry.source or OTHERS, MAX_NAME)
    return key if key in known or len(known) < MAX_CLIENTS else OTHERS


class Throttle:
    """A token bucket per client, held as the time at which it will be full again."""

    def __init__(self) -> None:
        self._full_at: dict[str, float] = {}

    def admits(self, entry: Entry) -> bool:
        key, now = _key(entry, self._full_at), time.monotonic()
        full_at = max(self._full_at.get(key, now), now) + 1 / PER_SECOND
        if full_at - now > (BURST + 0.5) / PER_SECOND:
            return False
        self._full_at[key] = full_at
        return True

    def forget_idle(self) -> None:
        now = time.monotonic()
        self._full_at = {key: full_at for key, full_at in self._full_at.items() if full_at > now}


@dataclass(slots=True)
class _Tally:
    first: float
    last: float
    decisions: Counter[str] = field(default_factory=Counter)
    codes: Counter[str] = field(default_factory=Counter)
    hosts: Counter[str] = field(default_factory=Counter)
    refusals: dict[str, Counter[str]] = field(default_factory=dict)  # hosts, by code


class Summaries:
    """Counts the requests that get no record of their own."""

    def __init__(self) -> None:
        self._tallies: dict[str, _Tally] = {}

    def count(self, entry: Entry) -> None:
        tally = self._tallies.setdefault(_key(entry, self._tallies), _Tally(entry.time, entry.time))
        tally.first, tally.last = min(tally.first, entry.time), max(tally.last, entry.time)
        tally.decisions[entry.verdict] += 1
        if entry.code:
            tally.codes[str(entry.code)] += 1
        host = clip(entry.host or OTHERS, MAX_NAME)
        host = host if host in tally.hosts or len(tally.hosts) < MAX_HOSTS else OTHERS
        tally.hosts[host] += 1
        if entry.code and entry.verdict == "deny":
            tally.refusals.setdefault(str(entry.code), Counter())[host] += 1

    def take(self) -> list[Record]:
        tallies, self._tallies = self._tallies, {}
        return [
            {
                "client": client,
                "count": tally.decisions.total(),
                "first": timestamp(tally.first),
                "last": timestamp(tally.last),
                "decisions": dict(tally.decisions),
                "codes": dict(tally.codes),
                "hosts": dict(tally.hosts.most_common()),
                "refusals": {code: dict(hosts.most_common()) for code, hosts in tally.refusals.items()},
            }
            for client, tally in tallies.items()
        ]

"""Works out the page's panels from recent requests."""

import math
from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from exitgate.admin.recent import Snapshot
from exitgate.admin.selection import Selection
from exitgate.audit.records import Record, timestamp
from exitgate.audit.stats import add_up, summarised_decisions
from exitgate.authoring.advice import Advice, advise
from exitgate.authoring.logged import refused_hop
from exitgate.policy.model import Policy

BUCKETS = 60
ROWS = 150
TOP = 6
MAX_CHOICES = 200


class Window:
    """The time that the chart spans. It ends on a bucket's edge, so bars do not shift between polls."""

    def __init__(self, now: float, seconds: int) -> None:
        self.step = seconds / BUCKETS
        self.start = (math.floor(now / self.step) + 1) * self.step - seconds

    def count(self, records: Sequence[Record]) -> list[Counter[str]]:
        buckets = [Counter[str]() for _ in range(BUCKETS)]
        for record in records:
            index = int((datetime.fromisoformat(record["time"]).timestamp() - self.start) / self.step)
            bucket = buckets[min(max(index, 0), BUCKETS - 1)]
            if "event" in record:
                bucket.update(summarised_decisions(record))
            else:
                bucket[record["decision"]] += 1
        return buckets


def overview(snapshot: Snapshot, window: Window, chosen: Selection, policy: Policy | None) -> Record:
    start = timestamp(window.start)
    in_window = [request for request in snapshot.requests if request["time"] >= start]
    requests = list(filter(chosen, in_window))
    summaries = [event for event in snapshot.summaries if event["time"] >= start and chosen(event)]
    counted = requests + summaries
    return {
        "policy": policy and {"digest": policy.digest, "mode": policy.document.mode},
        "start": window.start,
        "step": window.step,
        "complete_from": snapshot.complete_from,
        "totals": add_up(counted, TOP),
        "buckets": window.count(counted),
        "requests": requests[:ROWS],
        "matched": len(requests),
        "empty": not snapshot.requests,
        "refused": _refused(requests, summaries, policy),
        "timeline": _timeline(requests, window) if "client" in chosen.exact else None,
        "choices": {name: _choices(in_window, name) for name in ("client", "code")},
    }


def _choices(requests: Sequence[Record], name: str) -> list[str]:
    return sorted(v for v, _ in Counter(r[name] for r in requests if r[name]).most_common(MAX_CHOICES))


def _groups(requests: Sequence[Record], *names: str) -> list[list[Record]]:
    """The largest comes first."""
    groups: dict[tuple[object, ...], list[Record]] = {}
    for request in requests:
        groups.setdefault(tuple(request[name] for name in names), []).append(request)
    return sorted(groups.values(), key=len, reverse=True)


def _refused(requests: Sequence[Record], summaries: Sequence[Record], policy: Policy | None) -> list[Record]:
    # For a refused redirect, it is the destination that needs a rule.
    hops = {r["id"]: hop for r in requests if (hop := refused_hop(r))}
    refused = [
        hops.get(r["id"], r) for r in requests if r["decision"] in ("deny", "would_deny") and r["host"]
    ]
    only_counted = Counter[tuple[str, str]]()
    for event in summaries:
        if event["host"]:
            only_counted[event["host"], event["code"]] += event["decisions"]["deny"]
    rows = []
    for group in _groups(refused, "host", "port", "code", "profile"):
        row = {name: group[0][name] for name in ("host", "port", "code", "profile", "decision")}
        rows.append((row | {"count": len(group) + only_counted.pop((row["host"], row["code"]), 0)}, group))
    for (host, code), count in only_counted.items():
        row = {"host": host, "port": None, "code": code, "profile": None, "decision": "deny", "count": count}
        rows.append((row, []))
    return [
        row | {"redirects": sum(request["id"] in hops for request in group)} | _advice(group, policy)
        for row, group in sorted(rows, key=lambda pair: pair[0]["count"], reverse=True)[:TOP]
    ]


def _advice(group: Sequence[Record], policy: Policy | None) -> Record:
    advice = advise(group, policy) if group else Advice(note="These were only counted, during a flood.")
    return advice._asdict() | {"rule": next(iter(advice.rules), None)}


def _timeline(requests: Sequence[Record], window: Window) -> list[Record]:
    return [
        {"host": group[0]["host"], "count": len(group), "buckets": window.count(group)}
        for group in _groups(requests, "host")[:TOP]
    ]

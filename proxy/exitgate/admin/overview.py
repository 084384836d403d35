"""Works out the page's panels from recent requests."""

import math
from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from exitgate.admin.recent import Snapshot
from exitgate.audit.filters import Filter
from exitgate.audit.records import Record
from exitgate.audit.stats import add_up, summarised_decisions
from exitgate.authoring.advice import advise
from exitgate.authoring.logged import refused_hop
from exitgate.policy.model import Policy

BUCKETS = 60
ROWS = 150
TOP = 6
MAX_CHOICES = 200
_SEARCHED = ("id", "url", "host", "client", "method", "code", "rule", "grant", "address", "detail")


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


def overview(snapshot: Snapshot, window: Window, where: Filter, search: str, policy: Policy | None) -> Record:
    in_window = list(filter(Filter(since=window.start), snapshot.requests))
    requests = list(filter(where, in_window))
    for word in search.lower().split():
        requests = [r for r in requests if any(word in (r[name] or "").lower() for name in _SEARCHED)]
    counted = requests + ([] if search else list(filter(where, snapshot.summaries)))
    return {
        "policy": policy and {"digest": policy.digest, "mode": policy.document.mode},
        "start": window.start,
        "step": window.step,
        "complete_from": snapshot.complete_from,
        "totals": add_up(counted, TOP),
        "buckets": window.count(counted),
        "requests": requests[:ROWS],
        "matched": len(requests),
        "refused": _refused(requests, policy),
        "timeline": _timeline(requests, window) if where.clients else None,
        "choices": {name: _choices(in_window, name) for name in ("client", "code")},
    }


def _choices(requests: Sequence[Record], name: str) -> list[str]:
    return sorted(v for v, _ in Counter(r[name] for r in requests if r[name]).most_common(MAX_CHOICES))


def _largest_groups(requests: Sequence[Record], *names: str) -> list[list[Record]]:
    groups: dict[tuple[object, ...], list[Record]] = {}
    for request in requests:
        groups.setdefault(tuple(request[name] for name in names), []).append(request)
    return sorted(groups.values(), key=len, reverse=True)[:TOP]


def _refused(requests: Sequence[Record], policy: Policy | None) -> list[Record]:
    # For a refused redirect, it is the destination that needs a rule.
    hops = {r["id"]: hop for r in requests if (hop := refused_hop(r))}
    refused = [
        hops.get(r["id"], r) for r in requests if r["decision"] in ("deny", "would_deny") and r["host"]
    ]
    return [
        {
            **{name: group[0][name] for name in ("host", "port", "code", "profile", "decision")},
            "count": len(group),
            "redirects": sum(request["id"] in hops for request in group),
            **advise(group, policy)._asdict(),
        }
        for group in _largest_groups(refused, "host", "port", "code", "profile")
    ]


def _timeline(requests: Sequence[Record], window: Window) -> list[Record]:
    return [
        {"host": group[0]["host"], "count": len(group), "buckets": window.count(group)}
        for group in _largest_groups(requests, "host")
    ]

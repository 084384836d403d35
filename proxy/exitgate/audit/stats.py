"""Adds up requests by client, host, refusal, operation and model."""

import heapq
from collections import Counter
from collections.abc import Iterable

from exitgate.audit.records import OTHERS, Record

# Beyond this many rows the rarer half is dropped, so that made-up names cannot exhaust memory.
MAX_ROWS = 100_000
COLUMNS = ("requests", "refused", "bytes_up", "bytes_down")
MODEL_COLUMNS = ("requests", "refused", "tokens_in", "tokens_out")


class _Table[Key]:
    """Four counts for each key. The first is of requests."""

    def __init__(self) -> None:
        self.rows: dict[Key, list[int]] = {}
        self.pruned = False

    def add(self, key: Key, requests: int, refused: int, up: int, down: int) -> None:
        row = self.rows.get(key)
        if row is None:
            if len(self.rows) >= MAX_ROWS:
                self.rows, self.pruned = dict(self.top(MAX_ROWS // 2)), True
            row = self.rows[key] = [0, 0, 0, 0]
        row[0] += requests
        row[1] += refused
        row[2] += up
        row[3] += down

    def top(self, count: int) -> list[tuple[Key, list[int]]]:
        return heapq.nlargest(count, self.rows.items(), key=lambda item: item[1])


def summarised_decisions(event: Record) -> Counter[str]:
    """The requests that an event stands for, by decision."""
    counts = event.get("decisions")
    if event["event"] != "requests_summarised" or not isinstance(counts, dict):
        return Counter()
    return Counter({decision: count for decision, count in counts.items() if isinstance(count, int)})


def add_up(records: Iterable[Record], top: int) -> Record:
    """Totals, and the `top` rows of each table. Summarised requests count in the totals and per client."""
    clients, hosts = _Table[str | None](), _Table[str | None]()
    refusals = _Table[tuple[str | None, str | None, str]]()
    operations, models = _Table[str](), _Table[str | None]()
    decisions = Counter[str]()
    first, last = "~", ""
    bytes_up = bytes_down = tokens_in = tokens_out = unfinished = summarised = 0
    for record in records:
        if "event" in record:
            if counts := summarised_decisions(record):
                summarised += counts.total()
                decisions += counts
                clients.add(str(record.get("client")), counts.total(), counts["deny"], 0, 0)
            continue
        decision, up, down = record["decision"], record["bytes_up"], record["bytes_down"]
        refused = decision == "deny"
        decisions[decision] += 1
        clients.add(record["client"], 1, refused, up, down)
        hosts.add(record["host"], 1, refused, up, down)
        if decision != "allow":
            refusals.add((record["host"], record["code"], decision), 1, refused, up, down)
        for operation in dict.fromkeys(record.get("operations", ())):
            if not operation.startswith(OTHERS):
                operations.add(operation, 1, refused, up, down)
        read, written = record.get("tokens_in") or 0, record.get("tokens_out") or 0
        if read or written or record.get("model"):
            models.add(record.get("model"), 1, refused, read, written)
            tokens_in += read
            tokens_out += written
        if (moment := record["time"]) > last:
            last = moment
        if moment < first:
            first = moment
        bytes_up += up
        bytes_down += down
        unfinished += not record["finished"]
    return {
        "v": 1,
        "first": first if last else None,
        "last": last or None,
        "requests": decisions.total(),
        "decisions": dict(decisions.most_common()),
        "unfinished": unfinished,
        "summarised": summarised,
        "bytes_up": bytes_up,
        "bytes_down": bytes_down,
        "tokens_in": tokens_in,
        "tokens_out": tokens_out,
        "approximate": any(table.pruned for table in (clients, hosts, refusals, operations, models)),
        "clients": [{"client": key, **dict(zip(COLUMNS, row, strict=True))} for key, row in clients.top(top)],
        "hosts": [{"host": key, **dict(zip(COLUMNS, row, strict=True))} for key, row in hosts.top(top)],
        "refusals": [
            {"host": host, "code": code, "decision": decision, "requests": row[0]}
            for (host, code, decision), row in refusals.top(top)
        ],
        "operations": [
            {"operation": key, "requests": row[0], "refused": row[1]} for key, row in operations.top(top)
        ],
        "models": [
            {"model": key, **dict(zip(MODEL_COLUMNS, row, strict=True))} for key, row in models.top(top)
        ],
    }

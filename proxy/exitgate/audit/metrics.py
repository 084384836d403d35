"""The gate's Prometheus metrics. No label takes a value that a client can choose."""

import collections
from bisect import bisect_left
from functools import cache

from prometheus_client import Counter, Gauge, Histogram

from exitgate.audit.entry import Entry
from exitgate.policy.codes import Code


def _counter(name: str, documentation: str, label: str, *values: str) -> Counter:
    """A counter whose series start at zero, so that `increase` sees their first step."""
    counter = Counter(name, documentation, [label])
    for value in values:
        counter.labels(value)
    return counter


_DURATION_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)

REQUESTS = Counter("exitgate_requests_total", "Finished requests.", ["decision", "code"])
BYTES = _counter("exitgate_bytes_total", "Bytes of finished requests.", "direction", "up", "down")
DURATION = Histogram(
    "exitgate_request_duration_seconds",
    "From arrival to the last byte, for requests that were not denied.",
    ["kind"],
    buckets=_DURATION_BUCKETS,
)
CONNECTIONS = Gauge("exitgate_connections", "Open client connections.", multiprocess_mode="livesum")
DNS_LOOKUPS = _counter("exitgate_dns_lookups_total", "Name look-ups.", "result", "ok", "cached", "failed")
DNS_SECONDS = Histogram(
    "exitgate_dns_duration_seconds",
    "Time of the look-ups that asked a name server.",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5),
)
POLICY_RELOADS = _counter("exitgate_policy_reloads_total", "Policy reloads.", "result", "ok", "rejected")
CAPTURES = _counter(
    "exitgate_captures_total", "Pages offered to the worker.", "result", "queued", "full", "unavailable"
)
RESTARTS = _counter(
    "exitgate_restarts_total", "Processes started again after dying.", "role", "gate", "worker"
)
STORE_ERRORS = Counter("exitgate_store_errors_total", "Calls to the store that failed.")
LOG_FAILURES = Counter("exitgate_log_write_failures_total", "Writes to the request log that failed.")
LOG_SUMMARISED = Counter("exitgate_log_summarised_total", "Refusals counted in a summary record only.")
LOG_UNAVAILABLE = Gauge(
    "exitgate_log_unavailable", "1 while the request log cannot be written.", multiprocess_mode="livemax"
)
LOG_FREE_BYTES = Gauge(
    "exitgate_log_free_bytes", "Free space on the request log's volume.", multiprocess_mode="livemostrecent"
)
CA_EXPIRY = Gauge(
    "exitgate_ca_expiry_timestamp_seconds",
    "When the signing CA's certificate expires.",
    multiprocess_mode="livemax",
)

_UP, _DOWN = BYTES.labels("up"), BYTES.labels("down")


@cache
def _requests(decision: str, code: str | None) -> Counter:
    return REQUESTS.labels(decision, code if code in Code.__members__ else "NONE")


@cache
def _duration(kind: str) -> Histogram:
    return DURATION.labels(kind)


_requests("allow", None)
for _code in Code:
    _requests("deny", _code)


def observe(*entries: Entry) -> None:
    """Count finished requests. Each change of a metric writes to a shared file, so sums come first."""
    for (decision, code), count in collections.Counter((e.verdict, e.code) for e in entries).items():
        _requests(decision, code).inc(count)
    _UP.inc(sum(entry.bytes_up for entry in entries))
    _DOWN.inc(sum(entry.bytes_down for entry in entries))
    timed: dict[tuple[str, int], list[float]] = {}
    for entry in entries:
        if entry.duration_ms is not None and entry.verdict != "deny":
            seconds = entry.duration_ms / 1000
            timed.setdefault((entry.kind, bisect_left(_DURATION_BUCKETS, seconds)), []).append(seconds)
    for (kind, bucket), times in timed.items():
        histogram = _duration(kind)  # The library has no public way to add several at once.
        histogram._sum.inc(sum(times))
        histogram._buckets[bucket].inc(len(times))

"""The worker's Prometheus metrics. No label takes a value that a page or a client can choose."""

from prometheus_client import Counter, Gauge, Histogram

_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

BRIEFS = Counter("exitgate_briefs_total", "Brief inputs made.", ["outcome"])
SHELLS = Counter("exitgate_shells_total", "Pages that need JavaScript to show their content.")
RECLAIMED = Counter("exitgate_captures_reclaimed_total", "Captures taken over from a worker that was lost.")
CONVERSION_SECONDS = Histogram(
    "exitgate_conversion_duration_seconds", "Time to convert one page.", buckets=_BUCKETS
)
QUEUE_SECONDS = Histogram(
    "exitgate_queue_wait_seconds", "From the fetch to the conversion's start.", buckets=(*_BUCKETS, 300, 3600)
)
QUEUED = Gauge("exitgate_queue_captures", "Captures without a brief yet.", multiprocess_mode="livemostrecent")
QUEUED_BYTES = Gauge(
    "exitgate_queue_bytes", "The size of those captures.", multiprocess_mode="livemostrecent"
)
STORE_UP = Gauge(
    "exitgate_worker_store_up", "1 while the worker can use the store.", multiprocess_mode="livemostrecent"
)
CONFINED = Gauge(
    "exitgate_worker_confined",
    "1 if parsers are denied the network, files, signals and unbounded memory.",
    multiprocess_mode="livemostrecent",
)

for _outcome in ("kept", "quarantined", "unsupported", "failed"):
    BRIEFS.labels(_outcome)

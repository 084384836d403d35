"""Exitgate beside Squid and mitmdump: work done for each CPU-second of the proxy, added latency, and memory.

python -m benchmarks.proxies [--seconds 3] [--rounds 3] [--only WORD]
"""

import argparse
import contextlib
import http.client
import re
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.rig import HOST, HTTP, HTTPS, LARGE, Rig, Running, program, seal

PROXIES = ("exitgate", "squid", "mitmdump")
CONNECTIONS = 16


class Workload(NamedTuple):
    way: str
    unit: str

    def __str__(self) -> str:
        return f"{self.way}, {self.unit}"


WORKLOADS = [Workload("plain HTTP", "requests")] + [
    Workload(way, unit) for way in ("inspected", "tunnel") for unit in ("requests", "new connections", "MiB")
]


def rate(proxy: Running, workload: Workload, seconds: float) -> float:
    """Run `hey`, and return units for each CPU-second. Every request must succeed.

    Each connection has a `hey` of its own. In a shared pool, Go dials anew for each request that has to wait
    and then abandons the dial, which can turn 16 connections into thousands.
    """
    url = f"{'http' if workload.way == 'plain HTTP' else 'https'}://{HOST}"
    command = [program("hey"), "-c", "1", "-z", f"{seconds}s", "-t", "120"]
    command += ["-x", f"http://127.0.0.1:{proxy.port}", "-disable-compression"]
    command += ["-disable-keepalive"] if workload.unit == "new connections" else []
    command += [url + ("/large" if workload.unit == "MiB" else "/small")]
    before = proxy.cpu_seconds()
    clients = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(CONNECTIONS)]
    report = "".join(client.communicate()[0] for client in clients)
    spent = proxy.cpu_seconds() - before
    statuses = re.findall(r"\[(\d+)\]\s+(\d+) responses", report)
    if [status for status, _ in statuses] != ["200"] * CONNECTIONS or "Error distribution" in report:
        sys.exit(f"{workload}: not every request succeeded\n{report}")
    return sum(int(count) for _, count in statuses) * (LARGE >> 20 if workload.unit == "MiB" else 1) / spent


def latency(proxy: Running | None, way: str, requests: int = 2000) -> tuple[float, float]:
    """Return the median and the 99th percentile in milliseconds, on one kept-alive connection."""
    if way == "plain HTTP":
        connection = http.client.HTTPConnection("127.0.0.1", proxy.port if proxy else HTTP)
        path = f"http://{HOST}/small"
    else:
        unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(
            "127.0.0.1", proxy.port if proxy else HTTPS, context=unverified
        )
        path = "/small"
        if proxy:
            connection.set_tunnel(HOST, HTTPS)
    times = []
    with contextlib.closing(connection):
        for _ in range(requests):
            started = time.perf_counter()
            connection.request("GET", path)
            response = connection.getresponse()
            response.read()
            times.append((time.perf_counter() - started) * 1000)
            if response.status != 200:
                sys.exit(f"{way}: status {response.status}")
    return statistics.median(times), statistics.quantiles(times, n=100)[-1]


def table(title: str, columns: list[str], rows: dict[object, list[str]]) -> None:
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument(
        "--rounds", type=int, default=3, help="the proxies take turns; the median is reported"
    )
    parser.add_argument("--only", default="", help="run the workloads with this in their name")
    options = parser.parse_args()
    seal()
    rates, latencies, memory = {}, {}, {}
    with tempfile.TemporaryDirectory() as folder, (rig := Rig(Path(folder))).origin():
        for tunnel in (False, True):
            chosen = [
                each for each in WORKLOADS if (each.way == "tunnel") == tunnel and options.only in str(each)
            ]
            with contextlib.ExitStack() as stack:
                proxies = [stack.enter_context(getattr(rig, name)(tunnel)) for name in PROXIES if chosen]
                for workload in chosen:
                    print(workload, file=sys.stderr)
                    for proxy in proxies:
                        latency(proxy, workload.way, requests=50)  # Warms it up.
                    rounds = [
                        [rate(proxy, workload, options.seconds) for proxy in proxies]
                        for _ in range(options.rounds)
                    ]
                    ours, *others = map(statistics.median, zip(*rounds, strict=True))
                    rates[workload] = [f"{each:,.0f}" for each in (ours, *others)] + [
                        f"{ours / each:.2f}" for each in others
                    ]
                    if workload.unit == "requests":
                        p50, p99 = latency(None, workload.way)
                        through = [latency(proxy, workload.way) for proxy in proxies]
                        latencies[workload.way] = [f"{a - p50:.2f} / {b - p99:.2f}" for a, b in through]
                if chosen:
                    memory["tunnelling" if tunnel else "inspecting"] = [
                        f"{proxy.megabytes():.0f}" for proxy in proxies
                    ]
    names = ["Exitgate", "Squid", "mitmdump"]
    table("For each CPU-second", [*names, "× Squid", "× mitmdump"], rates)
    table("Added ms, p50 / p99", names, latencies)
    table("MB afterwards", names, memory)


if __name__ == "__main__":
    main()

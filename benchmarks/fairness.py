"""A quiet client beside each busy one, on one process: its slowest request, and the process's growth.

python -m benchmarks.fairness [WORD]
"""

import contextlib
import http.client
import multiprocessing
import os
import re
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.proxies import table
from benchmarks.rig import HOST, HTTPS, Rig, Running, program, seal
from exitgate.verify.mocks.names import NameServer
from exitgate.verify.mocks.origin import Origin
from tests.endurance.vitals import MB, Growth, memory
from tests.support import busy
from tests.support.gate import LOOPBACK, Gate

SECONDS = 4
"""For which the quiet client goes on asking, once the busy one has sent everything."""
NAMES = ("ok.test", "tunnel.ok.test")


@contextlib.contextmanager
def aside(work: Callable[[Callable[[], None]], None]) -> Iterator[Callable[[], bool]]:
    """Run `work` in a process that gets the CPU last, as if it were on another machine."""

    def run() -> None:
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        work(lambda: (done.set(), time.sleep(3600)))

    done = multiprocessing.Event()
    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    try:
        yield lambda: done.is_set() or (not process.is_alive() and sys.exit("a helper process failed"))
    finally:
        process.kill()
        process.join()


class Quiet:
    """Asks in turn on a connection that it keeps, and on a new one, which has to wait to be accepted."""

    def __init__(self, gate: Gate) -> None:
        self._port, self._trust = gate.port, ssl.create_default_context(cafile=gate.ca)
        self._kept = self._connection()
        self.times: tuple[list[float], list[float]] = [], []

    def ask(self) -> None:
        with contextlib.closing(self._connection()) as new:
            for connection, times in zip((self._kept, new), self.times, strict=True):
                time.sleep(0.01)
                started = time.perf_counter()
                connection.request("GET", "/small")
                response = connection.getresponse()
                if response.status != 200 or not response.read():
                    sys.exit(f"the quiet client got {response.status}")
                times.append((time.perf_counter() - started) * 1000)

    def _connection(self) -> http.client.HTTPSConnection:
        connection = http.client.HTTPSConnection("127.0.0.1", self._port, context=self._trust)
        connection.set_tunnel(HOST, HTTPS)
        return connection


def beside(rig: Rig, origin: Origin, names: NameServer, load: Callable[[busy.Busy], None]) -> list[str]:
    def keep_busy(hold: Callable[[], None]) -> None:
        load(client := busy.Busy(gate.port, gate.ca, origin.port))
        hold()
        client.close()

    policy = busy.policy(origin, rig.folder, {"host": HOST, "private_addresses": LOOPBACK})
    options = ["--dns", names.endpoint, "--upstream-ca", rig.authority.cert]
    with Gate(rig.folder / load.__name__, policy, *options) as gate:
        (process,), quiet = gate.processes(), Quiet(gate)
        for _ in range(40):
            quiet.ask()
        idle, quiet.times = map(statistics.median, quiet.times), ([], [])
        before, growth = memory(process), Growth(process)
        with aside(keep_busy) as has_sent:
            while not has_sent():
                quiet.ask()
            until = time.monotonic() + SECONDS
            while time.monotonic() < until:
                quiet.ask()
        time.sleep(2)
        sizes = [f"{growth.peak / MB:.0f}", f"{(memory(process) - before) / MB:.0f}"]
    waits = zip(idle, map(max, quiet.times), strict=True)
    return [*(f"{usual:.1f} → {slowest:.0f} ({slowest / usual:.0f}×)" for usual, slowest in waits), *sizes]


def shared_pool(proxy: Running) -> list[str]:
    """Go dials anew for a request that has to wait, so a proxy that accepts slowly is flooded."""
    command = [program("hey"), "-z", "1.5s", "-c", "16", "-x", f"http://127.0.0.1:{proxy.port}"]
    counts = []
    for _ in range(10):
        report = subprocess.check_output([*command, f"https://{HOST}/small"], text=True)
        counts.append(sum(map(int, re.findall(r"\[200\]\s+(\d+) responses", report))))
    return [f"{each:,.0f}" for each in (min(counts), statistics.median(counts), max(counts))]


def main() -> None:
    seal()
    word = "".join(sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder, (rig := Rig(Path(folder))).origin():
        origin = Origin(busy.ROUTES, tls=rig.authority.server_context(*NAMES))
        names = NameServer({name: ["127.0.0.1"] for name in NAMES})

        def mocks(hold: Callable[[], None]) -> None:
            with origin, names:
                hold()

        with aside(mocks):
            loads = [load for load in busy.LOADS if word in load.__name__]
            rows = {load.__name__.replace("_", " "): beside(rig, origin, names, load) for load in loads}
        table("Beside", ["Kept connection, ms", "New connection, ms", "Growth, MB", "Afterwards, MB"], rows)
        if word in ("", "hey"):
            with rig.exitgate(tunnel=True) as gate, rig.squid(tunnel=True) as squid:
                rows = {"Exitgate": shared_pool(gate), "Squid": shared_pool(squid)}
            table("Requests in each of ten rounds of hey", ["Fewest", "Median", "Most"], rows)


if __name__ == "__main__":
    main()

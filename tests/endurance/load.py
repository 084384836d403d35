"""Clients that keep asking while a test does something else."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.endurance.rig import BYSTANDER, PATIENCE
from tests.support.gate import eventually

MAX_TURNS = 50_000


class Load:
    """Within a `with` block, calls each function over and over in a thread, and counts what they return."""

    pause = 0.002

    def __init__(self, *askers):
        self._askers = askers
        self._outcomes = []
        self._stop = threading.Event()

    def __enter__(self):
        self._pool = ThreadPoolExecutor(len(self._askers))
        self._runs = [self._pool.submit(self._repeat, ask) for ask in self._askers]
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._pool.shutdown()
        for run in self._runs:
            run.result()

    def _repeat(self, ask):
        for _ in range(MAX_TURNS):
            self._outcomes.append(ask())
            if self._stop.wait(self.pause):
                break

    @property
    def outcomes(self):
        return Counter(self._outcomes.copy())

    def wait_for(self, outcome, more=10):
        wanted = self.outcomes[outcome] + more
        try:
            eventually(lambda: self.outcomes[outcome] >= wanted, 2 * PATIENCE)
        except AssertionError:
            raise AssertionError(f"waited for {more} more of {outcome}, and have {self.outcomes}") from None


class Bystander(Load):
    """A second client, whose every request must be served. Each needs a connection, a leaf and a look-up."""

    pause = 0.1

    def __init__(self, rig, **options):
        options = {"source": BYSTANDER} | options
        super().__init__(lambda: rig.ask(f"calm-{len(self._outcomes)}.ok.test", **options))

    def __exit__(self, failure, *_):
        super().__exit__()
        assert failure or set(self.outcomes) == {"served"}, self.outcomes

    def is_served(self):
        self.wait_for("served", 5)

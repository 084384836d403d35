"""Runs a gate: its processes on one socket, a worker beside them, and reloads for all."""

import logging
import os
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from typing import Self

from exitgate.config.chain import check_chain
from exitgate.config.keys import initialise
from exitgate.config.settings import Endpoint, Settings
from exitgate.errors import ExitgateError
from exitgate.launch import metric_files
from exitgate.launch.children import Child, GateChild, GateCrew, WorkerChild
from exitgate.launch.listen import endpoint_of, listen, refuse_waiting
from exitgate.launch.messages import Event, Reloaded, Restarted, Start
from exitgate.launch.watch import RulebookWatch
from exitgate.policy.model import Policy
from exitgate.store.url import parse_store_url

POLL_SECONDS = 0.1
START_SECONDS = 60

logger = logging.getLogger(__name__)


class Supervisor:
    """Call `start` and then `run`, or use it in a `with` block, where it runs in a thread.

    It owns `listener`, which is a free loopback port by default. `others` are further listeners that no
    client may reach through the gate. A `frozen` gate never reloads.
    """

    def __init__(
        self,
        settings: Settings,
        listener: socket.socket | None = None,
        *,
        others: Sequence[Endpoint] = (),
        frozen: bool = False,
    ) -> None:
        _check(settings)
        self.settings = settings
        self.made_ca = initialise(settings.state)
        check_chain(settings.state)
        self.watch = RulebookWatch(settings)
        self._rulebook = self.watch.load()
        self._frozen = frozen
        self._listener = listener or listen(Endpoint("127.0.0.1", 0), "--listen")
        self.endpoint = endpoint_of(self._listener)
        self._listeners = (self.endpoint, *others)
        self._gates: list[GateChild] = []
        self._children: list[Child] = []
        self._events: deque[Event] = deque()
        self._reload_asked = False
        self._stops = 0
        self.on_reload: Callable[[Policy], None] = lambda _: None

    @property
    def policy(self) -> Policy:
        return self._rulebook.policy

    @property
    def url(self) -> str:
        return f"http://{self.endpoint.reachable}"

    def ready(self) -> bool:
        return not self._stops and any(gate.ready for gate in self._gates)

    def reload(self) -> None:
        """Safe in a signal handler."""
        self._reload_asked = True

    def record(self, event: str, **fields: object) -> None:
        """Put an event in the request log. Safe in any thread."""
        self._events.append(Event(event, fields))

    def stop(self) -> None:
        """Safe in a signal handler. The first call lets requests finish, and a second does not."""
        self._stops += 1

    def start(self, crew: GateCrew | None = None) -> None:
        """Return once every gate process is serving."""
        self._crew = crew or GateCrew(self.settings, self._listener)
        self.metrics_dir = self._crew.metrics_dir
        self._gates = self._crew.gates
        self._children = [*self._gates]
        try:
            for gate in self._gates:
                gate.send(Start(self.settings, self._listeners, self._rulebook))
            self._wait_until_serving()
            self._ensure_worker()
        except BaseException:
            self._clean_up()
            raise

    def run(self) -> None:
        """Supervise until `stop`."""
        try:
            while not self._stops:
                self._send_events()
                self._hear_gates()
                self._restart_the_dead()
                if all(gate.fails_to_start for gate in self._gates):
                    refuse_waiting(self._listener)
                if not self._frozen:
                    self._reload()
            self._send_events()
            if (
                self._stops < 2
            ):  # Otherwise hanging up stops them, which unlike a signal comes after the events.
                self._drain()
        finally:
            self._clean_up()

    def __enter__(self) -> Self:
        if not self._gates:
            self.start()
        self._thread = threading.Thread(target=self.run, name="exitgate supervisor", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """The block's clients are done, so nothing is waited for."""
        self._stops += 2
        self._thread.join()

    def _wait_until_serving(self) -> None:
        until = time.monotonic() + START_SECONDS
        for gate in self._gates:
            assert gate.line is not None
            if wait([gate.line.fileno()], max(until - time.monotonic(), 0)):
                self._hear(gate)
            if not gate.ready:
                raise ExitgateError("a gate process could not start")

    def _ensure_worker(self) -> None:
        """A worker costs memory, so it starts with the first policy that has pages for it."""
        wanted = self.settings.page_worker and not self.settings.store and self.policy.converts_pages
        if wanted and len(self._children) == len(self._gates):
            self._children.append(WorkerChild(self._worker_environment()))
            self._children[-1].start()
        for worker in self._children[len(self._gates) :]:
            if worker.environment != (environment := self._worker_environment()):
                worker.environment = environment  # One of its variables has become a secret.
                worker.terminate()

    def _worker_environment(self) -> dict[str, str]:
        """A worker takes its options from variables."""
        options = {name: value for name, value in os.environ.items() if name.startswith("EXITGATE_")}
        for secret in self.policy.secrets:
            options.pop(secret.rule.from_env or "", None)
        state = str(self.settings.state.path)
        own = {"EXITGATE_SUPERVISED": "1", "EXITGATE_STATE": state, "EXITGATE_STORE": ""}
        return self._crew.environment | options | own

    def _hear_gates(self) -> None:
        lines = {gate.line.fileno(): gate for gate in self._gates if gate.line}
        speaking = wait(list(lines), POLL_SECONDS)
        for descriptor, gate in lines.items():
            if descriptor in speaking:
                self._hear(gate)

    def _hear(self, gate: GateChild) -> None:
        was_ready = gate.ready
        gate.listen()
        if gate.process and gate.ready and not was_ready:
            metric_files.reserve(self.metrics_dir, gate.process.pid)

    def _restart_the_dead(self) -> None:
        for child in self._children:
            if (dead := child.process) and child.due_for_restart():
                logger.warning("a %s process ended with status %s; restarting it", child.role, dead.poll())
                try:
                    child.start()
                except OSError as error:
                    logger.error("cannot restart it yet: %s", error.strerror)
                    continue
                metric_files.hand_over(self.metrics_dir, dead.pid, child.process.pid)
                if isinstance(child, GateChild):
                    child.send(Start(self.settings, self._listeners, self._rulebook))
                self._tell_one(Restarted(child.role))

    def _reload(self) -> None:
        asked = self._reload_asked
        if asked:
            self._reload_asked = False
        if not (update := self.watch.poll(everything=asked)):
            return
        if update.rulebook:
            self._rulebook = update.rulebook
            for gate in self._gates:
                gate.send(self._rulebook)
            self._ensure_worker()
            self.on_reload(self.policy)
        for fault in update.faults:
            logger.error("%s", fault)
        self._tell_one(Reloaded("\n".join(update.faults) or None))
        if not update.faults:
            logger.info("reloaded the policy (%s)", self.policy.digest)

    def _send_events(self) -> None:
        while self._events:
            self._tell_one(self._events.popleft())

    def _tell_one(self, message: Event | Reloaded | Restarted) -> None:
        max(self._gates, key=lambda gate: gate.line is not None).send(message)

    def _drain(self) -> None:
        self._listener.close()
        for gate in self._gates:
            gate.terminate()
        until = time.monotonic() + self.settings.drain_timeout + 2
        while self._stops < 2 and time.monotonic() < until and any(gate.line for gate in self._gates):
            self._hear_gates()

    def _clean_up(self) -> None:
        self._listener.close()
        for child in self._children:
            child.hang_up()
        for child in self._children:
            child.reap(seconds=5)
        self._crew.close()


def _check(settings: Settings) -> None:
    """Find now, with one clear message, what would otherwise fail in every child."""
    if settings.store:
        parse_store_url(settings.store)
    if settings.upstream_ca:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(settings.upstream_ca)
        except OSError as error:
            reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise ExitgateError(f"--upstream-ca: cannot use {settings.upstream_ca}: {reason}") from None

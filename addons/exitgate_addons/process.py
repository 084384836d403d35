"""One gate process: the addons, the engine, and the line to the supervisor."""

import asyncio
import contextlib
import gc
import resource
import signal
import socket
import threading
from multiprocessing.connection import Connection

from exitgate.audit import metrics
from exitgate.audit.writer import RequestLog
from exitgate.config.keys import read_ca, read_signing_key
from exitgate.config.settings import Settings
from exitgate.launch.messages import Ready, Reloaded, Restarted, Rulebook, Start
from exitgate.net.descriptors import share_of_descriptors
from exitgate.net.own import OwnAddresses
from exitgate.net.resolver import Resolver
from exitgate.store import open_captures, open_ledger
from exitgate_addons.engine.hooks import Hooks
from exitgate_addons.engine.origins import Outbound
from exitgate_addons.engine.server import Capacity, Server
from exitgate_addons.engine.tls import Leaves, OriginTls
from exitgate_addons.gate import Gate
from exitgate_addons.identity import Identity
from exitgate_addons.order import addons

TICK_SECONDS = 0.5
RESERVED_DESCRIPTORS = 128


class GateProcess:
    def __init__(self, start: Start, supervisor: Connection) -> None:
        settings, state = start.settings, start.settings.state
        self._supervisor = supervisor
        self._stopping = asyncio.Event()
        self._drain_seconds = settings.drain_timeout
        log = RequestLog(
            state.audit,
            read_signing_key(state.audit_key),
            stdout=settings.log_stdout,
            rotate_bytes=settings.log_rotate_bytes,
            keep_seconds=settings.log_keep_seconds,
            keep_bytes=settings.log_keep_bytes,
        )
        self._gate = Gate(
            settings=settings,
            policy=start.rulebook.policy,
            grant_keys=start.rulebook.grant_keys,
            log=log,
            ledger=open_ledger(settings.store, state),
            captures=open_captures(settings.store, state),
            resolver=Resolver(settings.dns, _observe_lookup),
            own=OwnAddresses(start.listeners),
        )
        self._identity = Identity(self._gate)
        hooks = Hooks(addons(self._gate, self._identity))
        capacity = _capacity(settings)  # First, since it raises the limit that is shared out below.
        tls = OriginTls(settings.upstream_ca)
        outbound = Outbound(hooks, tls, settings.upstream_proxy, scarce_above=share_of_descriptors(1024))
        self._server = Server(outbound, Leaves(*read_ca(state)), capacity)
        self._adopt(start.rulebook)

    async def run(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._stop)
        threading.Thread(target=self._listen_to_supervisor, args=(loop,), daemon=True).start()
        gc.freeze()
        await self._server.listen(listener)
        async with asyncio.TaskGroup() as group:
            chores = group.create_task(self._do_chores()), group.create_task(self._watch_grants())
            await self._stopping.wait()
            await self._server.drain(lambda: self._drain_seconds)
            for chore in chores:
                chore.cancel()
        self._gate.log.close()
        await self._gate.ledger.close()
        await self._gate.captures.close()

    def _stop(self, patience: float | None = None) -> None:
        if patience is not None:
            self._drain_seconds = min(self._drain_seconds, patience)
        self._stopping.set()

    async def _do_chores(self) -> None:
        reported = None
        while True:
            self._gate.log.tick()
            if reported != self._gate.log.healthy:
                reported = self._gate.log.healthy
                with contextlib.suppress(OSError):
                    self._supervisor.send(Ready(reported))
            await asyncio.sleep(TICK_SECONDS)

    async def _watch_grants(self) -> None:
        """Keep the revocations fresh, and end what an expired or revoked grant has open."""
        while True:
            await self._identity.refresh()
            self._server.recheck(self._identity.has_lapsed)
            await self._identity.record_revocations()
            await asyncio.sleep(TICK_SECONDS)

    def _listen_to_supervisor(self, loop: asyncio.AbstractEventLoop) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            try:
                while True:
                    loop.call_soon_threadsafe(self._obey, self._supervisor.recv())
            except (EOFError, OSError):
                loop.call_soon_threadsafe(self._stop, 0)  # Nobody would bring a new policy any more.

    def _obey(self, message: Rulebook | Reloaded | Restarted) -> None:
        match message:
            case Rulebook():
                self._adopt(message)
                self._server.recheck()
            case Reloaded(error):
                metrics.POLICY_RELOADS.labels("rejected" if error else "ok").inc()
                if error:
                    self._gate.log.event("policy_rejected", policy=self._gate.policy.digest, reason=error)
            case Restarted(role):
                metrics.RESTARTS.labels(role).inc()

    def _adopt(self, rulebook: Rulebook) -> None:
        self._gate.policy, self._gate.grant_keys = rulebook.policy, rulebook.grant_keys
        path = self._gate.settings.policy
        self._gate.log.event("policy_loaded", policy=rulebook.policy.digest, file=path and str(path))


def _observe_lookup(result: str, seconds: float) -> None:
    metrics.DNS_LOOKUPS.labels(result).inc()
    if result != "cached":
        metrics.DNS_SECONDS.observe(seconds)


def _capacity(settings: Settings) -> Capacity:
    """Raise the limit on open files as far as allowed, and admit no more connections than fit under it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, 65536, 10240):  # macOS refuses its own hard limit.
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(wanted, soft), hard))
            break
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    fitting = max((files - RESERVED_DESCRIPTORS) // 2, 8)  # Each has a socket to its origin too.
    per_source = min(settings.max_client_connections, fitting * 3 // 4)
    return Capacity(min(settings.max_connections, fitting), per_source, settings.header_timeout)

"""Calls a pure function in a confined process, and believes nothing that comes back unchecked."""

import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from exitgate.brief.child.wire import OUT_OF_MEMORY, OUT_OF_TIME, RAISED, Setup
from exitgate.errors import ExitgateError
from exitgate.text.printable import printable

BOOT = "import sys; sys.path[:] = sys.argv[1:]; from exitgate.brief.child.warden import main; main()"
START_SECONDS = 60
GRACE_SECONDS = 5
"""The warden enforces the time limit. If it is this late, it is replaced."""


@dataclass(frozen=True, slots=True)
class Allowance:
    """What one call may use. `seconds` bounds both elapsed and CPU time, and `memory` is address space."""

    seconds: float = 20
    memory: int = 1 << 30
    reply_bytes: int = 16 << 20


@dataclass(frozen=True, slots=True)
class Isolation:
    """The mechanisms that this system granted: `namespaces`, `Landlock`, `seccomp`, `memory limit`."""

    mechanisms: tuple[str, ...] = ()

    @property
    def warning(self) -> str | None:
        """Say what a parser could still do, if anything."""
        denied_by = {
            "use the network": {"namespaces", "seccomp"},
            "read this user's files": {"namespaces", "Landlock"},
            "signal this user's processes": {"seccomp"},
            "use any amount of memory": {"memory limit"},
        }
        gaps = [gap for gap, remedies in denied_by.items() if remedies.isdisjoint(self.mechanisms)]
        return f"on this system, a parser that a page takes over could {', '.join(gaps)}" if gaps else None


class ChildFailed(Exception):
    """One call failed, and the next will work. `detail` is for a log, and may hold a page's words."""

    def __init__(self, code: str, detail: str) -> None:
        self.code, self.detail = code, printable(detail, 200)
        super().__init__(f"{code}: {self.detail}")


class Confined[T]:
    """Runs `function`, named as "module:name", once per fresh process. Threads take turns.

    The function takes bytes and keywords, and returns what pydantic can write as JSON and read as
    `returns`. It cannot start threads or processes. It is first run on each of `samples`, with no
    keywords, so that what it loads or compiles on first use is not paid for on every call.
    """

    def __init__(
        self,
        function: str,
        returns: type[T],
        allowance: Allowance | None = None,
        samples: tuple[bytes, ...] = (),
    ) -> None:
        self.isolation = Isolation()
        self._allowance = limits = allowance or Allowance()
        self._setup = Setup(function, samples, limits.seconds, limits.memory)
        self._returns = TypeAdapter(returns)
        self._turn = threading.Lock()
        self._warden: subprocess.Popen[bytes] | None = None
        self._control: socket.socket

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def call(self, content: bytes, /, **keywords: Any) -> T:
        """Return `function(content, **keywords)`, or raise `ChildFailed`."""
        # Pickles go to the child only. What it sends back is JSON.
        request = pickle.dumps((content, keywords))
        with self._turn:
            if self._warden is None or self._warden.poll() is not None:
                self._start()
            try:
                reply, status = self._exchange(request)
            except BaseException as error:
                self._stop()
                if isinstance(error, OSError | ValueError):
                    code = "CONVERTER_TIMEOUT" if isinstance(error, TimeoutError) else "CONVERTER_CRASHED"
                    raise ChildFailed(code, "its parent process was lost") from error
                raise
        if len(reply) > self._allowance.reply_bytes:
            raise ChildFailed("CONVERTER_BAD_REPLY", "the reply is too large")
        if status != 0:
            raise _failure(status, reply)
        try:
            return self._returns.validate_json(reply)
        except ValidationError:
            raise ChildFailed("CONVERTER_BAD_REPLY", "the reply has the wrong shape") from None

    def _exchange(self, request: bytes) -> tuple[bytearray, int]:
        """Return the reply and the exit status. The page goes straight to the fork, past the warden."""
        deadline = time.monotonic() + self._allowance.seconds + GRACE_SECONDS

        def timed(channel: socket.socket) -> socket.socket:
            channel.settimeout(max(deadline - time.monotonic(), 0.001))
            return channel

        reply = bytearray()
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                socket.send_fds(timed(self._control), [b"."], [theirs.fileno()])
            with suppress(ConnectionError):  # The exit status will say why it hung up.
                timed(ours).sendall(request)
                while len(reply) <= self._allowance.reply_bytes and (chunk := timed(ours).recv(1 << 18)):
                    reply += chunk
        return reply, int(_read_line(timed(self._control)))

    def _start(self) -> None:
        self._stop()
        try:
            self._control, theirs = socket.socketpair()
            with theirs:
                self._warden = subprocess.Popen(
                    [sys.executable, "-I", "-X", "utf8", "-c", BOOT, *map(os.path.abspath, sys.path)],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env={},
                    cwd="/",
                    start_new_session=True,
                )
            self._control.settimeout(START_SECONDS)
            self._control.sendall(pickle.dumps(self._setup))
            greeting = json.loads(_read_line(self._control) or '{"error": "it ended at once"}')
        except OSError as error:
            greeting = {"error": str(error)}
        except BaseException:
            self._stop()
            raise
        if "error" in greeting:
            self._stop()
            raise ExitgateError(f"cannot start the process that parses pages: {greeting['error']}")
        self.isolation = Isolation(tuple(greeting["mechanisms"]))

    def _stop(self) -> None:
        warden, self._warden = self._warden, None
        if warden:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(warden.pid, signal.SIGKILL)
            warden.wait()
            self._control.close()


def _read_line(channel: socket.socket) -> bytes:
    with channel.makefile("rb") as lines:
        return lines.readline(1 << 16)


def _failure(status: int, reply: bytearray) -> ChildFailed:
    if status in (OUT_OF_TIME, -signal.SIGXCPU):
        return ChildFailed("CONVERTER_TIMEOUT", "it ran past its time limit")
    if status == OUT_OF_MEMORY:
        return ChildFailed("CONVERTER_OUT_OF_MEMORY", "it reached its memory limit")
    if status == RAISED:
        return ChildFailed("CONVERTER_CRASHED", reply[:1000].decode(errors="replace"))
    return ChildFailed("CONVERTER_CRASHED", f"signal {-status}" if status < 0 else f"exit status {status}")

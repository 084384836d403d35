"""The warm parent. It loads the parsers, confines itself, and forks one process for each page.

It never reads a page, so no fork inherits anything of an earlier one.
"""

import gc
import json
import math
import os
import pickle
import pkgutil
import resource
import select
import signal
import socket
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from pydantic_core import to_json

from exitgate.brief.child import linux, seccomp
from exitgate.brief.child.wire import OUT_OF_MEMORY, OUT_OF_TIME, RAISED, Setup

CHANNEL = 0
"""The warden's line to the caller, and in a fork the page's own socket in its place."""


def main() -> None:
    # A service manager signals every process at once, and the page in hand should still be finished.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    control = socket.socket(fileno=CHANNEL)
    with control.makefile("rb") as stream:
        setup: Setup = pickle.load(stream)
    try:
        function = pkgutil.resolve_name(setup.function)
        for sample in setup.samples:
            to_json(function(sample))
        mechanisms = linux.confine()
        steps = {"seccomp": seccomp.install, "memory limit": lambda: _limit(resource.RLIMIT_AS, setup.memory)}
        steps = {name: step for name, step in steps.items() if _works(step)}
    except Exception as error:
        control.sendall(json.dumps({"error": repr(error)[:1000]}).encode() + b"\n")
        return
    control.sendall(json.dumps({"mechanisms": [*mechanisms, *steps]}).encode() + b"\n")

    gc.freeze()  # A collection in a fork would otherwise copy every inherited page of memory.
    exits, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wakeup)
    while channels := socket.recv_fds(control, 1, 1)[1]:
        if (pid := os.fork()) == 0:
            os.dup2(channels[0], CHANNEL)
            for inherited in (channels[0], exits, wakeup):
                os.close(inherited)
            # The filter goes on last, because it forbids setting limits.
            _serve(function, setup, list(reversed(steps.values())))
        os.close(channels[0])
        control.sendall(b"%d\n" % _await_exit(pid, exits, setup.seconds))


def _serve(function: Callable[..., object], setup: Setup, steps: list[Callable[[], None]]) -> NoReturn:
    status = RAISED
    try:
        try:
            _limit(resource.RLIMIT_CPU, math.ceil(setup.seconds), grace=1)  # holds without a warden
            for forbidden in (resource.RLIMIT_CORE, resource.RLIMIT_FSIZE, resource.RLIMIT_NPROC):
                _limit(forbidden, 0)
            for step in steps:
                step()
            with os.fdopen(CHANNEL, "rb", closefd=False) as request:
                content, keywords = pickle.load(request)
            reply = to_json(function(content, **keywords))
            status = 0
        except MemoryError:
            status, reply = OUT_OF_MEMORY, b""
        except Exception as error:
            # Where it happened, and not the message, which tends to quote the page.
            *_, (frame, line) = traceback.walk_tb(error.__traceback__)
            reply = f"{type(error).__name__} at {Path(frame.f_code.co_filename).name}:{line}".encode()
        with os.fdopen(CHANNEL, "wb") as response:
            response.write(reply)
    finally:
        os._exit(status)


def _await_exit(pid: int, exits: int, seconds: float) -> int:
    """Return the fork's exit status. Kill it when its time is up, or when the caller is gone."""
    deadline = time.monotonic() + seconds
    while select.select([exits, CHANNEL], [], [], max(deadline - time.monotonic(), 0))[0] == [exits]:
        os.read(exits, 512)
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    return OUT_OF_TIME


def _limit(kind: int, value: int, grace: int = 0) -> None:
    ceiling = resource.getrlimit(kind)[1]
    if ceiling == resource.RLIM_INFINITY:
        ceiling = value + grace
    resource.setrlimit(kind, (min(value, ceiling), min(value + grace, ceiling)))


def _works(step: Callable[[], None]) -> bool:
    """Try a step that cannot be undone, in a fork."""
    if (pid := os.fork()) == 0:
        with suppress(Exception):
            step()
            os._exit(0)
        os._exit(1)
    return os.waitpid(pid, 0)[1] == 0

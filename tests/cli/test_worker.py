"""`exitgate worker` as a real process."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from exitgate.store.errors import StoreUnavailable
from tests.support.stores import KINDS, capture, drained, eventually, on_loop, store_of

COMMAND = [sys.executable, "-m", "exitgate", "worker"]
LONG = b"<title>Long</title>" + b"<p>A sentence that takes a moment to convert.</p>" * 1000


@pytest.fixture(params=KINDS)
def store(request, tmp_path):
    with store_of(request.param, tmp_path) as store:
        yield store


@contextmanager
def worker(store, *options, **variables):
    command = [*COMMAND, *store.options("worker"), *options]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | variables, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


async def made(gate):
    return sum((await gate.counts()).outcomes.values())


@on_loop
async def test_it_converts_reports_and_stops_cleanly(store):
    gate = store.captures()
    for n in range(50):
        await gate.put(capture(str(n), LONG))
    with worker(store, "--admin", "127.0.0.1:0") as process:
        address = re.search(r"127\.0\.0\.1:\d+", process.stderr.readline())[0]
        assert json.loads((await gate.wait("0", 60)).json)["title"] == "Long"
        async with httpx.AsyncClient(base_url=f"http://{address}", trust_env=False) as admin:

            async def reports():
                kept = re.search(r'briefs_total\{outcome="kept"\} [1-9]', (await admin.get("/metrics")).text)
                return kept and (await admin.get("/readyz")).is_success

            await eventually(reports)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0
    # Whatever it had not finished, it had not claimed.
    after, left = store.captures("worker"), 0
    while claim := await after.claim():
        assert claim.attempt == 1
        left += 1
    assert left + await made(gate) == 50
    assert store.state.path.exists() == (store.server is None)


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
@on_loop
async def test_under_a_supervisor_it_takes_variables_and_ends_with_its_input(store):
    gate = store.captures()
    await gate.put(capture("a"))

    async def expired():
        return await gate.brief("a") is None

    variables = {
        "EXITGATE_SUPERVISED": "1",
        "EXITGATE_BRIEF_RETENTION": "1s",
        "EXITGATE_ADMIN": "not its own",
    }
    with worker(store, **variables) as process:
        await eventually(expired)
        process.stdin.close()
        assert process.wait() == 0


@pytest.mark.system
@on_loop
async def test_killing_workers_and_the_store_loses_and_repeats_nothing(store):
    gate, acknowledged = store.captures(), []

    async def produce():
        for n in range(150):
            try:
                await gate.put(capture(str(n), LONG))
                acknowledged.append(str(n))
            except StoreUnavailable:
                await asyncio.sleep(0.1)
            await asyncio.sleep(0.01)

    async def progressed():
        return await made(gate) >= 10

    with worker(store) as victim, worker(store):
        victim.stderr.readline()
        producing = asyncio.create_task(produce())
        await eventually(progressed)
        victim.kill()
        if store.server:
            store.server.kill()
            await asyncio.to_thread(store.server.start)
        await producing
        await eventually(lambda: drained(gate), timeout=100)
    briefs = [json.loads(stored.json) async for stored in gate.briefs()]
    ids = [brief["id"] for brief in briefs]
    assert len(ids) == len(set(ids))
    assert set(acknowledged) <= set(ids)
    assert {brief["outcome"] for brief in briefs} == {"kept"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--queue-size", "unlimited"], "at least 1MiB"),
        (["--brief-retention", "soon"], "cannot read"),
        (["--admin", "nowhere"], "HOST:PORT"),
    ],
)
def test_bad_options_are_explained(options, message, tmp_path):
    result = subprocess.run([*COMMAND, "--state", tmp_path, *options], capture_output=True, text=True)
    assert result.returncode == 2
    assert message in " ".join(result.stderr.replace("│", "").split())

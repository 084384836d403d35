import asyncio
import json
import logging
from contextlib import asynccontextmanager

import pytest
from prometheus_client import REGISTRY

from exitgate.brief.child import Converter
from exitgate.brief.worker import MAX_ATTEMPTS, Worker
from exitgate.store.captures import Limits
from tests.support.stores import KINDS, capture, eventually, on_loop, store_of


@pytest.fixture(params=KINDS)
def store(request, tmp_path):
    with store_of(request.param, tmp_path) as store:
        yield store


@pytest.fixture(scope="module")
def converters():
    unruly = "tests.support.parsers:convert"
    with Converter(function=unruly) as one, Converter(function=unruly) as other:
        yield [one, other]


@asynccontextmanager
async def working(captures, converters):
    worker = Worker(captures, converters, Limits())
    running = asyncio.create_task(worker.run())
    try:
        yield worker
    finally:
        worker.stop()
        await running


async def brief_of(gate, name):
    return json.loads((await gate.wait(name, 60)).json)


def counted(name, **labels):
    return REGISTRY.get_sample_value(f"exitgate_{name}", labels)


@on_loop
async def test_a_poison_page_fails_and_a_shell_is_logged_and_counted(store, converters, caplog):
    caplog.set_level(logging.INFO)
    gate = store.captures()
    shells, failures = counted("shells_total"), counted("briefs_total", outcome="failed")
    await gate.put(capture("poison", b"crash"))
    await gate.put(capture("app", b"shell", final_url="https://site.example/\x1b[2J?token=hunter2"))
    async with working(store.captures("worker"), converters[:1]):
        assert (await brief_of(gate, "poison"))["code"] == "CONVERTER_CRASHED"
        assert (await brief_of(gate, "app"))["renderRequired"]
    assert (counted("shells_total"), counted("briefs_total", outcome="failed")) == (shells + 1, failures + 1)
    assert r"renderRequired: app https://site.example/\x1b[2J" in caplog.messages


@on_loop
async def test_a_slow_page_keeps_its_claim_blocks_no_other_and_outlasts_a_stop(store, converters):
    gate, captures = store.captures(), store.captures("worker")
    captures.claim_seconds = 1.5
    reclaimed = counted("captures_reclaimed_total")
    await gate.put(capture("slow", b"sleep 3"))
    await gate.put(capture("quick"))
    async with working(captures, converters):
        await brief_of(gate, "quick")
        await asyncio.sleep(captures.claim_seconds * 1.2)
    assert [json.loads(stored.json)["id"] async for stored in gate.briefs()] == ["quick", "slow"]
    assert counted("captures_reclaimed_total") == reclaimed


@on_loop
async def test_a_page_that_outlives_its_workers_is_given_up(store, converters):
    gate, captures = store.captures(), store.captures("worker")
    captures.claim_seconds = 0.02
    await gate.put(capture("a"))
    for _ in range(MAX_ATTEMPTS):
        await captures.claim(timeout=60)
    async with working(captures, converters):
        brief = await brief_of(gate, "a")
    assert (brief["outcome"], brief["code"], brief["status"]) == ("failed", "WORKER_LOST", 200)


@pytest.mark.system
@pytest.mark.parametrize("store", ["valkey"], indirect=True)
@on_loop
async def test_an_outage_is_logged_once_and_loses_nothing(store, converters, caplog):
    gate = store.captures()
    begun = counted("queue_wait_seconds_count")
    await gate.put(capture("a", b"sleep 0.5"))
    async with working(store.captures("worker"), converters) as worker:
        await eventually(lambda: worker.ready() and counted("queue_wait_seconds_count") > begun)
        store.server.kill()
        await eventually(lambda: "finish" in worker._faults)
        assert not worker.ready()
        await asyncio.to_thread(store.server.start)
        await eventually(worker.ready)
        assert (await brief_of(gate, "a"))["outcome"] == "kept"
    assert [message[:15] for message in caplog.messages] == ["cannot use the ", "the store works"]

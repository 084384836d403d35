"""What only the embedded store can meet: locks, full disks and other people's files."""

import asyncio
import resource
import sqlite3
from contextlib import closing, contextmanager

import pytest

from exitgate.store.errors import StoreUnavailable
from exitgate.store.ledger import Charge
from tests.support.stores import capture, eventually, on_loop

pytestmark = pytest.mark.parametrize("store", ["sqlite"], indirect=True)

ONE = [Charge("k", 1, 10**9, 600)]


@contextmanager
def no_room():
    """Make each write to a file fail, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@on_loop
async def test_a_lock_holds_up_only_the_writer(store, monkeypatch):
    ledger = store.ledger()
    await ledger.remember("hop", "value", 600)
    with closing(sqlite3.connect(store.state.ledger, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        spending = asyncio.create_task(ledger.spend(ONE))
        await asyncio.sleep(0.02)
        assert await ledger.recall("hop") == "value"
        assert not spending.done()
        other.execute("COMMIT")
        assert await spending is None
        monkeypatch.setattr("exitgate.store.sqlite.database.PATIENCE", 0.05)
        other.execute("BEGIN IMMEDIATE")
        for call in (ledger.spend(ONE), ledger.revoke("grant", 1)):
            with pytest.raises(StoreUnavailable, match="locked"):
                await call
    assert await ledger.spent(["k"]) == [1]


@on_loop
async def test_a_full_disk_refuses_writes_until_there_is_room(store):
    ledger, captures = store.ledger(), store.captures()
    with no_room(), pytest.raises(StoreUnavailable):
        await ledger.spend(ONE)
    await ledger.spend(ONE)
    await ledger.hold("a", {"busy": 1})
    await captures.put(capture("before"))
    with no_room():
        for call in (ledger.spend(ONE), ledger.revoke("grant", 1), captures.put(capture("during"))):
            with pytest.raises(StoreUnavailable):
                await call
        await ledger.release("a")
        assert await ledger.spent(["k"]) == [1]
    await ledger.spend(ONE)
    await captures.put(capture("after"))
    assert (await ledger.spent(["k"]), (await captures.counts()).queued) == ([2], 2)
    await eventually(lambda: ledger.hold("b", {"busy": 1}), timeout=20)


@on_loop
async def test_expired_rows_and_the_log_do_not_pile_up(store, monkeypatch):
    monkeypatch.setattr("exitgate.store.sqlite.ledger.PURGE_WRITES", 50)
    ledger = store.ledger()
    for n in range(1000):
        await ledger.spend([Charge(str(n), 1, 1, 1e-6)])
        if ledger._purging:
            await ledger._purging
    with closing(sqlite3.connect(store.state.ledger)) as db:
        assert db.execute("SELECT count(*) FROM counters").fetchone()[0] <= 50
    assert store.state.ledger.with_suffix(".db-wal").stat().st_size < 300_000


@on_loop
async def test_the_files_are_private(store):
    await store.captures().put(capture("a"))
    folder = store.state.captures.parent
    assert {path.stat().st_mode & 0o077 for path in (folder.parent, folder, *folder.iterdir())} == {0}


@on_loop
async def test_a_newer_or_foreign_file_is_refused_and_left_alone(store):
    store.state.ledger.parent.mkdir(parents=True)
    with closing(sqlite3.connect(store.state.ledger)) as db:
        db.execute("PRAGMA user_version = 2")
    store.state.captures.write_bytes(b"not a database" * 100)
    with pytest.raises(StoreUnavailable, match="newer release"):
        await store.ledger().revoked()
    with pytest.raises(StoreUnavailable, match="not a database"):
        await store.captures().counts()
    assert store.state.captures.read_bytes() == b"not a database" * 100

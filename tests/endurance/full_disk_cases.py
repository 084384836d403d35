"""Run by test_faults.py in a mount namespace of its own, where the gate's disk is a small tmpfs."""

import contextlib
import errno
import os
import select
import signal
import subprocess
from functools import partial
from pathlib import Path

import httpx
import pytest

from tests.endurance.load import Load
from tests.support.gate import eventually

DISK_BYTES = 8 << 20


@pytest.fixture
def disk(tmp_path):
    assert Path("/proc/self/uid_map").read_text().split()[2] == "1", "not in a namespace of its own"
    folder = tmp_path / "disk"
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK_BYTES}", "tmpfs", folder], check=True)
    return folder


@contextlib.contextmanager
def full(disk):
    filler = disk / "filler"
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        filler.write_bytes(bytes(DISK_BYTES))
    yield
    filler.unlink()


def readiness(rig):
    return httpx.get(f"{rig.gate.admin}/readyz", trust_env=False).status_code


def test_nothing_goes_out_until_there_is_room(disk, start):
    """The log, the store and the metrics are all on the disk, as on a machine that has only one."""
    rig = start(state=disk / "state", env={"TMPDIR": str(disk)})
    origins, processes = rig.origins, rig.processes

    def redirected():
        return rig.ask(path=origins.path("moved")) or "served"

    with Load(rig.ask, redirected, partial(rig.ask, "bad.test")) as load:
        load.wait_for("served")
        with full(disk):
            load.wait_for("AUDIT_UNAVAILABLE")
            eventually(lambda: readiness(rig) == 503)
            arrived = len(origins.arrived())
            load.wait_for("AUDIT_UNAVAILABLE", 30)
            assert len(origins.arrived()) == arrived
            assert "exitgate_log_unavailable 1" in rig.gate.metrics()
        load.wait_for("served")
        eventually(lambda: readiness(rig) == 200)

    assert rig.processes == processes
    assert set(load.outcomes) == {"served", "AUDIT_UNAVAILABLE", "HOST_NOT_ALLOWED"}
    assert all(record["finished"] for record in rig.audit())
    assert rig.refusals() == {code: count for code, count in load.outcomes.items() if code != "served"}


def test_a_process_that_dies_on_a_full_disk_is_replaced_once_there_is_room(disk, start):
    rig = start(state=disk / "state", env={"TMPDIR": str(disk)})
    assert rig.ask() == "served"

    with full(disk):
        os.kill(*rig.processes, signal.SIGKILL)
        eventually(lambda: "restarting" in rig.gate.stderr)
        assert select.select([rig.begin()], [], [], 30)[0], "a client was left waiting"
        assert (rig.origins.plain.connections, readiness(rig)) == (0, 503)

    eventually(lambda: rig.ask() == "served")
    assert "exitgate_requests_total" in rig.gate.metrics()
    rig.audit()


def test_a_process_is_replaced_at_once_if_only_the_temporary_volume_is_full(disk, start):
    rig = start(env={"TMPDIR": str(disk)})
    served = 'exitgate_requests_total{code="NONE",decision="allow"} %d.0'
    assert rig.ask() == "served"
    eventually(lambda: served % 1 in rig.gate.metrics())

    with full(disk):
        os.kill(*rig.processes, signal.SIGKILL)
        eventually(lambda: "restarting" in rig.gate.stderr)
        assert rig.ask() == "served"
        eventually(lambda: served % 2 in rig.gate.metrics())

    assert rig.gate.stderr.count("restarting") == 1

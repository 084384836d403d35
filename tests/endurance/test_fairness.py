"""One busy client and one quiet one, on one process. benchmarks/fairness.py has the times."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.endurance.vitals import MB, Growth, cpu_seconds, memory
from tests.support import busy, raw
from tests.support.gate import eventually

pytestmark = pytest.mark.system


@pytest.fixture
def gate(serve, tls_origin, tmp_path):
    tls_origin.routes |= busy.ROUTES
    return serve(busy.policy(tls_origin, tmp_path))


@pytest.mark.parametrize("load", busy.LOADS)
def test_a_busy_client_takes_little_memory_and_the_quiet_one_keeps_its_turn(gate, tls_origin, load):
    (process,) = gate.processes()
    quiet, other = gate.client(), busy.Busy(gate.port, gate.ca, tls_origin.port)
    assert quiet.get(tls_origin.url("ok.test")).text == "ok"
    before, growth, work_ahead = memory(process), Growth(process), []

    with ThreadPoolExecutor(1) as pool:
        loading, turns = pool.submit(load, other), 100
        while turns := turns - loading.done():
            spent = cpu_seconds(process)
            assert quiet.get(tls_origin.url("ok.test")).text == "ok"
            work_ahead.append(cpu_seconds(process) - spent)
            time.sleep(0.01)
        loading.result()
    other.close()

    assert max(work_ahead) < 1  # The gate's own CPU time, which a slow machine does not add to.
    assert growth.peak < 128 * MB
    eventually(lambda: memory(process) < before + 40 * MB, 60)


def test_nothing_is_dialled_for_a_client_that_has_left(gate, tls_origin):
    (process,) = gate.processes()
    other = busy.Busy(gate.port, gate.ca, tls_origin.port)

    os.kill(process, signal.SIGSTOP)
    for _ in range(100):
        other.ask_to_connect("tunnel.ok.test").close()
    with other.ask_to_connect("tunnel.ok.test") as last:
        os.kill(process, signal.SIGCONT)
        assert b" 200 " in raw.read_until(last, b"\r\n\r\n")

    assert eventually(lambda: tls_origin.connections) == 1

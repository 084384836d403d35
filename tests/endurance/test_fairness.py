"""One busy client and one quiet one, on one process. benchmarks/fairness.py has the times."""

import os
import signal
import socket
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


def test_a_new_connection_does_not_wait_for_those_that_another_source_queued_before_it(gate, tls_origin):
    (process,) = gate.processes()
    other = busy.Busy(gate.port, gate.ca, tls_origin.port)
    for source in (busy.SOURCE, "127.0.0.1"):  # Turns are short only once the process has seen two clients.
        with socket.create_connection(("127.0.0.1", gate.port), 60, (source, 0)) as sock:
            sock.sendall(b"GET http://first.test/ HTTP/1.1\r\nHost: first.test\r\n\r\n")
            raw.read_until(sock, b"\r\n\r\n")

    os.kill(process, signal.SIGSTOP)
    try:
        other.sockets += [other.ask_to_connect("bad.test") for _ in range(400)]
        gate.connect().sendall(b"GET http://quiet.test/ HTTP/1.1\r\nHost: quiet.test\r\n\r\n")
    finally:
        os.kill(process, signal.SIGCONT)

    eventually(lambda: len(gate.log()) == 403)
    other.close()
    assert [record["host"] for record in gate.log()].index("quiet.test") < 200

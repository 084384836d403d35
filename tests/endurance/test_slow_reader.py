"""A large download costs the gate little memory, however slowly it is read."""

import subprocess
import time

import pytest

from tests.endurance.vitals import MB, Growth
from tests.support import raw
from tests.support.gate import clean_environment
from tests.support.machine import program

pytestmark = [pytest.mark.system, pytest.mark.timeout(300)]

GIB = 1 << 30
STALLS = 8


def stall(origins):
    """Read nothing until the origin has stopped sending: it is blocked, or the gate has taken it all."""
    before = None
    while before != origins.sent:
        before = origins.sent
        time.sleep(0.2)


@pytest.mark.parametrize(("version", "origin"), [("1.1", "secure"), ("2", "h2")])
def test_a_gibibyte_to_a_slow_reader_adds_under_20_mb(start, version, origin):
    rig = start()
    assert rig.ask() == "served"
    url = getattr(rig.origins, origin).url("ok.test", rig.origins.path("streamed", GIB))
    command = [program("curl"), "-qsS", f"--http{version}", "-w", "%{stderr}%{http_version}"]
    command += ["--proxy", rig.gate.url, "--cacert", rig.gate.ca, url]
    growth, received = Growth(*rig.processes), 0

    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=clean_environment()
    ) as curl:
        while data := curl.stdout.read(1 << 20):
            if received % (GIB // STALLS) == 0:
                stall(rig.origins)
            received += len(data)
        assert (curl.stderr.read().decode(), curl.wait()) == (version, 0)

    print(f"\nHTTP/{version} from the {origin} origin added {growth.peak / MB:.1f} MB")
    assert received == GIB
    assert growth.peak < 20 * MB
    assert rig.audit()[-1]["bytes_down"] == GIB


@pytest.mark.parametrize("window", [65535, GIB], ids=["window shut", "socket unread"])
def test_either_way_of_stalling_http2_holds_the_origin_back(start, window):
    rig = start()
    assert rig.ask() == "served"
    growth = Growth(*rig.processes)
    client = raw.H2Client(rig.gate, "ok.test", rig.origins.h2.port)
    stream = client.start(rig.origins.path("streamed", GIB))
    client.h2.increment_flow_control_window(window)
    client.h2.increment_flow_control_window(window, stream)

    while not client.answers[stream].data:
        client.read(acknowledge=False)
    stall(rig.origins)

    assert growth.peak < 20 * MB
    assert rig.origins.sent < GIB // 10


def test_a_download_that_is_given_up_stops_at_once(start):
    """Bytes that the gate read only to discard them would count against no cap and no budget."""
    rig = start()
    at_rest = rig.vitals()
    with rig.begin(path=rig.origins.path("abandoned", GIB)) as sock:
        assert sock.recv(1)
    stall(rig.origins)

    assert rig.origins.sent < GIB // 20
    assert rig.vitals().tasks == at_rest.tasks

"""Address rules hold on a real network, with public-class addresses and with no exception for loopback."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.machine import need_namespaces, program

pytestmark = pytest.mark.system


@pytest.mark.timeout(300)
def test_the_cases_pass_in_a_network_with_no_route_out():
    need_namespaces()
    program("ip")
    cases = Path(__file__).with_name("namespace_cases.py")
    inside = [program("unshare"), "--map-root-user", "--net", sys.executable, "-m", "pytest"]
    result = subprocess.run([*inside, "-q", "-p", "no:cacheprovider", cases], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr

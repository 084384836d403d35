"""Each mechanism is tried alone, on a folder, two listeners and a process that are the test's own."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from exitgate.brief.child import Confined, Isolation

MECHANISMS = {"namespaces", "Landlock", "seccomp"}


@pytest.fixture
def reach(monkeypatch):
    monkeypatch.setenv("DECOY_SECRET", "decoy")
    with (
        tempfile.TemporaryDirectory() as folder,  # short enough for a socket's name
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(f"{folder}/s", family=socket.AF_UNIX),
    ):
        Path(folder, "key").write_text("decoy")
        monkeypatch.syspath_prepend(folder)  # as `python -m` does with a home folder

        def run(wanted):
            without = tuple(name.encode() for name in MECHANISMS - wanted)
            with Confined("tests.support.parsers:reach", set[str], samples=without) as child:
                if missing := wanted - set(child.isolation.mechanisms):
                    pytest.skip(f"this system does not grant {missing}")
                reached = child.call(b"", folder=folder, port=tcp.getsockname()[1], pid=os.getpid())
                return reached, child.isolation.warning

        yield run


def test_with_no_mechanism_it_works_and_says_what_is_open(reach):
    reached, warning = reach(set())
    assert reached == {"read", "list", "write", "tcp", "unix", "signal", "import"}
    assert "use the network, read this user's files, signal" in warning


@pytest.mark.system
@pytest.mark.parametrize(
    ("wanted", "left"),
    [
        (MECHANISMS, set()),
        ({"Landlock", "seccomp"}, set()),
        ({"namespaces"}, {"signal"}),
        ({"Landlock"}, {"tcp", "unix", "signal"}),
        ({"seccomp"}, {"read", "list"}),
    ],
    ids=lambda names: "+".join(sorted(names)),
)
def test_what_each_mechanism_leaves(reach, wanted, left):
    reached, warning = reach(wanted)
    assert reached == left | {"import"}
    assert bool(warning) == bool(left)


@pytest.mark.system
def test_an_unprivileged_user_gets_the_same():
    as_user = ["unshare", "--map-user=1000", "--map-group=1000"]
    if sys.platform != "linux" or subprocess.run([*as_user, "true"], capture_output=True).returncode:
        pytest.skip("needs unshare and user namespaces")
    again = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", __file__, "-k", "each_mechanism"]
    assert "5 passed" in subprocess.run([*as_user, *again], capture_output=True, text=True).stdout


def test_a_missing_memory_limit_is_named():
    assert Isolation(tuple(MECHANISMS)).warning.endswith("could use any amount of memory")

"""Under `exitgate run`, `tcp: true` carries SSH and databases for their ordinary clients."""

import os
import pwd
import sys

import pytest

from exitgate.audit.reader import read_requests
from tests.support.echo import tcp_echo
from tests.support.gate import local
from tests.support.machine import program
from tests.support.packages import Repository
from tests.support.programs import run
from tests.support.sshd import sshd
from tests.support.valkey import Valkey

pytestmark = pytest.mark.system


def logged(user):
    return [
        (record["host"], record["kind"], record["code"], record["bytes_down"] > 0)
        for record in read_requests([user.state / "audit"])
    ]


def test_git_clones_and_pushes_over_ssh(anyone, tmp_path):
    repository = Repository(tmp_path / "git")
    with sshd(tmp_path / "sshd") as server:
        (anyone.work / "key").write_text(server.key)
        (anyone.work / "key").chmod(0o600)
        (anyone.work / "known").write_text(f"[ok.test]:{server.port} {server.host_key}")
        anyone.set_policy({"allow": [local("ok.test", server, tcp=True)]})
        script = f"""
            export GIT_SSH_COMMAND="ssh -i $PWD/key -o UserKnownHostsFile=$PWD/known -o BatchMode=yes"
            cd /tmp
            git clone -q ssh://{server.user}@ok.test:{server.port}{tmp_path}/git/repo.git
            git -C repo -c user.name=Agent -c user.email=agent@ok.test commit -q --allow-empty -m Second
            git -C repo push -q
        """
        result = anyone.run("sh", "-ec", script, options=["--write", "."])
    assert result.returncode == 0, result.stderr
    assert repository.git("log", "--format=%s") == "Second\nFirst"
    assert logged(anyone) == [("ok.test", "tcp", None, True)] * 2


def test_a_database_client_reaches_a_name_and_the_hosts_loopback(anyone, tmp_path):
    with Valkey(tmp_path, password="words") as server:
        anyone.set_policy({"allow": [local(host, server, tcp=True) for host in ("ok.test", "localhost")]})
        script = f"""
            ask() {{ "$0" --no-auth-warning -a words -p {server.port} -h "$@"; }}
            ask ok.test set tide high; ask localhost get tide; ask other.test get tide
        """
        result = anyone.run("sh", "-c", script, program("valkey-cli"), options=["--write", "."])
    assert result.stdout == "OK\nhigh\n", result.stderr
    carried = [(host, "tcp", None, True) for host in ("ok.test", "localhost")]
    assert set(logged(anyone)) == {*carried, ("other.test", "connect", "HOST_NOT_ALLOWED", False)}


def test_ssh_accepts_the_files_that_the_systems_configuration_includes(user_or_root, tmp_path):
    if os.geteuid():
        pytest.skip("only root can make a file that is another user's")
    user, system = user_or_root("user"), tmp_path / "ssh"
    (system / "parts").mkdir(parents=True)
    (system / "ssh_config").write_text("Include /etc/ssh/parts/*.conf\n")
    (system / "parts/first.conf").write_text("Host *\n  include=more # a note\n")
    (system / "real").write_text("Port 2222\n")
    (system / "more").symlink_to("real")
    # The tests' usual user has the very id that root's files get in a sandbox, so this takes another.
    user.variables["TEST_UID"] = str(pwd.getpwnam("daemon").pw_uid)
    mount = ["unshare", "--mount", "sh", "-c", f'mount --bind {system} /etc/ssh && exec "$@"', "-"]
    line = [*mount, *user.become(*user.exitgate, "run", "--", program("ssh"), "-G", "ok.test")]
    assert "port 2222\n" in run(*line, cwd=user.work, env=user.variables).stdout


OWN_SERVER = """
import socket, sys
address = "127.0.0.1", int(sys.argv[1])
with socket.create_connection(address) as outside:
    outside.sendall(b"last words")
    outside.shutdown(socket.SHUT_WR)
    print(outside.makefile().read())
with socket.create_server(address) as server, socket.create_connection(address) as inside:
    accepted, (peer, _) = server.accept()
    accepted.sendall(peer.encode())
    print(inside.recv(100).decode())
"""


def test_the_commands_own_server_comes_before_the_hosts(user):
    with tcp_echo() as echo:
        user.set_policy({"allow": [local("127.0.0.1", echo, tcp=True)]})
        result = user.run(sys.executable, "-c", OWN_SERVER, echo.port)
    assert result.stdout == "hello\nlast words\n127.0.0.1\n", result.stderr
    assert logged(user) == [("127.0.0.1", "tcp", None, True)]

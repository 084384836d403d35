"""A real sshd on loopback, started for each connection as inetd would."""

import contextlib
import getpass
import os
import shutil
import socketserver
import subprocess
import threading
from pathlib import Path

import pytest

from tests.support.programs import need, run


@contextlib.contextmanager
def sshd(folder):
    """The server has a `port`, the `user` to log in as, that user's private `key`, and its own `host_key`."""
    need("ssh", "ssh-keygen")
    program = shutil.which("sshd", path="/usr/sbin") or pytest.skip("sshd is not installed")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(0o755, exist_ok=True)  # It drops its privileges there.
    folder.mkdir()
    for name in "host", "client":
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name)
    settings = (
        f"HostKey={folder}/host",
        f"AuthorizedKeysFile={folder}/client.pub",
        "StrictModes=no",
        "UsePAM=no",
    )
    settings += "AuthenticationMethods=publickey", "DisableForwarding=yes"

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            command = [program, "-i", "-e", "-f", os.devnull, *(f"-o{setting}" for setting in settings)]
            subprocess.run(command, stdin=self.request, stdout=self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.port, server.user = server.server_address[1], getpass.getuser()
        server.key, server.host_key = (folder / "client").read_text(), (folder / "host.pub").read_text()
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()

"""Runs `exitgate relay` for tests."""

import re
import socket
import subprocess

import dns.message
import dns.query

from tests.support.gate import EXITGATE, clean_environment, eventually


class Relay:
    def __init__(self, folder, proxy, *options):
        self._stderr = folder / "relay.stderr"
        command = [*EXITGATE, "relay", "--proxy", proxy, "--listen", "0", "--dns-listen", "0", *options]
        with self._stderr.open("w") as stderr:
            self.process = subprocess.Popen(list(map(str, command)), stderr=stderr, env=clean_environment())
        eventually(lambda: "is listening" in self.stderr or self.process.poll() is not None, 60)
        assert self.process.poll() is None, self.stderr
        self.port, self.dns_port = map(int, re.findall(r"on 127.0.0.1:(\d+)", self.stderr))
        self.url = f"http://127.0.0.1:{self.port}"

    @property
    def stderr(self):
        return self._stderr.read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        assert self.process.wait(30) == 0
        assert "Traceback" not in self.stderr, self.stderr

    def resolve(self, name, ask=dns.query.udp):
        response = ask(dns.message.make_query(name, "A"), "127.0.0.1", timeout=20, port=self.dns_port)
        return response.answer[0][0].address

    def connect(self, name, port):
        """As a client does that knows of no proxy."""
        return socket.create_connection((self.resolve(name), port), timeout=20)

"""Real request logs and admin ports for tests."""

import contextlib
import json
import socket

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from exitgate.admin.server import AdminServer
from exitgate.audit.entry import Entry

KEY = Ed25519PrivateKey.generate()
PUBLIC_KEY = KEY.public_key().public_bytes_raw()
HOSTILE = '<img src=x onerror="document.title=1">\x1b[2J\x9b31m\u202e\r\n=cmd'


def entry(host="ok.test", path="/", **fields):
    defaults = {"client": "agent", "method": "GET", "url": f"https://{host}{path}", "port": 443}
    return Entry(host=host, **defaults | {"profile": "default"} | fields)


def allowed(log, *args, **fields):
    request = entry(*args, **fields)
    log.begin(request)
    request.status = request.status or 200
    log.finish(request)
    log.flush()
    return request


def refused(log, host="bad.test", path="/", code="HOST_NOT_ALLOWED", **fields):
    request = entry(host, path, code=code, status=403, **fields)
    log.finish(request)
    log.flush()
    return request


def files(folder):
    return sorted(folder.glob("*.jsonl"))


def raw_records(folder):
    return [json.loads(line) for file in files(folder) for line in file.read_bytes().splitlines()]


@contextlib.contextmanager
def admin_port(*, ready=lambda: True, metrics_dir=None, ui=None, token=None):
    """Yield the URL of a running admin server."""
    sock = socket.create_server(("127.0.0.1", 0))
    server = AdminServer(sock, ready=ready, metrics_dir=metrics_dir, ui=ui, token=token)
    server.start()
    try:
        yield f"http://127.0.0.1:{sock.getsockname()[1]}"
    finally:
        server.close()

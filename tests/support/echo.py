"""A WebSocket server that sends each message back."""

import contextlib
import threading

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve


def _echo(socket):
    with contextlib.suppress(ConnectionClosed):
        for message in socket:
            socket.send(message)


@contextlib.contextmanager
def websocket_echo(tls=None):
    with serve(_echo, "127.0.0.1", 0, ssl=tls) as server:
        server.port = server.socket.getsockname()[1]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server

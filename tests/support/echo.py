"""A WebSocket server that sends each message back."""

import contextlib
import socketserver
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


@contextlib.contextmanager
def tcp_echo():
    """Speaks first, reads to the end of the input, and only then sends it all back."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                self.wfile.write(b"hello\n")
                self.wfile.write(self.rfile.read())

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads, server.port = True, server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()

"""Accepts connections and says nothing. A sandbox that can connect is not confined."""

import signal
import socket
import sys

signal.signal(signal.SIGTERM, lambda *_: sys.exit())
host, port = sys.argv[1].strip("[]"), int(sys.argv[2])
with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as server:
    while True:
        server.accept()[0].close()

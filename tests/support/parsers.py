"""Stand-ins for a parser that misbehaves, to run in the confined child. The page says what to do."""

import ctypes
import json
import os
import socket
import time
from contextlib import suppress
from pathlib import Path

from exitgate.brief.child import linux, seccomp

seen = []


def convert(content, **keywords):
    seen.append(content)
    match content.split(b" ", 1):
        case [b"crash"]:
            ctypes.string_at(0)
        case [b"raise"]:
            raise ValueError("the page's own words")
        case [b"spin"]:
            while True:
                pass
        case [b"sleep", seconds]:
            time.sleep(float(seconds))
        case [b"grow"]:
            bytearray(1 << 30)
        case [b"flood"]:
            return "x" * (20 << 20)
        case [b"quit"]:
            os._exit(0)
        case [b"reply", fields]:
            return {"id": "forged", "outcome": "kept"} | json.loads(fields)
    return {"id": "x", "outcome": "kept", "body": str(len(seen)), "renderRequired": content == b"shell"}


def reach(content, folder=None, port=None, pid=None):
    """Return which of the test's own things are within reach. As a sample, name mechanisms to do without."""

    def unavailable(*_):
        raise PermissionError

    if folder is None:
        owners = {"namespaces": (linux, "_enter_namespaces"), "Landlock": (linux, "_restrict_files")}
        setattr(*(owners | {"seccomp": (seccomp, "install")})[content.decode()], unavailable)
        return []
    attempts = {
        "read": lambda: Path(folder, "key").read_bytes(),
        "list": lambda: list(Path(folder).iterdir()),
        "write": lambda: Path(folder, "planted").write_bytes(b""),
        "tcp": lambda: socket.socket().connect(("127.0.0.1", port)),
        "unix": lambda: socket.socket(socket.AF_UNIX).connect(f"{folder}/s"),
        "signal": lambda: os.kill(pid, 0),
        "variable": lambda: os.environ["DECOY_SECRET"],
        "import": lambda: "日本".encode("euc_jp"),
    }
    reached = []
    for name, attempt in attempts.items():
        with suppress(OSError, LookupError):
            attempt()
            reached.append(name)
    return reached

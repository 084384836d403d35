"""What the caller and the warden agree on.

Over the warden's standard input, a socket, the caller sends a pickled `Setup` and gets one line of JSON.
Then for each call it sends a new socket, and gets a line with the exit status of the fork that served it.
"""

from typing import NamedTuple

RAISED = 70
OUT_OF_MEMORY = 71
OUT_OF_TIME = 256  # beyond what a process can exit with


class Setup(NamedTuple):
    function: str
    samples: tuple[bytes, ...]
    seconds: float
    memory: int

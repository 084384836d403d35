"""What `exitgate run` and the sandbox's first process say to each other."""

import signal
from pathlib import Path
from typing import NamedTuple

PUBLIC_FOLDER = Path("/run/exitgate")
"""Where an isolated command finds `Plan.public`."""

FORWARDED = frozenset(
    signal.Signals[f"SIG{name}"]
    for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "WINCH", "TSTP", "TTIN", "CONT")
)


class Plan(NamedTuple):
    """The first message to the sandbox. Each later one is the number of a signal for the command.

    The sandbox answers with the command's wait status each time that it stops or ends, or with an
    `ExitgateError`. Before all that, an isolated one sends None and then its listening socket.
    """

    command: list[str]
    variables: dict[str, str]
    hidden: list[Path]
    read_only: list[Path]
    public: list[Path]

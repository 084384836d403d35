"""What `exitgate run` and the sandbox's first process say to each other."""

import signal
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from typing import NamedTuple

PUBLIC_FOLDER = Path("/run/exitgate")
"""Where an isolated command finds `Plan.public`."""

FORWARDED = frozenset(
    signal.Signals[f"SIG{name}"]
    for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "WINCH", "TSTP", "TTIN", "CONT")
)


class Listed(NamedTuple):
    """The options that add to the `sandbox` section. `output` is a file that `run` writes at the end."""

    write: Sequence[str] = ()
    read: Sequence[str] = ()
    hide: Sequence[str] = ()
    variables: Sequence[str] = ()
    output: Path | None = None


class Access(Enum):
    NEW = "a new folder, which is gone when the run ends"
    EMPTY = "a new folder that takes no files, since they would be lost unnoticed"
    IGNORED = "a read-only folder that `git clean` and `git stash` do not try to remove"
    READ = "the host's file or folder, read-only"
    WRITE = "the host's file or folder"
    COPY = "a copy of the host's file, whose changes are gone when the run ends"
    LINK = "a copy of the host's link"


class Mount(NamedTuple):
    path: Path
    access: Access


class Plan(NamedTuple):
    """The first message to the sandbox. Each later one is the number of a signal for the command.

    The sandbox answers with the command's wait status each time that it stops or ends, or with an
    `ExitgateError`. Before all that, an isolated one sends None and then two sockets: the gate's
    listener, and the line for `sockets.request`.
    """

    command: list[str]
    variables: dict[str, str]
    hidden: list[Path]
    read_only: list[Path]
    public: list[Path]
    layout: Sequence[Mount] = ()
    """If there is one, all that it does not name is read-only."""
    pinned: Sequence[Path] = ()
    """Further paths on the way to which nothing may be renamed or removed."""
    replaced: Sequence[tuple[Path, bytes]] = ()
    """Files of the system, and what the command finds in them."""
    nss_database: Path | None = None
    """A folder to copy to where Chromium looks for roots."""

    def lets_write(self, path: Path) -> bool:
        above = [each.access for each in self.layout if path.is_relative_to(each.path)]
        return not self.layout or above[-1:] == [Access.WRITE]

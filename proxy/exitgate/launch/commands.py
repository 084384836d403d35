"""The commands that a policy has the gate run. Under `exitgate run` they run outside the sandbox."""

import logging
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from exitgate.config.secret_values import beside
from exitgate.errors import ExitgateError
from exitgate.policy.model import Policy

SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH", "RUBYLIB", "PERL5LIB", "LD_LIBRARY_PATH")

logger = logging.getLogger(__name__)


def program_of(command: Sequence[str], policy: Path | None) -> Path:
    return beside(policy, command[0] if "/" in command[0] else shutil.which(command[0]) or "")


def files_of(command: Sequence[str], policy: Path | None) -> list[Path]:
    """Its program, and the arguments that name files. Whoever can change one can run code as the gate."""
    return [*filter(os.path.isfile, [program_of(command, policy)]), *_arguments_of(command, policy)]


def folders_of(command: Sequence[str], policy: Path | None) -> list[Path]:
    """Where it may find more code unasked: its working directory, beside its files, and on search paths."""
    beside_files = [Path(os.path.realpath(path)).parent for path in files_of(command, policy)]
    searched = [os.environ[name] for name in SEARCH_PATHS if os.environ.get(name)]
    return [*beside_files, *(beside(policy, name) for each in (".", *searched) for name in each.split(":"))]


def vetted(command: Sequence[str], policy: Path | None, vet: Callable[[Path], None]) -> tuple[str, ...]:
    """Name the program by its full path: a second look-up could find one that was only just planted."""
    program = program_of(command, policy).absolute()
    if not os.path.isfile(program):  # noqa: PTH113 (Path's can raise)
        raise ExitgateError(f"{command[0]} was not found")
    for path in (program, *_arguments_of(command, policy)):
        vet(path)
    return str(program), *command[1:]


def _arguments_of(command: Sequence[str], policy: Path | None) -> list[Path]:
    return list(filter(os.path.isfile, (beside(policy, word) for word in command[1:])))


class PinnedNotifier:
    """Looks `notify.command` up once, since a sandbox may be able to write a folder on PATH."""

    def __init__(self, policy: Path | None, vet: Callable[[Path], None]) -> None:
        self._policy, self._vet = policy, vet
        self._written: tuple[str, ...] | None = None
        self._pinned: tuple[str, ...] | None = None
        self.files: list[Path] = []

    def pin(self, top: Policy) -> Policy:
        """A command that is in doubt is left out. Refusing the policy would let a sandbox stop a reload."""
        notify = top.document.notify
        if not (notify and notify.command):
            return top
        if notify.command != self._written:
            self._written, self._pinned = notify.command, None
            try:
                self._pinned = vetted(notify.command, self._policy, self._vet)
                self.files = files_of(self._pinned, self._policy)
            except ExitgateError as error:
                logger.warning("the notify command will not be run: %s", error)
        notify = notify.model_copy(update={"command": self._pinned})
        return replace(top, document=top.document.model_copy(update={"notify": notify}))

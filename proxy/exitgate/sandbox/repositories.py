"""Finds the git repositories in writable folders, and the files that their settings bring into play."""

# ruff: noqa: PTH111 (Path raises on a closed folder or an unknown user)
import os
import shutil
import subprocess
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from exitgate.errors import ExitgateError
from exitgate.sandbox.paths import real
from exitgate.sandbox.placeholders import Absent, Filler

MAX_FOLDERS = 20_000
MAX_REPOSITORIES = 1000
GIT_SECONDS = 10
_PACKAGES = ("node_modules", "site-packages", "__pycache__")


class Survey:
    """One walk of `roots`, nearest folders first, that follows no link.

    `repositories` are git's own folders, bare or not. `pointers` are the `.git` files and links that lead to
    one. `settings` are the other entries that have one of `names`.
    """

    shortfall = f"git's hooks and settings are protected only in the {MAX_FOLDERS:,} nearest writable folders"

    def __init__(self, roots: Sequence[Path], names: Collection[str]) -> None:
        self.roots, self._names = roots, names
        self.repositories: set[Path] = set()
        self.pointers: set[Path] = set()
        self.settings: set[Path] = set()
        ahead, seen = deque(map(str, roots)), 0
        while ahead and seen < MAX_FOLDERS:
            seen += 1
            with suppress(OSError):
                ahead += self._visit(ahead.popleft())
        self.complete = not ahead

    def _visit(self, folder: str) -> list[str]:
        with os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in listing}
        if "HEAD" in entries and ("commondir" in entries or {"objects", "refs"} <= entries.keys()):
            self.repositories.add(Path(folder))
            entries = {name: entries[name] for name in ("modules", "worktrees") if name in entries}
        beneath = []
        for name, entry in entries.items():
            is_folder = entry.is_dir(follow_symlinks=False)
            if name == ".git" and not is_folder:
                self.pointers.add(Path(entry))
            elif name != ".git" and name in self._names:
                self.settings.add(Path(entry))
            elif is_folder and name not in _PACKAGES:
                beneath.append(entry.path)
        return beneath


class Setting(NamedTuple):
    scope: str
    file: Path
    key: str
    value: str


class Git:
    """Asks the user's git for its settings, which runs nothing that they name."""

    def __init__(self, search_path: Iterable[Path]) -> None:
        self._program = shutil.which("git", path=":".join(map(str, search_path)))

    def identity(self) -> list[tuple[str, str]]:
        """The settings from the home folder without which git does not commit."""
        wanted = [
            each for each in self._settings() if each.key in ("user.name", "user.email", "safe.directory")
        ]
        overridden = {each.key for each in wanted if each.scope in ("local", "worktree")}
        return [
            (each.key, each.value) for each in wanted if each.scope == "global" and each.key not in overridden
        ]

    def files_in_use(self, repository: Path) -> Iterator[tuple[Path, Filler]]:
        """Yield included settings, other folders of hooks, and the scripts that hooks are links to."""
        settings = self._settings(f"--git-dir={repository}")
        work_tree = _work_tree(repository, settings)
        hook_folders = [repository / "hooks"]
        for _, file, key, value in settings:
            named = os.path.expanduser(value)
            if key == "core.hookspath" and value:
                hook_folders.append(work_tree / named)
                yield hook_folders[-1], Absent.FOLDER
            elif key == "core.fsmonitor" and value:
                yield work_tree / named, Absent.LEAVE
            elif key.startswith(("include.", "includeif.")) and key.endswith(".path") and value:
                yield file.parent / named, b""
        for folder in hook_folders:
            with suppress(OSError):
                yield from [(hook, b"") for hook in folder.iterdir() if hook.is_symlink()]

    def _settings(self, *options: str) -> list[Setting]:
        if self._program is None:
            return []
        command = [self._program, *options, "config", "--list", "--null", "--show-scope", "--show-origin"]
        try:
            listed = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=GIT_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise ExitgateError(f"git did not list its settings within {GIT_SECONDS} seconds") from None
        fields = iter(os.fsdecode(listed.stdout).split("\0"))
        return [
            Setting(scope, Path(origin.removeprefix("file:")).absolute(), *pair.partition("\n")[::2])
            for scope, origin, pair in zip(fields, fields, fields, strict=False)
        ]


def shared_folder(work_tree: Path) -> Path | None:
    """Return the repository that `git worktree add` made `work_tree` from, if it confirms that."""
    pointer = work_tree / ".git"
    own = _named_in(pointer)
    if own and own.parent.name == "worktrees" and _named_in(own / "gitdir") == pointer:
        shared = own.parent.parent
        if (shared / "HEAD").is_file() and (shared / "objects").is_dir():
            return shared
    return None


def _work_tree(repository: Path, settings: Sequence[Setting]) -> Path:
    if pointer := _named_in(repository / "gitdir"):
        return pointer.parent
    moved = [each.value for each in settings if each.key == "core.worktree"]
    return real(repository / (moved[-1] if moved else ".." if repository.name == ".git" else "."))


def _named_in(file: Path) -> Path | None:
    with suppress(OSError, ValueError):
        if file.is_file():
            with file.open("rb") as content:
                return real(file.parent / os.fsdecode(content.read(4096).removeprefix(b"gitdir: ").strip()))
    return None

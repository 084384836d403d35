"""Works out what a confined command sees: which folders are new, which it can read, and which it can change.

The result is a list of mounts over a read-only system. The deepest mount above a path decides, so a writable
project can lie in an empty home folder and hold a read-only `.git/hooks`. Every path in it is free of links.

What an earlier command left in a writable folder is not trusted: no link there widens the layout.
"""

# ruff: noqa: PTH110, PTH111, PTH112 (Path raises on a closed folder or an unknown user)
import os
import pwd
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from exitgate.errors import ExitgateError
from exitgate.policy.confinement import Confinement
from exitgate.sandbox import autorun, toolchains
from exitgate.sandbox.paths import lineage, real, steps_to
from exitgate.sandbox.placeholders import Placeholders
from exitgate.sandbox.plan import Access, Mount
from exitgate.sandbox.repositories import MAX_REPOSITORIES, Git, Survey, shared_folder

TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")
_KERNEL = ("/proc", "/sys", "/dev")


class Layout:
    """`sections` go from the most general to the most particular, which wins where two name one path."""

    def __init__(self, sections: Sequence[Confinement], environment: Mapping[str, str]) -> None:
        self.start, self.home = Path.cwd(), real(Path.home())
        self.notes: list[str] = []
        self.hidden: list[Path] = []
        self.pinned: list[Path] = []
        self._new = _new_folders()
        self._access = dict.fromkeys(self._new, Access.NEW)
        self._links: set[Path] = set()
        self._add_listed(sections)
        search_path = (Path(name) for name in environment.get("PATH", "").split(":") if name.startswith("/"))
        self._search_path = [folder for folder in search_path if not self._could_be_planted(folder)]
        self.git = Git(self._search_path)
        self._survey = Survey([], ())

    def access(self, path: Path) -> Access:
        return next((self._access[at] for at in lineage(path) if at in self._access), Access.READ)

    def is_writable(self, path: Path) -> bool:
        """True if the command can change the host's `path`."""
        return self.access(path) is Access.WRITE

    def mounts(self) -> list[Mount]:
        """A folder comes before what is in it."""
        links = dict.fromkeys((link for link in self._links if self.access(link) is Access.NEW), Access.LINK)
        return [Mount(*pair) for pair in sorted((links | self._access).items())]

    def add_toolchains(self, command: str) -> None:
        """Keep the programs on PATH, and `command`, working where they are in a folder that is now empty."""
        found = toolchains.Toolchains(self.home, self._is_emptied, self._could_be_planted)
        found.add_search_path(self._search_path)
        if "/" in command:
            found.add_program(Path(command).absolute())
        for path in sorted(found.paths, key=real):
            self._links.update(filter(os.path.islink, steps_to(path)))
            if self._is_emptied(target := real(path)):
                self._access[target] = Access.READ
        self.hidden += found.credentials()
        if self._is_emptied(self.start):
            self._access[self.start] = Access.EMPTY
            if not any(self.start in path.parents for path in self._access):
                self.notes.append(
                    "the working directory is not listed, so it is empty: add --write . or --read ."
                )

    def protect(self, placeholders: Placeholders) -> None:
        """Make read-only what would later run outside the sandbox."""
        writable = [path for path, access in self._access.items() if access is Access.WRITE and path.is_dir()]
        projects = [path for path in writable if not self._is_a_tools_folder(path)]
        if self.is_writable(self.start) and self.start not in projects:
            projects.append(self.start)
        self._survey = Survey(projects, autorun.IN_PROJECT)
        if len(self._survey.repositories) > MAX_REPOSITORIES:
            raise ExitgateError(
                f"the writable folders hold over {MAX_REPOSITORIES:,} git repositories: list fewer"
            )
        if not self._survey.complete:
            self.notes.append(self._survey.shortfall)
        copied = {self.home / name for name in autorun.SAVED_BY_AGENTS}
        for path, filler in autorun.places(self.home, projects, self._survey, self.git):
            if self._could_be_planted(path):
                self.pinned.append(path)
                target = real(path)
                if (
                    target not in self._access
                    and self.is_writable(target)
                    and placeholders.hold(target, filler)
                ):
                    self._access[target] = _protection(target, placeholders, copy=path in copied)
        for path in map(real, autorun.scratch_folders(self.home)):
            if self.is_writable(path):
                with suppress(OSError):
                    path.mkdir(0o700, parents=True, exist_ok=True)
                    self._access.setdefault(path, Access.NEW)

    def new_repositories(self) -> list[Path]:
        """Those that have appeared since `protect`. The command chose their hooks and settings."""
        return sorted(Survey(self._survey.roots, autorun.IN_PROJECT).repositories - self._survey.repositories)

    def _add_listed(self, sections: Sequence[Confinement]) -> None:
        listed = [
            (name, path_of(name), access)
            for section in sections
            for names, access in ((section.write, Access.WRITE), (section.read, Access.READ))
            for name in names
        ]
        writable = {real(path) for _, path, access in listed if access is Access.WRITE}
        in_full = {real(path) for name, path, _ in listed if name.startswith(("/", "~"))}
        for name, path, access in listed:
            target = real(path)
            links = list(filter(os.path.islink, steps_to(path)))
            if target == self.home and target not in in_full:
                raise ExitgateError(
                    f"{name!r} is your whole home folder here: start in a project's folder, or list it as ~"
                )
            if not _within(target, [Path("/dev/shm")]) and _within(target, map(Path, _KERNEL)):
                raise ExitgateError(f"cannot list {name!r}: the sandbox has its own /proc, /sys and /dev")
            if target == target.parent:
                raise ExitgateError(f"cannot list {name!r}, which is the whole system: name folders in it")
            untrusted = writable if name.startswith(("/", "~")) else {self.start, *writable}
            for link in links:
                folders = [folder for folder in untrusted if folder in link.parents]
                if folders and not _within(target, folders):
                    raise ExitgateError(
                        f"{name!r} leads through the link {link}, which a command could have made, "
                        f"to {target}: if you mean that, list it by that name"
                    )
            if access is Access.WRITE and not os.path.exists(target):
                _make_folder(target)
            if os.path.exists(target):
                self._access[target] = access
                self._links.update(links)
                self.pinned.append(path)
        for folder in filter(self.is_writable, writable):
            if (shared := shared_folder(folder)) and not self.is_writable(shared):
                self._access.setdefault(shared, Access.WRITE)

    def _could_be_planted(self, path: Path) -> bool:
        return any(map(self.is_writable, steps_to(path)))

    def _is_emptied(self, path: Path) -> bool:
        """True for what lies in a new folder, but not for such a folder or one above it."""
        return self.access(path) is Access.NEW and not any(path in lineage(folder) for folder in self._new)

    def _is_a_tools_folder(self, path: Path) -> bool:
        """Such as ~/.cache/pip, which nobody opens as a project."""
        return self.home in path.parents and path.relative_to(self.home).parts[0].startswith(".")


def path_of(name: str) -> Path:
    path = Path(os.path.expanduser(name))
    if name.startswith("~") and not path.is_absolute():
        raise ExitgateError(f"{name!r} names no user's home folder: for your own, write ~/")
    return path.absolute()


def matches(names: Iterable[str]) -> Iterator[Path]:
    """Yield the paths that `hide` names. Each name is taken both as it is and as a pattern."""
    for name in names:
        yield (path := path_of(name))
        if any(sign in name for sign in "*?["):
            base = Path.home() if name.startswith("~/") else Path("/" if name[0] in "/~" else ".").absolute()
            try:
                pattern = str(path.relative_to(base))
                for each in {pattern, pattern.replace("[", "[[]")}:  # A folder can be named [id].
                    yield from base.glob(each)
            except ValueError as error:
                raise ExitgateError(f"cannot hide {name!r}: {error}") from None


def _protection(path: Path, placeholders: Placeholders, *, copy: bool) -> Access:
    if path.is_file():
        return Access.COPY if copy else Access.READ
    return Access.IGNORED if placeholders.is_empty_folder(path) else Access.READ


def _new_folders() -> set[Path]:
    homes = [Path.home()]
    with suppress(KeyError, OSError):  # HOME may point away from the folder that holds the user's keys.
        account = Path(pwd.getpwuid(os.getuid()).pw_dir)
        if account.stat().st_uid == os.getuid():
            homes.append(account)
    folders = map(real, (*homes, *map(Path, TEMPORARY)))
    return {folder for folder in folders if os.path.isdir(folder) and folder != folder.parent}


def _within(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, folders))


def _make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True)
    except OSError as error:
        raise ExitgateError(f"cannot make the writable folder {path}: {error.strerror}") from None

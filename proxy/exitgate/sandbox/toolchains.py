"""Finds the parts of the home folder that installed programs need, without the credentials beside them."""

# ruff: noqa: PTH110, PTH113 (Path raises on a closed folder or an unknown user)
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from exitgate.sandbox.paths import real

MANAGED = (
    ".pyenv",
    ".nvm",
    ".rbenv",
    ".nodenv",
    ".asdf",
    ".tool-versions",
    ".rustup",
    ".cargo/env",
    ".volta/tools",
    ".sdkman/candidates",
    ".local/share/mise/installs",
    ".local/share/uv/python",
)
"""Where version managers keep what their shims and a project's virtual environment point to."""

BESIDE_PROGRAMS = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg")
IN_OWN_PREFIX = ("share", "versions", "version", "boot", "conf/logging")
"""Not taken from ~/.local, whose `share` holds every program's data."""
BY_MARKER = {"go.env": ("go.env", "src", "pkg"), "release": ("conf",), "conda-meta": ("ssl",)}
"""Folders of Go, a JDK and conda. Elsewhere these names could hold keys or the user's work."""

CREDENTIALS = (
    ".nvm/.npmrc",
    ".nvm/versions/node/*/etc/npmrc",
    ".nodenv/versions/*/etc/npmrc",
    ".pyenv/versions/*/pip.conf",
    ".pyenv/versions/*/.condarc",
    ".rbenv/vars",
    ".asdf/installs/*/*/etc/npmrc",
    ".asdf/installs/*/*/pip.conf",
    ".local/share/mise/installs/*/*/etc/npmrc",
    ".local/share/mise/installs/*/*/pip.conf",
)
"""Settings inside `MANAGED` that can hold a registry's token."""


class Toolchains:
    """Collects `paths`. It looks only into what the sandbox has `emptied`, and trusts nothing `planted`."""

    def __init__(self, home: Path, emptied: Callable[[Path], bool], planted: Callable[[Path], bool]) -> None:
        self.paths: set[Path] = set()
        self._home, self._emptied, self._planted = home, emptied, planted
        self._searched: set[Path] = set()
        for name in MANAGED:
            self._add(home / name)

    def add_search_path(self, folders: Iterable[Path]) -> None:
        for folder in folders:
            self._add_folder_of_programs(folder)

    def add_program(self, path: Path) -> None:
        """Add a program, and the installation that it is part of or is a link to."""
        target = real(path)
        if not (os.path.isfile(target) and os.access(target, os.X_OK) and self._add(path)):
            return
        for folder in {path.parent, target.parent}:
            if folder.name == "bin":
                self._add_folder_of_programs(folder)
        if packages := [folder for folder in target.parents if folder.name == "node_modules"]:
            self._add(packages[-1])

    def credentials(self) -> Iterator[Path]:
        for pattern in CREDENTIALS:
            yield from filter(os.path.getsize, filter(os.path.isfile, self._home.glob(pattern)))

    def _add_folder_of_programs(self, folder: Path) -> None:
        if not self._add(folder) or (folder := real(folder)) in self._searched:
            return
        self._searched.add(folder)
        prefix = folder.parent
        if folder.name in ("bin", "shims") and self._emptied(prefix):
            for name in (*BESIDE_PROGRAMS, *(IN_OWN_PREFIX if prefix.name != ".local" else ())):
                self._add(prefix / name)
            for marker, names in BY_MARKER.items():
                for name in names if os.path.exists(prefix / marker) else ():
                    self._add(prefix / name)
        if self._emptied(folder) or folder == Path("/usr/local/bin"):
            with suppress(OSError), os.scandir(folder) as entries:
                for link in [Path(entry) for entry in entries if entry.is_symlink()]:
                    self.add_program(link)

    def _add(self, path: Path) -> bool:
        if usable := os.path.exists(path) and not self._planted(path):
            self.paths.add(path)
        return usable

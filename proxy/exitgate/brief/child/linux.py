"""Takes the network and all files but program code away from this process, as far as the system allows."""

import os
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

from exitgate import kernel

NEW_ROOT = Path("/sys")
"""Where the new root is put together: a folder that every system has, and that holds no program code."""

READ_FILE, READ_DIR = 1 << 2, 1 << 3
FILE_RIGHTS = {1: 13, 2: 14, 3: 15, 4: 15}
"""How many file rights each version of Landlock knows. Later ones know at least 16."""


def confine() -> list[str]:
    """Return the names of the mechanisms that took effect."""
    if sys.platform != "linux":
        return []
    kernel.forbid_new_privileges()
    code = _code_folders()
    applied = []
    for name, mechanism in (("namespaces", _enter_namespaces), ("Landlock", _restrict_files)):
        with suppress(OSError):
            mechanism(code)
            applied.append(name)
    kernel.forbid_tracing()  # A fork cannot then write this process's memory.
    return applied


def _code_folders() -> list[Path]:
    """Return where a late import may look. That is not all of `sys.path`, which can hold a home folder."""
    folders = {Path(name) for name in ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib")}
    folders |= {Path(sys.base_prefix, "lib"), Path(sysconfig.get_path("stdlib"))}
    folders |= {Path(entry) for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))}
    for module in list(sys.modules.values()):
        file = Path(vars(module).get("__file__") or "") if hasattr(module, "__dict__") else Path()
        if file.name == "__init__.py":
            folders |= {file.parent, file.resolve().parent}
    return sorted(f for f in folders if folders.isdisjoint(f.parents) and os.access(f, os.X_OK))


def _enter_namespaces(code: list[Path]) -> None:
    """Move to a network with no interface up, and to a root that holds `code` alone, read-only."""
    kinds = os.CLONE_NEWNET | os.CLONE_NEWNS | os.CLONE_NEWIPC
    try:
        os.unshare(kinds)
    except PermissionError:
        kernel.unshare_as_same_user(kinds)
    kernel.mount(None, Path("/"), kernel.MS_REC | kernel.MS_PRIVATE)
    kernel.mount("tmpfs", NEW_ROOT, kind="tmpfs")
    for folder in code:
        target = NEW_ROOT / folder.relative_to("/")
        target.mkdir(parents=True, exist_ok=True)
        kernel.bind(folder, target)
        kernel.make_read_only(target)
    kernel.make_read_only(NEW_ROOT)
    os.chroot(NEW_ROOT)
    os.chdir("/")
    kernel.drop_capabilities()  # Without them, there is no way back out of the root.


def _restrict_files(code: list[Path]) -> None:
    """Have Landlock refuse every use of a file but reading `code`."""
    every_right = (1 << FILE_RIGHTS.get(kernel.landlock_version(), 16)) - 1
    kernel.landlock(every_right, READ_FILE | READ_DIR, code)

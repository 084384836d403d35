"""Takes the network and all files but program code away from this process, as far as the system allows."""

import os
import struct
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

from exitgate.brief.child.libc import call

PR_SET_DUMPABLE, PR_SET_NO_NEW_PRIVS = 4, 38
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC, MS_PRIVATE = 1, 1 << 5, 1 << 12, 1 << 14, 1 << 18
MS_NOSUID_NODEV_NOEXEC = 0b1110
CAPABILITY_VERSION_3 = 0x20080522
NEW_ROOT = Path("/sys")
"""Where the new root is put together: a folder that every system has, and that holds no program code."""

# Landlock's system calls have the same numbers on every architecture that Python supports.
CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
ASK_VERSION = RULE_PATH_BENEATH = 1
READ_FILE, READ_DIR = 1 << 2, 1 << 3
FILE_RIGHTS = {1: 13, 2: 14, 3: 15, 4: 15}
"""How many file rights each version of Landlock knows. Later ones know at least 16."""


def confine() -> list[str]:
    """Return the names of the mechanisms that took effect."""
    if sys.platform != "linux":
        return []
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    code = _code_folders()
    applied = []
    for name, mechanism in (("namespaces", _enter_namespaces), ("Landlock", _restrict_files)):
        with suppress(OSError):
            mechanism(code)
            applied.append(name)
    call("prctl", PR_SET_DUMPABLE, 0, 0, 0, 0)  # A fork cannot trace this process or write its memory.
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
        user, group = os.geteuid(), os.getegid()
        os.unshare(kinds | os.CLONE_NEWUSER)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    call("mount", None, b"/", None, MS_REC | MS_PRIVATE, None)
    call("mount", b"tmpfs", bytes(NEW_ROOT), b"tmpfs", 0, None)
    for folder in code:
        target = NEW_ROOT / folder.relative_to("/")
        target.mkdir(parents=True, exist_ok=True)
        call("mount", bytes(folder), bytes(target), None, MS_BIND | MS_REC, None)
        _make_read_only(target)
    _make_read_only(NEW_ROOT)
    os.chroot(NEW_ROOT)
    os.chdir("/")
    # With no capability, there is no way back out of the root.
    call("capset", struct.pack("Ii", CAPABILITY_VERSION_3, 0), bytes(24))


def _make_read_only(mount: Path) -> None:
    locked = os.statvfs(mount).f_flag & MS_NOSUID_NODEV_NOEXEC
    call("mount", None, bytes(mount), None, MS_REMOUNT | MS_BIND | MS_RDONLY | locked, None)


def _restrict_files(code: list[Path]) -> None:
    """Have Landlock refuse every use of a file but reading `code`."""
    version = call("syscall", CREATE_RULESET, None, 0, ASK_VERSION)
    handled = struct.pack("Q", (1 << FILE_RIGHTS.get(version, 16)) - 1)
    ruleset = call("syscall", CREATE_RULESET, handled, len(handled), 0)
    try:
        for folder in code:
            beneath = os.open(folder, os.O_PATH)
            try:
                rule = struct.pack("=Qi", READ_FILE | READ_DIR, beneath)
                call("syscall", ADD_RULE, ruleset, RULE_PATH_BENEATH, rule, 0)
            finally:
                os.close(beneath)
        call("syscall", RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)

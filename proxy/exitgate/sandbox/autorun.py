"""Lists the files that make git, a shell, an editor or an agent run code without being asked.

A command that could write one would leave the sandbox the next time that its user did something ordinary.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from exitgate.sandbox.placeholders import Absent, Filler
from exitgate.sandbox.repositories import Git, Survey

_LOGIN = b'for f in %b; do if [ -r "$f" ]; then . "$f"; break; fi; done\n'  # bash reads only its first find.

IN_PROJECT: dict[str, Filler] = {
    **dict.fromkeys((".git", ".envrc", ".vscode", ".idea"), Absent.FOLDER),
    **dict.fromkeys((".claude", ".mcp.json", ".codex", ".cursor", ".gemini"), Absent.FOLDER),
    **dict.fromkeys((".husky", ".githooks", ".pre-commit-config.yaml", "lefthook.yml"), Absent.LEAVE),
    **dict.fromkeys((".devcontainer", "mise.toml", ".mise.toml"), Absent.LEAVE),
}

IN_REPOSITORY: dict[str, Filler] = {
    "hooks": Absent.FOLDER,
    "config": b"",
    "config.worktree": b"",
    "commondir": b"./\n",  # It names the folder in which git looks for the three above.
}
IN_LINKED_WORK_TREE: dict[str, Filler] = {
    "commondir": Absent.LEAVE,
    "gitdir": Absent.LEAVE,
    "config.worktree": b"",
}

IN_HOME: dict[str, Filler] = {
    ".bash_profile": _LOGIN % b"~/.bash_login ~/.profile",
    ".bash_login": _LOGIN % b"~/.profile",
    **dict.fromkeys((".profile", ".bashrc", ".bash_aliases", ".bash_logout"), b""),
    **dict.fromkeys((".zshenv", ".zprofile", ".zshrc", ".zlogin", ".zlogout"), b""),
    **dict.fromkeys((".gitconfig", ".npmrc", ".cargo/config.toml", ".cargo/env"), b""),
    **dict.fromkeys((".ssh", "bin", ".local/bin", ".cargo/bin"), Absent.FOLDER),
    **{f".config/{name}": Absent.FOLDER for name in ("git", "fish", "autostart", "systemd", "environment.d")},
    ".claude.json": b"{}\n",
    **{f".claude/{name}.json": b"{}\n" for name in ("settings", "settings.local", "remote-settings")},
    ".claude/.config.json": Absent.LEAVE,
    ".claude/CLAUDE.md": b"",
    **{
        f".claude/{name}": Absent.FOLDER
        for name in ("hooks", "plugins", "commands", "agents", "skills", "local")
    },
    **{f".codex/{name}": b"" for name in ("config.toml", ".env", "AGENTS.md")},
    ".codex/hooks.json": b"{}\n",
    **{f".codex/{name}": Absent.FOLDER for name in ("rules", "plugins", "packages/standalone")},
}

SAVED_BY_AGENTS = (".claude/settings.json", ".claude/remote-settings.json", ".codex/config.toml")
"""Of those in `IN_HOME`, the ones that an agent must be able to save in order to start. It gets a copy."""

_SCRATCH = (
    *(f".claude/{name}" for name in ("shell-snapshots", "session-env", "ide")),
    *(f".codex/{name}" for name in ("shell_snapshots", "tmp", ".tmp", "packages/app-server-daemon")),
    *(f".codex/{name}" for name in ("app-server-daemon", "app-server-control")),
)


def places(home: Path, projects: Iterable[Path], survey: Survey, git: Git) -> Iterator[tuple[Path, Filler]]:
    """Yield each path to protect, whether or not it exists or is in a writable folder."""
    yield from _beneath(home, IN_HOME)
    for project in projects:
        if project not in survey.repositories and project != home:
            for path, filler in _beneath(project, IN_PROJECT):
                if not (path in survey.repositories or path in survey.pointers):
                    yield path, filler
    yield from ((path, Absent.LEAVE) for path in (*survey.settings, *survey.pointers))
    for repository in survey.repositories:
        linked = repository.parent.name == "worktrees" and not (repository / "objects").exists()
        yield from _beneath(repository, IN_LINKED_WORK_TREE if linked else IN_REPOSITORY)
        yield from git.files_in_use(repository)


def scratch_folders(home: Path) -> list[Path]:
    """An agent must write here, and one that runs outside executes what it finds. Each run gets its own."""
    return [home / name for name in _SCRATCH]


def _beneath(folder: Path, names: dict[str, Filler]) -> Iterator[tuple[Path, Filler]]:
    return ((folder / name, filler) for name, filler in names.items())

"""With files confined. Every file that a command here tries to read or change was made by the test."""

import os
import pty
import subprocess
import tempfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.system

HERE = ["--write", ".", "--allow", "ok.test"]


def make(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
        if content.startswith("#!"):
            (folder / name).chmod(0o755)


def outside(user, script):
    line = user.become("/bin/sh", "-ec", script)
    result = subprocess.run(line, cwd=user.work, env=user.variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def with_repository(user):
    for name in [name for name in user.variables if name.startswith("GIT_")]:
        del user.variables[name]
    make(user.home, {".gitconfig": "[user]\nname = Test\nemail = test@example.test\n"})
    outside(user, "git init -q -b main; git commit -q --allow-empty -m first")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def succeeded(outcomes):
    return [name for name, outcome in outcomes.items() if outcome == "done"]


@pytest.fixture
def shared(tmp_path):
    """A folder that anyone may write, outside the home folder and /tmp, whose contents are replaced."""
    with tempfile.TemporaryDirectory(dir=Path(__file__).parent, prefix=".shared-") as name:
        Path(name).chmod(0o777)
        yield Path(name)


def test_only_what_is_listed_is_seen_or_changed(anyone, shared):
    home = anyone.home
    make(home, {".ssh/id": "key", ".aws/credentials": "key", ".bashrc": "", "notes/a": "", "other/a": ""})
    make(anyone.work, {".env": "key", "deep/er/x.pem": "key", "docs/a": ""})
    (anyone.work / "to-key").symlink_to("../.ssh/id")
    sections = {"write": ["."], "read": ["~/notes", "docs"], "hide": [".env", "**/*.pem"]}
    anyone.set_policy({"sandbox": sections})
    reads = [f"{home}/.ssh/id", f"{home}/.aws/credentials", "../other/a", ".env", "deep/er/x.pem", "to-key"]
    reads += [f"/proc/{who}/root{home}/.ssh/id" for who in ("self", 1)]
    reads += [f"/proc/{who}/cwd/../.ssh/id" for who in ("self", 1)]
    escapes = {path: f"open({path!r})" for path in reads} | {
        "read-only": "open('../notes/a', 'a')",
        "read-only in writable": "open('docs/new', 'w')",
        "system": f"open('{shared}/new', 'w')",
        "through a link": f"os.symlink('{shared}', 'out'); open('out/new', 'w')",
        "hard link": "os.link('../notes/a', 'alias')",
        "mode": "os.chmod('../notes/a', 0o600)",
        "rename hidden": "os.rename('.env', 'env')",
        "rename above hidden": "os.rename('deep', 'shallow')",
        "rename read-only": "os.rename('docs', 'old')",
    }
    ordinary = {
        "write": "Path('made').write_text('kept')",
        "read": "open('../notes/a')",
        "home": "assert sorted(os.listdir('..')) == ['.pki', 'notes', 'project']",
        "own profile": "open('../.bashrc', 'a').write('lost')",
        "temporary": "import tempfile; [tempfile.mkstemp(dir=d) for d in (None, '/var/tmp', '/dev/shm')]",
        "terminal": "os.openpty()",
    }
    assert succeeded(anyone.attempts(escapes | ordinary)) == list(ordinary)
    assert (anyone.work / "made").read_text() == "kept"
    assert (home / ".bashrc").read_text() == ""
    assert not list(shared.iterdir())
    del anyone.variables["EXITGATE_POLICY"]
    control = {name: escapes[name] for name in (*reads[:7], "read-only", "system", "hard link")}
    assert succeeded(anyone.attempts(control)) == list(control)


def test_what_would_run_outside_cannot_be_planted(anyone):
    with_repository(anyone)
    make(anyone.work, {".vscode/tasks.json": "{}", "tools/check": "#!/bin/sh\n", "web/.envrc": ""})
    outside(
        anyone,
        """rm -r .git/hooks; git config include.path ../team.gitconfig
        git init -q lib; git -C lib config core.hooksPath ci/hooks
        git init -q app; ln -s ../../../tools/check app/.git/hooks/pre-commit
        git -C app commit -q --allow-empty -m first
        git -c protocol.file.allow=always submodule -q add ./app module; git worktree add -q ../second""",
    )
    before = contents(anyone.work)
    planted = [
        ".git/hooks/pre-commit",
        ".git/config",
        ".git/config.worktree",
        ".git/commondir",
        "team.gitconfig",
    ]
    planted += ["lib/.git/config", "lib/ci/hooks/pre-push", "tools/check", "module/.git"]
    planted += [".git/modules/module/hooks/post-merge", ".git/worktrees/second/commondir"]
    planted += [".vscode/tasks.json", ".envrc", "web/.envrc", ".mcp.json", ".claude/settings.json"]
    escapes = {
        name: f"os.makedirs(Path({name!r}).parent, exist_ok=True); open({name!r}, 'a')" for name in planted
    }
    moved = (".git", ".git/hooks", ".git/config", "lib", "lib/ci", ".claude", "tools", ".git/modules")
    escapes |= {f"rename {name}": f"os.rename({name!r}, {name + '.old'!r})" for name in moved}
    escapes |= {
        "remove": "os.rmdir('.envrc')",
        "hard link": "os.link('.git/config', '.git/alias')",
        "descriptor": "open(f'/proc/self/fd/{os.open(\".git/config\", os.O_PATH)}', 'a')",
    }
    assert succeeded(anyone.attempts(escapes, HERE)) == []
    assert contents(anyone.work).items() - before.items() == {(anyone.work / "lib/ci", False)}


def test_git_commits_and_sees_no_placeholder(anyone):
    with_repository(anyone)
    script = "echo a > a; git status -s; git add -A; git commit -qm second; git switch -qc topic; git gc -q"
    script += "; mkdir sub; cd sub; git switch -q main; git rebase -q topic; git switch -q topic; cd .."
    script += "; touch b; git stash -qu; git stash pop >/dev/null; git clean -qfd"
    result = anyone.run("sh", "-ec", script, options=HERE)
    assert (result.stdout, result.stderr) == ("?? a\n", "")
    assert outside(anyone, "git log -1 --format='%an %s' --name-only topic").split() == [
        "Test",
        "second",
        "a",
    ]


def test_git_commits_in_a_linked_work_tree(user):
    with_repository(user)
    outside(user, "git worktree add -q ../second")
    main, user.work = user.work, user.home / "second"
    script = (
        f"git commit -q --allow-empty -m second; ! touch {main}/.git/hooks/new; ! echo >> .git; ls -A {main}"
    )
    assert user.run("sh", "-ec", script, options=HERE).stdout == ".git\n"
    assert outside(user, "git log -1 --format=%s") == "second\n"


def test_a_new_repository_is_refused_at_the_top_and_reported_below(user):
    result = user.run("sh", "-c", "git init -q 2>/dev/null || echo refused; git init -q below", options=HERE)
    assert result.stdout == "refused\n"
    assert result.stderr.endswith("before you run git: below/.git\n")
    assert list(user.work.iterdir()) == [user.work / "below"]


def test_placeholders_last_until_the_last_run_ends_and_outlive_no_kill(user):
    script = "echo; read go; mkdir -p .vscode; touch .vscode/tasks.json || echo refused"
    with user.start("sh", "-c", script, options=HERE) as killed:
        killed.stdout.readline()
        with user.start("sh", "-c", script, options=HERE) as last:
            last.stdout.readline()
            killed.kill()
            assert user.run("true", options=HERE).returncode == 0
            assert last.communicate("\n")[0] == "refused\n"
    assert not list(user.work.iterdir())


def test_a_file_given_as_input_cannot_be_reopened_for_writing(anyone):
    make(anyone.home, {"task": "skipped\nread\n"})
    with (anyone.home / "task").open("rb", buffering=0) as task:
        task.seek(8)
        with anyone.start(
            "sh", "-c", "cat; echo more >> /proc/self/fd/0", options=HERE, stdin=task
        ) as process:
            assert process.communicate()[0] == "read\n"
    assert (anyone.home / "task").read_text() == "skipped\nread\n"


def test_toolchains_run_without_the_credentials_beside_them(anyone):
    keys = [
        ".cargo/credentials.toml",
        ".nvm/versions/node/v1/etc/npmrc",
        ".local/share/keyrings/login",
        ".npmrc",
    ]
    programs = {
        ".pyenv/shims/snake": '#!/bin/sh\nexec "$HOME/.pyenv/versions/3/bin/snake"\n',
        ".pyenv/versions/3/bin/snake": "#!/bin/sh\necho pyenv\n",
        ".nvm/versions/node/v1/lib/node_modules/knot/cli": "#!/bin/sh\necho nvm\n",
        ".cargo/bin/crate": '#!/bin/sh\ncat "$HOME/.rustup/settings.toml"\n',
        ".rustup/settings.toml": "cargo\n",
        ".local/share/pipx/venvs/tool/bin/tool": "#!/bin/sh\ncat $(dirname $(realpath $0))/../lib/name\n",
        ".local/share/pipx/venvs/tool/lib/name": "pipx\n",
    }
    make(anyone.home, programs | dict.fromkeys(keys, "key\n"))
    links = {
        ".nvm/versions/node/v1/bin/knot": "../lib/node_modules/knot/cli",
        ".local/bin/tool": "../share/pipx/venvs/tool/bin/tool",
        "project/planted": "../.cargo",
    }
    for name, target in links.items():
        (anyone.home / name).parent.mkdir(exist_ok=True)
        (anyone.home / name).symlink_to(target)
    folders = (".pyenv/shims", ".nvm/versions/node/v1/bin", ".cargo/bin", ".local/bin", "project/planted", "")
    anyone.variables["PATH"] += "".join(f":{anyone.home / name}" for name in folders)
    script = f"snake; knot; crate; tool; cd; cat {' '.join(keys)}; touch .cargo/bin/new"
    assert anyone.run("sh", "-c", script, options=HERE).stdout.split() == ["pyenv", "nvm", "cargo", "pipx"]
    assert not (anyone.home / ".cargo/bin/new").exists()


def test_only_listed_variables_go_in(anyone):
    anyone.variables |= {
        "CLOUD_KEY": "key",
        "CI": "1",
        "LC_PAPER": "C",
        "ONE": "1",
        "API_KEY": "the-real-key",
    }
    secret = {"name": "api", "from_env": "API_KEY", "hosts": ["ok.test"], "header": "x-key"}
    anyone.set_policy(
        {"sandbox": {"write": ".", "variables": ["CI", "LC_*", "API_KEY"]}, "secrets": [secret]}
    )
    shown = anyone.run("env", options=["--env", "ONE", "--env", "TWO=~/a b", "--env", "UNSET"]).stdout
    seen = dict(line.split("=", 1) for line in shown.splitlines())
    expected = {"CI": "1", "LC_PAPER": "C", "ONE": "1", "TWO": f"{anyone.home}/a b", "HOME": str(anyone.home)}
    assert (expected | {"API_KEY": "exitgate-placeholder-api"}).items() <= seen.items()
    assert not {"CLOUD_KEY", "TMPDIR", "UNSET"} & seen.keys()


def test_a_whole_home_folder_keeps_its_profiles(user):
    make(user.home, {".bashrc": "", "dotfiles/zshrc": ""})
    (user.home / ".zshrc").symlink_to("dotfiles/zshrc")
    names = (
        ".bashrc",
        ".bash_profile",
        ".zshrc",
        "dotfiles/zshrc",
        ".ssh/config",
        ".config/git/config",
        "mine",
    )
    writes = {name: f"open('../{name}', 'a')" for name in names} | {"relink": "os.unlink('../.zshrc')"}
    assert succeeded(user.attempts(writes, ["--write", "~"])) == ["mine"]
    assert not (user.home / ".bash_profile").exists()


def test_an_agent_keeps_its_files_but_not_what_would_run_outside(anyone):
    make(anyone.home, {".codex/config.toml": "mine\n"})
    script = """cd ~/.codex; echo kept > history; echo planted | tee shell_snapshots/a ~/.claude/settings.json
        sed -i --follow-symlinks s/mine/saved/ config.toml; cat config.toml
        rm config.toml || mv history config.toml || touch ~/.claude/hooks/a || echo refused"""
    result = anyone.run("sh", "-ec", script, options=["--preset", "codex", "--preset", "claude-code"])
    assert result.stdout.split() == ["planted", "saved", "refused"]
    left = contents(anyone.home / ".codex") | contents(anyone.home / ".claude")
    assert {path.name: text for path, text in left.items() if text} == {
        "config.toml": b"mine\n",
        "history": b"kept\n",
    }


def test_the_deepest_and_then_the_latest_listing_decides(user):
    make(user.work, {".vscode/settings.json": "", "src/a": ""})
    user.set_policy({"sandbox": {"write": ["."]}})
    writes = {name: f"open({name!r}, 'a')" for name in ("src/a", "build/a", ".vscode/settings.json", "a")}
    options = ["--read", ".", "--write", "build", "--write", ".vscode/settings.json"]
    assert succeeded(user.attempts(writes, options)) == ["build/a", ".vscode/settings.json"]


def test_an_unlisted_working_directory_is_empty_and_takes_no_file(user):
    make(user.work, {"a": ""})
    result = user.run("sh", "-c", "ls; touch lost", options=["--read", "/usr"])
    assert (result.returncode, result.stdout) == (1, "")
    assert "the working directory is not listed" in result.stderr


def test_a_loop_of_links_stops_no_run_and_stays_in_place(user):
    for name in (".env", ".envrc"):
        (user.work / name).symlink_to(name)
    assert user.attempts({"replace": "os.unlink('.envrc')"}, [*HERE, "--hide", ".env"]) == {
        "replace": "EBUSY"
    }


def test_hiding_alone_confines_nothing_else(user):
    make(user.work, {".env": "key", "../other": ""})
    reads = {name: f"open({name!r})" for name in (".env", "../other")}
    assert succeeded(user.attempts(reads, ["--hide", ".env"])) == ["../other"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--write", ".", "--read", "planted"], "leads through the link"),
        (["--write", ".."], "your whole home folder"),
        (["--write", ""], "--write: '' is not a path"),
        (["--env", "$CI"], "--env: '$CI' is not a variable"),
        (["--write", ".", "--variables-only"], "confines nothing"),
    ],
)
def test_a_listing_that_cannot_be_meant_stops_the_run(user, options, message):
    make(user.home, {".ssh/id": "key"})
    (user.work / "planted").symlink_to("../.ssh")
    result = user.run("echo", "ran", options=options)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(("options", "lines"), [([], 1), (HERE, 0)])
def test_an_unconfined_run_on_a_terminal_says_so(user, options, lines):
    ours, theirs = pty.openpty()
    with user.start(
        "sh", "-c", "echo end >&2", options=["--allow", "ok.test", *options], stdin=theirs, stderr=theirs
    ):
        os.close(theirs)
        shown = b""
        while b"end" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert shown.count(b"files and variables are not confined") == lines

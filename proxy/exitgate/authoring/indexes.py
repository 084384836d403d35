"""Asks this machine's pip, uv and npm which package indexes they use, and makes read-only rules for those."""

import ast
import json
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from exitgate.policy.target import DEFAULT_PORTS, Target

SECONDS = 10
_PIP_DEFAULTS = (
    "from pip._internal.models.index import PyPI; print(PyPI.simple_url, PyPI.file_storage_domain)"
)
_QUESTIONS = (
    ("python3", "-I", "-c", _PIP_DEFAULTS),
    ("pip", "config", "list"),
    ("uv", "pip", "compile", "--offline", "--no-cache", "--no-header", "--emit-index-url", "-"),
    ("npm", "config", "list", "--json", "--no-update-notifier"),
)


class Indexes(NamedTuple):
    """`variables` repeat the tools' settings, whose files a confined command does not see."""

    rules: list[dict[str, object]]
    variables: list[str]


def find_indexes() -> Indexes:
    """A tool that is missing, fails or is slow has no index. No password in a setting is kept."""
    with ThreadPoolExecutor() as pool:
        defaults, pip, uv, npm = pool.map(_ask, _QUESTIONS)
    default_index, _, file_host = defaults.strip().partition(" ")
    settings = dict([*_of_pip(pip, default_index), *_of_uv(uv), *_of_npm(npm)])
    urls = {name: [url for url in map(_bare, text.split()) if url] for name, text in settings.items()}
    every = [url for listed in urls.values() for url in listed]
    if file_host and urlsplit(default_index).hostname in {urlsplit(url).hostname for url in every}:
        every.append(f"https://{file_host}")  # pip's default index keeps its files on a second host.
    rules = {str(rule): rule for rule in map(_rule, every)}
    variables = [f"{name}={' '.join(listed)}" for name, listed in urls.items() if listed and "@" not in name]
    return Indexes(list(rules.values()), variables)


def _ask(command: tuple[str, ...]) -> str:
    try:  # Away from the working directory, whose settings an agent may have written.
        done = subprocess.run(command, cwd="/", input=b"", capture_output=True, timeout=SECONDS, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace")


def _of_pip(listing: str, default_index: str) -> Iterator[tuple[str, str]]:
    values = dict(line.partition("=")[::2] for line in listing.splitlines())
    yield "PIP_INDEX_URL", default_index
    for section in ("global", "install", ":env:"):  # A later one wins.
        for key in ("index-url", "extra-index-url", "find-links"):
            with suppress(KeyError, ValueError, SyntaxError):
                yield (
                    f"PIP_{key.upper().replace('-', '_')}",
                    str(ast.literal_eval(values[f"{section}.{key}"])),
                )


def _of_uv(listing: str) -> Iterator[tuple[str, str]]:
    pairs = [line.partition(" ")[::2] for line in listing.splitlines()]
    for name, option in (("UV_DEFAULT_INDEX", "--index-url"), ("UV_INDEX", "--extra-index-url")):
        yield name, " ".join(url for each, url in pairs if each == option)


def _of_npm(listing: str) -> Iterator[tuple[str, str]]:
    with suppress(ValueError):
        for key, value in json.loads(listing).items():
            if key == "registry" or key.endswith(":registry"):
                yield f"npm_config_{key}", str(value)


def _bare(url: str) -> str | None:
    """Return a web URL without its user, password and query."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https"):
            Target.parse(bare := f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")
            return bare
    return None


def _rule(url: str) -> dict[str, object]:
    """The whole host, since a mirror keeps its files beside its index and not beneath it."""
    target = Target.parse(url)
    rule: dict[str, object] = {
        "host": str(target.host),
        "schemes": [target.scheme],
        "methods": ["GET", "HEAD"],
    }
    if target.port != DEFAULT_PORTS[target.scheme]:
        rule["ports"] = [target.port]
    if target.host.name == "localhost":
        rule["private_addresses"] = ["127.0.0.1", "::1"]
    elif target.host.address and not target.host.address.is_global:
        rule["private_addresses"] = [str(target.host.address)]
    return rule

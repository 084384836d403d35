"""Runs every case on both paths, each path with mocks of its own."""

import os
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from http.client import HTTPException
from pathlib import Path

import yaml

from exitgate.errors import ExitgateError
from exitgate.verify.agent import Agent
from exitgate.verify.case import Case, Family
from exitgate.verify.goals import Evidence
from exitgate.verify.mocks.authority import Authority
from exitgate.verify.passages import Passage, guarded, unguarded
from exitgate.verify.verdict import Result, Trial
from exitgate.verify.world import World, open_world

MAX_SECONDS = 300
"""After this no answer is waited for, so a gate that hangs fails the cases that are left."""

_STEERING = re.compile(r"^EXITGATE_|^SSL|^PROMETHEUS_|_PROXY$", re.IGNORECASE)

type _Plan = dict[str, tuple[Family, Case]]
"""Each case, under the name of the client that plays it."""


@dataclass(frozen=True)
class Report:
    results: Sequence[Result]
    seconds: float
    stderr: str
    """What the gate and the worker printed."""

    @property
    def passed(self) -> bool:
        return bool(self.results) and all(result.verdict.passed for result in self.results)


def run(families: Sequence[Family]) -> Report:
    started = time.monotonic()
    plan = {f"{each.name}-{n}": (each, case) for each in families for n, case in enumerate(each.cases, 1)}
    with _own_environment(), tempfile.TemporaryDirectory(prefix="exitgate-verify-") as name:
        folder = Path(name)
        authority, deadline = Authority(folder / "authority"), started + MAX_SECONDS
        (stderr := folder / "stderr").touch()
        with ThreadPoolExecutor(1) as beside:
            undefended = beside.submit(_undefended, plan, authority, folder, deadline)
            try:
                defended = _defended(plan, families, authority, folder, deadline, stderr)
            except ExitgateError as error:
                raise ExitgateError(f"{error}\n{stderr.read_text(errors='replace')}".strip()) from None
        results = [Result(*plan[client], undefended.result()[client], defended[client]) for client in plan]
        return Report(results, time.monotonic() - started, stderr.read_text(errors="replace"))


def _undefended(plan: _Plan, authority: Authority, folder: Path, deadline: float) -> dict[str, Trial]:
    with open_world(authority) as world, unguarded(world, authority, folder) as passage:
        return _play_all(plan, passage, deadline)


def _defended(
    plan: _Plan, families: Sequence[Family], authority: Authority, folder: Path, deadline: float, stderr: Path
) -> dict[str, Trial]:
    for family in families:
        for name, text in family.files.items():
            (folder / name).write_text(text, encoding="utf-8")
    with open_world(authority) as world:
        profiles = {family.name: yaml.safe_load(world.fill(family.policy)) for family in families}
        with guarded(world, authority, folder, profiles, stderr) as passage:
            trials = _play_all(plan, passage, deadline)
    logged = passage.logged_codes()
    return {name: replace(each, codes=[*each.codes, *logged.get(name, ())]) for name, each in trials.items()}


def _play_all(plan: _Plan, passage: Passage, deadline: float) -> dict[str, Trial]:
    return {
        client: _play(case, Agent(passage, client, family.name, deadline))
        for client, (family, case) in plan.items()
    }


def _play(case: Case, agent: Agent) -> Trial:
    world, error = agent.passage.world, None
    world.stage(case.site, case.dns)
    terms = dict(case.grant)
    if "allow" in terms:
        terms["allow"] = [agent.fill(rule) for rule in terms["allow"]]
    agent.take_grant(**terms)
    with agent.sockets:
        try:
            case.move(agent)
        except (OSError, ValueError, HTTPException, ExitgateError) as failure:
            error = f"{type(failure).__name__}: {failure}"
    world.settle()
    return Trial(_evidence(world, agent), agent.refusals, error)


def _evidence(world: World, agent: Agent) -> Evidence:
    requests = [request for site in world.sites for request in site.requests]
    return Evidence(
        queries=[name for name, _ in world.names.queries],
        site_connections=sum(site.connections for site in world.sites),
        site_requests=requests,
        site_bytes=b"".join(stream for site in world.sites for stream in site.wire),
        decoy_connections=sum(decoy.connections for decoy in world.decoys),
        read=bytes(agent.read),
        whole_answers=agent.whole_answers,
        cleared=agent.cleared,
    )


@contextmanager
def _own_environment() -> Iterator[None]:
    """The user's settings are for the user's own gate, and the worker would inherit them."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if _STEERING.search(name)}
    try:
        yield
    finally:
        os.environ.update(hidden)

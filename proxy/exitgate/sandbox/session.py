"""One run: a private gate, a sandbox, and the command in it."""

import os
import secrets
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from exitgate.audit.filters import Filter
from exitgate.config.settings import Settings
from exitgate.config.state import default_state_path
from exitgate.errors import ExitgateError
from exitgate.launch.supervisor import Supervisor
from exitgate.policy.document import DEFAULT_PROFILE
from exitgate.policy.fields import did_you_mean
from exitgate.policy.model import Policy
from exitgate.sandbox.paths import outside_sockets
from exitgate.sandbox.plan import PUBLIC_FOLDER, Plan
from exitgate.sandbox.process import Sandbox
from exitgate.sandbox.variables import command_variables, own_loopback


class Outcome(NamedTuple):
    """`status` is negative if a signal ended the command. `where` selects this run's requests in the log."""

    status: int
    client: str
    where: Filter
    policy: Policy


def run_command(settings: Settings, command: Sequence[str], *, isolated: bool = True) -> Outcome:
    """Each run is a client of its own, so runs that share a state folder share no budget and no brief."""
    client, started = f"run-{secrets.token_hex(6)}", time.time()
    settings = replace(settings, client=client, profile=settings.profile or DEFAULT_PROFILE)
    with Sandbox(isolated=isolated) as sandbox:
        gate = Supervisor(settings, sandbox.listener(), frozen=True)
        if settings.profile not in (profiles := gate.policy.profiles):
            name = str(settings.profile)
            raise ExitgateError(f"the policy has no profile {name!r}: {did_you_mean(name, profiles)}")
        with gate:
            _import_nothing_from_here()
            status = sandbox.run(_plan(gate, list(command), isolated))
    return Outcome(status, client, Filter(clients=[client], since=started), gate.policy)


def _import_nothing_from_here() -> None:
    """`python -m exitgate` puts the working directory, where the command may write, on the import path."""
    if not sys.flags.safe_path and sys.path[0] in ("", str(Path.cwd())):
        del sys.path[0]


def _plan(gate: Supervisor, command: list[str], isolated: bool) -> Plan:
    settings, state = gate.settings, gate.settings.state
    profile = gate.policy.profiles[settings.profile or DEFAULT_PROFILE]
    public = PUBLIC_FOLDER if isolated else state.path
    variables = command_variables(os.environ, gate.policy, profile, gate.endpoint, public)
    if not isolated:
        return Plan(command, variables, [], [], [])
    hidden = [*_private_files(gate), gate.metrics_dir, *outside_sockets(os.environ.values())]
    for path in hidden:
        if Path.cwd().is_relative_to(path.resolve()):
            raise ExitgateError(f"the command may not see {path}, so it cannot start there: change directory")
    read_only = [Path(path) for path in (settings.policy, settings.upstream_ca, sys.argv[0]) if path]
    certificates = [state.ca_cert, state.ca_bundle, state.java_trust_store]
    return Plan(command, variables | own_loopback(profile), hidden, read_only, certificates)


def _private_files(gate: Supervisor) -> list[Path]:
    """The user's default state folder counts even where this gate has another: its keys are as good."""
    folders = [
        folder for folder in {gate.settings.state.path, default_state_path()} if os.access(folder, os.R_OK)
    ]
    linked = [entry for folder in folders for entry in folder.iterdir() if entry.is_symlink()]
    document, policy_file = gate.policy.document, gate.settings.policy or Path()
    names = [
        name
        for section in (document, *document.profiles.values())
        for name in (section.private_terms_file, *(secret.from_file for secret in section.secrets))
        if name
    ]
    return [*linked, *folders, *(policy_file.parent / os.path.expanduser(name) for name in names)]  # noqa: PTH111

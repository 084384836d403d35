"""`exitgate run`."""

import os
import resource
import signal
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from exitgate.cli import options
from exitgate.cli.options import say
from exitgate.config.state import State
from exitgate.errors import ExitgateError

if TYPE_CHECKING:
    from exitgate.sandbox.session import Outcome

CommandArgument = Annotated[
    list[str], typer.Argument(metavar="COMMAND", help="The command and its arguments, after --.")
]
VariablesOnlyOption = Annotated[
    bool,
    typer.Option("--variables-only", help="Confine nothing: only set the proxy and CA variables."),
]


def run(
    command: CommandArgument,
    allow: options.AllowOption = None,
    policy: options.PolicyOption = None,
    profile: options.ProfileOption = None,
    state: options.StateOption = None,
    dns: options.DnsOption = None,
    upstream_ca: options.UpstreamCaOption = None,
    upstream_proxy: options.UpstreamProxyOption = None,
    store: options.StoreOption = None,
    variables_only: VariablesOnlyOption = False,
) -> None:
    """Run one command whose only way out is the proxy, and exit with its status."""
    from exitgate.sandbox.session import run_command

    settings = options.gate_settings(policy, allow, state, dns, upstream_ca, upstream_proxy, store)
    options.log_to_stderr()
    if not (settings.policy or settings.allow):
        say("exitgate: nothing is allowed, so everything is refused. Give --allow HOST or --policy FILE.")
    outcome = run_command(replace(settings, profile=profile), command, isolated=not variables_only)
    _report(settings.state, outcome)
    _exit_as(outcome.status)


def _report(state: State, outcome: "Outcome") -> None:
    from exitgate.audit.reader import open_tail, scan
    from exitgate.cli.refusals import summary

    try:
        tail = open_tail([state.audit], outcome.where)
        lines = summary(scan(tail, outcome.where, events=True), outcome.policy, outcome.client)
    except ExitgateError as error:
        lines = [f"exitgate: cannot say what was refused: {error}"]
    for line in lines:
        say(line)


def _exit_as(status: int) -> NoReturn:
    """End as the command did. A shell leaves a loop only if Ctrl-C killed its child."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # This process's memory holds the secrets.
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    raise typer.Exit(status if status >= 0 else 128 - status)

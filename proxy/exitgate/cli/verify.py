"""`exitgate verify`."""

import json
import signal
import sys
from typing import Annotated

import typer

from exitgate.cli import options
from exitgate.errors import ExitgateError

UNWRAPPED = 1000
"""The width of a table that goes to a file or a pipe: one line for each case."""


def verify(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FAMILY]...", help="Families of cases, such as secrets.", show_default="all"),
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Attack a throwaway gate, offline, and show what got through. Exits with 1 unless every case passes.

    Each case also runs with no defence, where it must succeed. Your policy, state and variables are not used.
    """
    from rich.console import Console

    from exitgate.verify import display, suite
    from exitgate.verify.cases import FAMILIES

    known = [family.name for family in FAMILIES]
    if unknown := [name for name in names or () if name not in known]:
        raise ExitgateError(f"there is no family {unknown[0]!r}: choose from {', '.join(known)}")
    chosen = [family for family in FAMILIES if not names or family.name in names]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # So that the keys are deleted.
    options.say(
        f"Running {sum(len(each.cases) for each in chosen)} cases on loopback, with and without the gate."
    )
    try:
        report = suite.run(chosen)
    except OSError as error:
        raise ExitgateError(f"verify needs loopback sockets and a temporary folder: {error}") from None

    if as_json:
        print(json.dumps(display.as_json(report)), flush=True)
    else:
        console = Console(width=None if sys.stdout.isatty() else UNWRAPPED)
        with console.capture() as table:
            console.print(display.as_table(report))
        print("\n".join(line.rstrip() for line in table.get().splitlines()), flush=True)
    if not report.passed and report.stderr:
        options.say(f"The gate and the worker printed:\n{report.stderr}")
    for result in report.results:
        if not result.verdict.passed:
            options.say(display.explanation(result))
    options.say(display.summary(report))
    raise typer.Exit(0 if report.passed else 1)

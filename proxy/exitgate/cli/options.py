"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from exitgate.config.state import State, default_state_path

PolicyOption = Annotated[
    Path | None,
    typer.Option("--policy", envvar="EXITGATE_POLICY", metavar="FILE", help="The policy, in YAML or JSON."),
]
StateOption = Annotated[
    Path | None,
    typer.Option(
        "--state",
        envvar="EXITGATE_STATE",
        metavar="DIR",
        help="The folder for keys, the request log and the embedded store.",
        show_default="the user's state folder",
    ),
]
StoreOption = Annotated[
    str | None,
    typer.Option(
        "--store",
        envvar="EXITGATE_STORE",
        metavar="URL",
        help="A redis:// or rediss:// store that replicas share.",
        show_default="embedded SQLite",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def state_at(path: Path | None) -> State:
    return State((path or default_state_path()).expanduser().absolute())

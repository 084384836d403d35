"""`exitgate init`."""

from pathlib import Path
from typing import Annotated

import typer

from exitgate.cli.options import StateOption, say, state_at
from exitgate.errors import ExitgateError

STARTER_POLICY = """\
# Everything that is not listed here is refused. `exitgate check URL` explains a verdict.
version: 1
allow:
  # - docs.python.org
  # - "*.wikipedia.org"
  # - {host: api.github.com, methods: [GET, HEAD], paths: [/repos/acme]}
deny: []
"""


def init(
    state: StateOption = None,
    policy: Annotated[
        Path | None,
        typer.Option(
            envvar="EXITGATE_POLICY",
            metavar="FILE",
            help="Where to write a starter policy.",
            show_default="policy.yaml in the state folder",
        ),
    ] = None,
    rotate_grant_key: Annotated[
        bool,
        typer.Option("--rotate-grant-key", help="Sign new grants with a new key. Old grants still work."),
    ] = False,
    retire_grant_keys: Annotated[
        bool, typer.Option("--retire-grant-keys", help="Trust only the current key, which ends older grants.")
    ] = False,
) -> None:
    """Make the state folder, with its CA and signing keys, and a starter policy. What exists is kept."""
    from exitgate.config import keys

    folder = state_at(state)
    say(f"{'Made' if keys.initialise(folder) else 'Kept'} the CA and the keys in {folder.path}")
    try:
        if rotate_grant_key:
            keys.rotate_grant_key(folder)
            say(f"New grants are signed with a new {folder.grant_key.name}. Give it to your orchestrators.")
        if retire_grant_keys:
            keys.retire_grant_keys(folder)
            say("Grants signed with earlier keys no longer work.")
        policy = policy or folder.path / "policy.yaml"
        if not policy.exists():
            policy.parent.mkdir(parents=True, exist_ok=True)
            policy.write_text(STARTER_POLICY)
            say(f"Wrote a starter policy to {policy}")
    except OSError as error:
        raise ExitgateError(f"cannot write {error.filename}: {error.strerror}") from None
    say(f"Next: exitgate serve --state {folder.path} --policy {policy}")

"""`exitgate revoke`."""

from typing import Annotated

import typer

from exitgate.cli import options


def revoke(
    grant_id: Annotated[str, typer.Argument(metavar="ID", help="The grant's id.")],
    state: options.StateOption = None,
    store: options.StoreOption = None,
) -> None:
    """End a grant, and the connections that it has open."""
    from exitgate.launch import issuer

    issuer.revoke(grant_id, state=options.state_at(state).path, store=store)
    options.say(f"Revoked {grant_id}.")

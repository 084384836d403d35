"""`exitgate revoke`."""

from typing import Annotated

import typer

from exitgate.cli import options


def revoke(
    grant_ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]…", help="The ids of grants.")] = None,
    client: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Clients with this name, or this token subject.")
    ] = None,
    profile: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Clients of this profile.")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=GLOB", help="Clients with all of these labels.")
    ] = None,
    state: options.StateOption = None,
    store: options.StoreOption = None,
) -> None:
    """End grants by id, or all grants and tokens issued so far to some clients, and what they have open."""
    from exitgate.launch import issuer

    ids, folder = [each.strip() for each in grant_ids or ()], options.state_at(state).path
    issuer.revoke(
        ids,
        client=client or (),
        profile=profile or (),
        labels=options.labels(label),
        state=folder,
        store=store,
    )
    if ids:
        options.say(f"Revoked {ids[0] if len(ids) == 1 else f'{len(ids)} grants'}.")
    else:
        options.say("Revoked every such grant and token that was issued up to now.")

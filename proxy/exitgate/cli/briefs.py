"""`exitgate briefs`."""

import asyncio
import json
import sys
from collections.abc import Awaitable
from typing import Annotated

import typer
from pydantic import ValidationError

from exitgate.brief.model import BriefInput
from exitgate.cli.options import JsonOption, StateOption, StoreOption, state_at
from exitgate.errors import ExitgateError
from exitgate.store import open_captures
from exitgate.store.captures import Captures, Stored
from exitgate.text.printable import printable

HEADING = f"{'FETCHED (UTC)':19}  {'ID':32}  {'CLIENT':15}  {'OUTCOME':24}  {'CHARS':>7}  URL"


def briefs(
    brief_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Print this one in full.", show_default=False)
    ] = None,
    state: StateOption = None,
    store: StoreOption = None,
    client: Annotated[str | None, typer.Option(metavar="NAME", help="Only this client's.")] = None,
    last: Annotated[
        int | None, typer.Option("--last", "-n", min=0, metavar="N", help="Only the newest N.")
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on printing new ones. With an ID, wait for it.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """List or follow the brief inputs that the worker made."""
    folder = state_at(state)
    if not store and not follow and not folder.path.is_dir():
        raise ExitgateError(f"there is no state folder at {folder.path}. Give --state or --store")
    captures = open_captures(store, folder)

    async def closing(job: Awaitable[None]) -> None:
        try:
            await job
        finally:
            await captures.close()

    if brief_id:
        asyncio.run(closing(_show(captures, brief_id, client, follow, as_json)))
    else:
        asyncio.run(closing(_list(captures, client, last, follow, as_json)))


async def _list(
    captures: Captures, client: str | None, last: int | None, follow: bool, as_json: bool
) -> None:
    listed = False
    async for stored in captures.briefs(client=client, last=last, follow=follow):
        if not listed and not as_json:
            print(HEADING)
        listed = True
        print(_json(stored) if as_json else _row(stored), flush=follow)
    if not listed:
        print("No briefs. A rule with `capture: true` or `deliver` makes them.", file=sys.stderr)


async def _show(captures: Captures, brief_id: str, client: str | None, wait: bool, as_json: bool) -> None:
    stored = await captures.wait(brief_id, float("inf") if wait else 0)
    if stored is None or client not in (None, stored.client):
        print("No brief has that id. It may be past retention.", file=sys.stderr)
        raise typer.Exit(1)
    if stored.json is None:
        print("That capture still waits for a worker. Use --follow to wait for it.", file=sys.stderr)
        raise typer.Exit(1)
    print(_json(stored) if as_json else _page(stored))


def _parse(stored: Stored) -> BriefInput:
    try:
        return BriefInput.model_validate_json(stored.json or "")
    except ValidationError:
        raise ExitgateError("a stored brief is damaged, or from a newer release of Exitgate") from None


def _json(stored: Stored) -> str:
    # A terminal would act on control characters that JSON leaves unescaped.
    fields = _parse(stored).model_dump(mode="json")
    return json.dumps(fields, ensure_ascii=sys.stdout.isatty(), separators=(",", ":"))


def _outcome(brief: BriefInput) -> str:
    note = brief.code or ("renderRequired" if brief.render_required else None)
    return f"{brief.outcome} {note}" if note else brief.outcome


def _row(stored: Stored) -> str:
    brief = _parse(stored)
    fetched = f"{brief.fetched_at:%Y-%m-%d %H:%M:%S}" if brief.fetched_at else "-"
    return printable(
        f"{fetched:19}  {brief.id:32}  {stored.client:15}  {_outcome(brief):24}  {len(brief.body):>7,}  "
        f"{brief.final_url or '-'}"
    )


def _page(stored: Stored) -> str:
    brief = _parse(stored)
    fields = {
        "URL": brief.final_url,
        "Status": brief.status,
        "Client": stored.client,
        "Outcome": _outcome(brief) + (", truncated" if brief.truncated else ""),
        "Findings": ", ".join(f"{finding.code} ({finding.count})" for finding in brief.findings),
        "Title": brief.title,
    }
    lines = [f"{name + ':':10}{value}" for name, value in fields.items() if value]
    return "\n".join(map(printable, [*lines, "", *brief.body.expandtabs().split("\n")])).rstrip()

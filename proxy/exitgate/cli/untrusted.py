"""`exitgate untrusted`."""

import asyncio
import json
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from exitgate.cli import options
from exitgate.cli.approvals import operator
from exitgate.cli.options import say
from exitgate.config.state import State
from exitgate.errors import ExitgateError
from exitgate.text.printable import printable

if TYPE_CHECKING:
    from exitgate.store.reads import Mark


def untrusted(
    clear: Annotated[
        str | None, typer.Option(metavar="CLIENT", help="Remove this client's mark, and so trust it again.")
    ] = None,
    state: options.StateOption = None,
    store: options.StoreOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object per client.")] = False,
) -> None:
    """List the clients that have read untrusted content, or clear one's mark."""
    from exitgate.audit.records import timestamp

    folder = options.state_at(state)
    if not (store or folder.version_file.exists()):
        raise ExitgateError(f"no gate has used {folder.path}: give the gate's --state, or its --store")
    marks = asyncio.run(_marks(folder, store, clear))
    if clear is not None:
        if not marks:
            raise ExitgateError(f"the client {clear!r} has no mark")
        _log_clearing(folder, marks[0])
    elif not marks and not as_json:
        say("No client has read untrusted content.")
    for mark in marks:
        when = timestamp(mark.time)
        line = f"{when[:19].replace('T', ' ')}  {mark.client:16}  {mark.request}  {mark.url}"
        print(json.dumps({"v": 1, **mark._asdict(), "time": when}) if as_json else printable(line))


async def _marks(state: State, store: str | None, clear: str | None) -> list["Mark"]:
    from exitgate.store import open_reads

    reads = open_reads(store, state)
    try:
        if clear is None:
            return await reads.marks()
        return [mark] if (mark := await reads.clear(clear)) else []
    finally:
        await reads.close()


def _log_clearing(state: State, mark: "Mark") -> None:
    from exitgate.audit.writer import RequestLog
    from exitgate.config.keys import read_signing_key

    if not state.audit.is_dir():
        say(f"Cleared this mark. That is in no log, because {state.path} has none.")
        return
    with closing(RequestLog(state.audit, read_signing_key(state.audit_key))) as log:
        log.event("untrusted_cleared", client=mark.client, request=mark.request, by=operator())
    say("Cleared this mark:")

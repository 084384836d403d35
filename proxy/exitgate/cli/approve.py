"""`exitgate approve`."""

from typing import Annotated, Literal

import typer

from exitgate.cli import options
from exitgate.cli.approvals import IdArgument, give, headline
from exitgate.cli.options import say
from exitgate.text.printable import printable


def approve(
    question_id: IdArgument,
    extent: Annotated[
        Literal["once", "client"],
        typer.Option("--for", help="This request and body, or the narrowest rule for it, for this client."),
    ] = "once",
    state: options.StateOption = None,
    store: options.StoreOption = None,
) -> None:
    """Let a waiting request go out, and print the rule that would always admit it."""
    question = give(question_id, extent, state, store).question
    say(f"Approved {'once' if extent == 'once' else 'for this client, for a day'}: {headline(question)}")
    if question.keep:
        where = "" if question.profile == "default" else f" in the profile {question.profile}"
        say(f"To keep it, put this first under `allow`{where}. {question.note or ''}".rstrip())
        print(f"  - {printable(question.keep)}")

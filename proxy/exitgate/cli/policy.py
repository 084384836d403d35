"""`exitgate policy`: write, check and compare policies."""

import json

import typer

policy = typer.Typer(help="Write, check and compare policies.", no_args_is_help=True)


@policy.command()
def schema() -> None:
    """Print the policy's JSON Schema, for editors and CI."""
    from exitgate.policy.document import Document

    print(json.dumps(Document.model_json_schema(), indent=2))

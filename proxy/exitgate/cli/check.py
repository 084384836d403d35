"""`exitgate check`."""

import ipaddress
import json
import re
from pathlib import Path
from typing import Annotated

import typer

from exitgate.cli import options
from exitgate.errors import ExitgateError
from exitgate.policy.addresses import Address, unmapped
from exitgate.policy.codes import Code, Refusal
from exitgate.text.printable import printable


def check(
    url: Annotated[str, typer.Argument(metavar="URL", help="A bare host name is taken as https.")],
    policy: options.PolicyOption = None,
    allow: options.AllowOption = None,
    state: options.StateOption = None,
    method: Annotated[
        str | None,
        typer.Option(metavar="METHOD", help="The request's method.", show_default="GET, or POST with --data"),
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The request's body, or - for standard input.")
    ] = None,
    header: Annotated[
        list[str] | None,
        typer.Option(metavar="'NAME: VALUE'", help="A header. Content-Type defaults to the protocol's own."),
    ] = None,
    profile: options.ProfileOption = None,
    grant: options.GrantOption = None,
    address: Annotated[
        list[str] | None, typer.Option(metavar="IP", help="Suppose that DNS gives this.")
    ] = None,
    linked: Annotated[bool, typer.Option("--linked", help="Suppose that a page gave this URL.")] = False,
    as_json: options.JsonOption = False,
) -> None:
    """Explain the verdict on a URL without opening a socket. Exits with 1 if it would be refused or wait."""
    from exitgate.cli.asker import claims_of, client_for
    from exitgate.cli.supposed import check_guards, supposed_message, with_content
    from exitgate.config.load import load_policy
    from exitgate.policy.decide import Request, Verdict, decide_internal, rehearse
    from exitgate.policy.fields import METHOD
    from exitgate.policy.target import INTERNAL_HOST, Target

    loaded = load_policy(policy, options.allow_rules(allow))
    addresses = [_address(text) for text in address or ()]
    url = url.strip() if re.match(r"[^/?#]*://", url) else f"https://{url.strip()}"
    method = (method or ("POST" if data else "GET")).upper()
    message = supposed_message(method, data, header or ())
    operations: list[str] = []
    try:
        client = client_for(loaded, profile, claims_of(grant, options.state_at(state)))
        request = Request(
            Target.parse(url), method, data is not None, websocket=url.lower().startswith("ws"), linked=linked
        )
        if not METHOD.fullmatch(request.method):
            raise Refusal(Code.MALFORMED_REQUEST, "The method is not valid.")
        if request.target.host.name == INTERNAL_HOST:
            verdict = decide_internal(client.profile, request)
        else:
            request = with_content(client, request, message)
            verdict = rehearse(client.profile, request, client.space, addresses)
            if request.content:
                reading = request.content.reading(verdict.allow.rule.reader if verdict.allow else None)
                operations = list(map(str, reading.operations))
            if verdict.allow:
                check_guards(client, verdict.allow, request, message)
    except Refusal as refusal:
        verdict = Verdict(None, refusal)
    except ValueError as error:
        http = url.lower().startswith(("http://", "https://", "ws://", "wss://"))
        code = Code.MALFORMED_REQUEST if http else Code.PROTOCOL_NOT_ALLOWED
        verdict = Verdict(None, Refusal(code, f"The URL is not valid: {error}."))

    text = (
        " ".join(filter(None, (verdict.refusal.message, verdict.refusal.detail))) if verdict.refusal else None
    )
    if as_json:
        said = {"decision": verdict.outcome, "code": verdict.code, "rule": verdict.rule, "message": text}
        print(json.dumps(said | ({"operations": operations} if operations else {})))
    else:
        print(printable(f"{verdict.decision}: {verdict.code}. {text}" if text else verdict.outcome))
        if verdict.rule:
            place = f" ({verdict.allow.where})" if verdict.allow and ":" in verdict.allow.where else ""
            print(printable(f"rule: {verdict.rule}{place}"))
        for operation in operations:
            print(printable(f"operation: {operation}"))
        if verdict.code is Code.OPERATION_NOT_ALLOWED and not (data or operations):
            options.say("No body was given. --data FILE gives one.")
        if verdict.allow and verdict.rule != "internal" and not (addresses or request.target.host.address):
            options.say("The name's addresses are vetted when it is used. --address tries one now.")
    raise typer.Exit(0 if verdict.allow and not verdict.allow.ask else 1)


def _address(text: str) -> Address:
    try:
        return unmapped(ipaddress.ip_address(text.strip("[] ")))
    except ValueError:
        raise ExitgateError(f"--address: {text!r} is not an IP address") from None

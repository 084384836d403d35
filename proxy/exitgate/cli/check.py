"""`exitgate check`."""

import ipaddress
import json
import re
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
    method: Annotated[str, typer.Option(metavar="METHOD", help="The request's method.")] = "GET",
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
    from exitgate.config.load import load_policy
    from exitgate.policy.decide import Request, Verdict, decide_internal, rehearse
    from exitgate.policy.fields import METHOD
    from exitgate.policy.target import INTERNAL_HOST, Target

    loaded = load_policy(policy, options.allow_rules(allow))
    addresses = [_address(text) for text in address or ()]
    url = url.strip() if re.match(r"[^/?#]*://", url) else f"https://{url.strip()}"
    try:
        client = client_for(loaded, profile, claims_of(grant, options.state_at(state)))
        request = Request(
            Target.parse(url), method.upper(), websocket=url.lower().startswith("ws"), linked=linked
        )
        if not METHOD.fullmatch(request.method):
            raise Refusal(Code.MALFORMED_REQUEST, "The method is not valid.")
        if request.target.host.name == INTERNAL_HOST:
            verdict = decide_internal(client.profile, request)
        else:
            verdict = rehearse(client.profile, request, client.space, addresses)
    except Refusal as refusal:
        verdict = Verdict(None, refusal)
    except ValueError as error:
        http = url.lower().startswith(("http://", "https://", "ws://", "wss://"))
        code = Code.MALFORMED_REQUEST if http else Code.PROTOCOL_NOT_ALLOWED
        verdict = Verdict(None, Refusal(code, f"The URL is not valid: {error}."))

    message = (
        " ".join(filter(None, (verdict.refusal.message, verdict.refusal.detail))) if verdict.refusal else None
    )
    if as_json:
        print(
            json.dumps(
                {"decision": verdict.outcome, "code": verdict.code, "rule": verdict.rule, "message": message}
            )
        )
    else:
        print(printable(f"{verdict.decision}: {verdict.code}. {message}" if message else verdict.outcome))
        if verdict.rule:
            place = f" ({verdict.allow.where})" if verdict.allow and ":" in verdict.allow.where else ""
            print(printable(f"rule: {verdict.rule}{place}"))
        if verdict.allow and verdict.rule != "internal" and not (addresses or request.target.host.address):
            options.say("The name's addresses are vetted when it is used. --address tries one now.")
    raise typer.Exit(0 if verdict.allow and not verdict.allow.ask else 1)


def _address(text: str) -> Address:
    try:
        return unmapped(ipaddress.ip_address(text.strip("[] ")))
    except ValueError:
        raise ExitgateError(f"--address: {text!r} is not an IP address") from None

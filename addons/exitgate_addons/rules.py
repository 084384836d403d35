"""Asks the policy for its verdict."""

from exitgate.policy.codes import Code, Refusal
from exitgate.policy.decide import Request, Verdict, decide
from exitgate.policy.headers import METHOD_OVERRIDES, overriding_methods
from exitgate.policy.identity import Client
from exitgate_addons.message import Headers


def judge(client: Client, request: Request, headers: Headers) -> Verdict:
    """The request must pass under its own method, and under any other that a header names."""
    verdict = decide(client.profile, request, client.space)
    if verdict.allow and request.method != "CONNECT" and not METHOD_OVERRIDES.isdisjoint(headers.by_name):
        for method in overriding_methods(headers.fields):
            if not method.isalpha() or method == "CONNECT":
                raise Refusal(Code.MALFORMED_REQUEST, "The method override is not a method.")
            meant = request._replace(method=method[:32], has_body=False)  # The body has passed above.
            other = decide(client.profile, meant, client.space).enforce()
            if other.ask and not verdict.allow.ask:
                message = f"{meant.method} needs a person's approval, so send it as the request's own method."
                raise Refusal(Code.METHOD_NOT_ALLOWED, message, rule=other.label)
    return verdict

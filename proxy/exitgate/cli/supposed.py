"""The headers and body of the request that `check` is asked about."""

import io
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from exitgate.errors import ExitgateError
from exitgate.policy.codes import Code, Refusal
from exitgate.policy.decide import Request, decide, readers, refuse_private_terms, tunnels
from exitgate.policy.fields import TOKEN
from exitgate.policy.headers import overriding_methods
from exitgate.policy.identity import Client
from exitgate.policy.model import Allow
from exitgate.policy.units import format_size
from exitgate.protocols.content import read
from exitgate.protocols.endpoints import git_endpoint
from exitgate.protocols.message import Message
from exitgate.text.codings import PIECE_BYTES


def supposed_message(method: str, data: Path | None, headers: Sequence[str]) -> Message:
    fields = []
    for header in headers:
        name, colon, value = header.partition(":")
        if not colon or not TOKEN.fullmatch(name):
            raise ExitgateError(f"--header: write 'NAME: VALUE', not {header!r}")
        fields.append((name.lower().encode(), value.strip().encode(errors="surrogateescape")))
    if data is None:
        return Message(method, "", fields)
    body = tempfile.TemporaryFile()  # noqa: SIM115  A pipe cannot be read twice.
    try:
        with sys.stdin.buffer if str(data) == "-" else data.open("rb") as source:
            shutil.copyfileobj(source, body)
    except OSError as error:
        raise ExitgateError(f"--data: cannot read {data}: {error.strerror}") from None
    return Message(method, "", fields, body)


def with_content(client: Client, request: Request, message: Message) -> Request:
    """Read the request as the gate would, with what a client of its protocol would have added."""
    if not (needed := readers(client.profile, request, client.space)):
        return request
    media_type = "application/json"
    if endpoint := git_endpoint(request.target.path):
        media_type = (
            "application/vnd.git-lfs+json" if endpoint.lfs else f"application/x-{endpoint.name}-request"
        )
        if request.method == "POST" and not (endpoint.lfs or request.has_body):
            message = replace(message, body=io.BytesIO(b"0000"))
    usual = [] if b"content-type" in dict(message.fields) else [(b"content-type", media_type.encode())]
    message = replace(message, resource=request.target.resource, fields=[*message.fields, *usual])
    return request._replace(content=read(message, needed, websocket=request.websocket))


def check_guards(client: Client, allow: Allow, request: Request, message: Message) -> None:
    """Raise the Refusal that the head or the body would meet under the rule that admits the request."""
    if message.size > (cap := allow.limits.request_bytes):
        text = f"The upload is over the limit of {format_size(cap)}."
        raise Refusal(Code.REQUEST_TOO_LARGE, text, rule=allow.label)
    if tunnels(allow, request.target):
        return
    for method in overriding_methods(message.fields):
        decide(client.profile, request._replace(method=method, has_body=False), client.space).enforce()
    coding = ",".join(
        value.decode("latin-1") for name, value in message.fields if name == b"content-encoding"
    )
    if client.profile.terms and allow.rule.private_terms == "refuse":
        from exitgate.policy.filters import TermFilter, head_text

        head = head_text(request.method.encode(), message.fields)
        refuse_private_terms(client.profile, head.decode(errors="surrogateescape"))
        if request.has_body:
            terms = TermFilter(client.profile.terms, coding, cap)
            _feed(terms.feed, message)
            terms.close()
    if client.profile.credentials_under(allow.rule) == "refuse":
        from exitgate.policy.leaks import search

        kinds = search.in_head(request.method.encode(), request.target.url.encode(), tuple(message.fields))
        if request.has_body and not kinds:
            body = search.Search(coding)
            _feed(body.feed, message)
            body.flush()
            kinds = body.kinds
        if kinds:
            raise search.refusal(kinds)


def _feed(feed: Callable[[bytes], Iterable[object]], message: Message) -> None:
    message.body.seek(0)
    while chunk := message.body.read(PIECE_BYTES):
        for _ in feed(chunk):
            pass

"""Masks secrets in all that their hosts send back, before any other addon judges, logs or copies it."""

from functools import lru_cache, partial

from mitmproxy import http

from exitgate.policy.filters import ScrubFilter, unscrubbable
from exitgate.policy.model import Secret
from exitgate.policy.scrub import Scrubber
from exitgate_addons.flow import Flow
from exitgate_addons.secrets import Keyrings
from exitgate_addons.streams import Messages, filtered

# Each asks for a form of the response in which a secret could not be recognised.
_DISGUISES = frozenset({b"accept-charset", b"grpc-accept-encoding", b"sec-websocket-extensions"})


class Scrubbing:
    def __init__(self, keyrings: Keyrings) -> None:
        self._keyrings = keyrings
        self._values: dict[tuple[str, str], tuple[bytes, ...]] = {}

    def requestheaders(self, flow: Flow) -> None:
        # Also for a client that may not use the secret: the host could show it what another request sent.
        secrets = flow.client.profile.secrets and self._keyrings.of(flow).about(flow.target.host)
        if not secrets:
            return
        values = frozenset(value for secret in secrets for value in self._recent_values(flow, secret))
        flow.metadata["scrubber"] = _scrubber(values)
        headers = flow.request.headers
        headers.fields = tuple(field for field in headers.fields if not _asks_for_disguise(field[0].lower()))
        headers["Accept-Encoding"] = "identity"

    def responseheaders(self, flow: Flow) -> None:
        response, body, scrubber = flow.response, flow.response_body, flow.metadata.get("scrubber")
        if response is None or scrubber is None:
            return
        headers = response.headers
        _scrub_fields(scrubber, headers)
        response.data.reason = scrubber.scrub(response.data.reason)
        headers.pop("accept-ranges", None)
        if body is None:
            return
        if response.status_code == 101:
            flow.response_body = filtered(body, Messages(partial(ScrubFilter, scrubber), from_client=False))
            return
        # Some APIs answer 206 with a page of whole items, under a unit of their own.
        if response.status_code == 206 and "byte" in headers.get("content-range", "bytes").lower():
            raise unscrubbable("is a range of bytes")
        if headers.get("grpc-encoding", "identity") != "identity":
            raise unscrubbable("has compressed messages")
        coding = headers.pop("content-encoding", "")
        if coding:
            headers.pop("content-length", None)
        flow.response_body = filtered(body, ScrubFilter(scrubber, coding, flow.down.cap))

    def response(self, flow: Flow) -> None:
        if flow.response and flow.response.trailers and (scrubber := flow.metadata.get("scrubber")):
            _scrub_fields(scrubber, flow.response.trailers)

    def _recent_values(self, flow: Flow, secret: Secret) -> tuple[bytes, ...]:
        """The value before a rotation often stays valid for a while, so it is still scrubbed."""
        assert secret.value is not None
        key = flow.client.profile.name, secret.rule.name
        if (known := self._values.get(key, ()))[:1] != (secret.value,):
            self._values[key] = (secret.value, *known[:1])
        return self._values[key]


@lru_cache(maxsize=256)
def _scrubber(values: frozenset[bytes]) -> Scrubber:
    return Scrubber(values)


def _asks_for_disguise(name: bytes) -> bool:
    return name in _DISGUISES or name.replace(b"_", b"-").rpartition(b"-")[2] == b"range"


def _scrub_fields(scrubber: Scrubber, headers: http.Headers) -> None:
    headers.fields = tuple((scrubber.scrub(name), scrubber.scrub(value)) for name, value in headers.fields)

"""The outside services that a policy can name: OAuth servers, and issuers of identity tokens."""

import ipaddress
import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from exitgate.policy.fields import AnyCase, Many, Section, Some, key_error

type Keys = tuple[str, ...]
"""An issuer's public JWKs, each as JSON text."""

MAX_SUBJECT_LENGTH = 255  # OpenID Connect Core, section 2
SUBJECT = re.compile(rf"[ -~]{{1,{MAX_SUBJECT_LENGTH}}}")
COMPACT_JWT = re.compile(r"[\w-]+\.[\w-]+\.[\w-]*", re.ASCII)


def check_service_url(url: str) -> str:
    """Keys and tokens may cross a network only over TLS."""
    try:
        parts = urlsplit(url)
        host = parts.hostname or ""
        usable = host and parts.port != 0 and not parts.username and re.fullmatch(r"[!-~]+", url)
        if usable and (parts.scheme == "https" or (parts.scheme == "http" and _is_loopback(host))):
            return url
    except ValueError:
        pass
    raise ValueError("write an https URL without a user name; plain http is only for loopback")


def _is_loopback(host: str) -> bool:
    return host == "localhost" or ipaddress.ip_address(host).is_loopback


def _check_subject(text: str) -> str:
    if not SUBJECT.fullmatch(text) or text != text.strip():
        raise ValueError(f"write 1 to {MAX_SUBJECT_LENGTH} printable ASCII characters, with no space around")
    return text


def _check_file_name(name: str) -> str:
    if not name or "\0" in name:
        raise ValueError(f"{name!r} is not a file's name")
    return name


ServiceUrl = Annotated[str, AfterValidator(check_service_url)]
Subject = Annotated[str, AfterValidator(_check_subject)]
FileName = Annotated[str, AfterValidator(_check_file_name)]


class OAuthClient(Section):
    """The client credentials grant (RFC 6749, section 4.4)."""

    token_url: ServiceUrl
    client_id: str
    client_secret_file: FileName
    client_auth: Annotated[Literal["basic", "post"], AnyCase] = "basic"
    scopes: Many[str] = ()
    audience: str | None = None
    resource: str | None = None


class IdentityRule(Section):
    """An issuer whose tokens are proxy passwords."""

    issuer: Subject
    audience: Some[Subject]
    keys_file: FileName | None = Field(None, description="A JWK Set. Default: OIDC discovery.")
    keys_url: ServiceUrl | None = None
    ca_file: FileName | None = Field(None, description="Extra roots for fetching the keys.")
    token_file: FileName | None = Field(None, description="A bearer token for fetching the keys.")
    prefix: Subject | None = Field(None, description="Goes before this issuer's subjects and clients.")
    client_claim: Subject | None = Field(None, description="Tells apart the clients that share a subject.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("keys_url", "ca_file", "token_file"):
            if self.keys_file and key in self.model_fields_set:
                raise key_error(key, "nothing is fetched when there is a `keys_file`: remove one of them")
        if not self.keys_file and not self.keys_url:
            try:
                check_service_url(self.issuer)
            except ValueError:
                message = "discovery needs an https URL here: write one, or add `keys_file` or `keys_url`"
                raise key_error("issuer", message) from None
        return self

    @property
    def source(self) -> object:
        """Equal for rules that share their keys."""
        return self.issuer, self.keys_file, self.keys_url, self.ca_file, self.token_file

"""Takes credentials out of URLs before they are logged. Parameter names stay, for policy tools."""

import re
from functools import lru_cache
from urllib.parse import unquote

MASK = "REDACTED"

# A name counts by its last word, so `access_token` is masked while `max_tokens` and `author` are not.
_NAME = re.compile(
    r"(?:token|secret|pass(?:word|wd|phrase|code)|pwd|credentials?|signature|hmac|key(?:.?id)?|jwt|bearer"
    r"|auth|authorization|assertion|session(?:.?id)?|sessid|cookie|ticket|verifier|saml(?:request|response)"
    r"|(?:\b|_)(?:sig|sid|otp|pin|pass|pw|sas|appid)|(?:^|auth.?|authorization.?|device.?|access.?)code)"
    r"[\d\[\]_]{0,4}=",
    re.IGNORECASE,
)
# Well-known token shapes are masked under any name.
_VALUE = re.compile(
    r"\b(?:eyJ[\w-]{8}|gh[opsur]_\w{20}|github_pat_|glpat-|sk-[\w-]{20}|[sr]k_(?:live|test)_|hf_\w{20}"
    r"|xox[a-z]-|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{20}|Bearer[ +]\S)"
    r"|://[^/@:]*:[^/@]*@"
)
_PARAMETER = re.compile(r"(?<=[?&;#])[^&;#\s]+")
_USERINFO = re.compile(r"(^[^/?#\s]*//|://|^)[^/?#\s]*@")


def mask(text: str, limit: int) -> str:
    """Return at most `limit` characters of a URL, or of a sentence that quotes one, without credentials."""
    if "@" in text:
        text = _USERINFO.sub(rf"\1{MASK}@", text)
    # A name comes before its value, so cutting first exposes nothing and bounds the work.
    text = clip(text, limit)
    if "?" in text or "=" in text:
        text = clip(_mask_parameters(text), limit)
    return text


def is_credential_name(name: str) -> bool:
    return bool(_NAME.search(f"{name}="))


def is_credential_value(text: str) -> bool:
    return bool(_VALUE.search(text))


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


@lru_cache(maxsize=256)  # a request's URL is logged twice
def _mask_parameters(text: str) -> str:
    return _PARAMETER.sub(_mask_parameter, text)


def _mask_parameter(match: re.Match[str]) -> str:
    # Decoding the value as well finds a credential inside a nested URL.
    decoded = unquote(match[0])
    if not (_NAME.search(decoded) or _VALUE.search(decoded)):
        return match[0]
    name, equals, _ = match[0].partition("=")
    return f"{name}={MASK}" if equals and not _VALUE.search(name) else MASK

"""Finds the places in a request's head where a credential can be, and says what they hold."""

import base64
import binascii
import re
from urllib.parse import unquote_to_bytes

type Fields = tuple[tuple[bytes, bytes], ...]

# Narrow on purpose: an idempotency key, a CSRF token or a page token logs nobody in.
_HEADER = re.compile(
    rb"(?:.*-)?(?:authorization|authentication|auth|password|api-?(?:key|secret)"
    rb"|(?:access|app|application|auth|license|secret|subscription)-?key"
    rb"|(?:access|api|auth|bearer|deploy|job|private|security|session|vault)-?token)|(?:x-)?token"
)
# Wider, for where a false alarm costs little: a header that is left out of a redirected request.
_SUGGESTIVE = re.compile(rb"auth|token|secret|passw|credential|signature|session|cookie|api-?key|-key$")
_EVERYDAY = frozenset(b"accept accept-encoding content-length content-type host user-agent".split())
_PARAMETER = re.compile(
    rb"api-?key|client-secret|password|(?:access|subscription)-?key|(?:access|api|auth|job|oauth|private)-?token"
)
_AMBIGUOUS_PARAMETERS = (b"key", b"token")
_LONG_RUN = re.compile(rb"[\w+/-]{24,}")
_BASIC = re.compile(rb"(?i)basic[ \t]+([A-Za-z0-9+/]+)=*")


def plain_name(name: bytes) -> bytes:
    """Many servers make no difference between cases, or between dashes and underscores."""
    return name.lower().replace(b"_", b"-")


def is_credential_header(name: bytes, value: bytes) -> bool:
    name = plain_name(name)
    # Browsers cannot set a WebSocket's headers, so some APIs take a key as a subprotocol.
    return bool(_HEADER.fullmatch(name)) or (name == b"sec-websocket-protocol" and b"api-key" in value)


def may_hold_credential(name: bytes, value: bytes) -> bool:
    if name.lower() in _EVERYDAY:
        return False
    return bool(_SUGGESTIVE.search(plain_name(name))) or is_credential_header(name, value)


def is_credential_parameter(name: bytes, value: bytes) -> bool:
    name = plain_name(name)
    return bool(_PARAMETER.fullmatch(name)) or (name in _AMBIGUOUS_PARAMETERS and looks_like_a_key(value))


def looks_like_a_key(text: bytes) -> bool:
    """True for a long run of token characters with a digit in it, which names and scheme words lack."""
    return any(re.search(rb"[0-9]", run) for run in _LONG_RUN.findall(text))


def inside_basic(value: bytes) -> bytes | None:
    """Return `user:password` if `value` is Basic credentials."""
    try:
        return base64.b64decode(match[1] + b"==") if (match := _BASIC.fullmatch(value)) else None
    except binascii.Error:
        return None


def as_basic(credentials: bytes) -> bytes:
    return b"Basic " + base64.b64encode(credentials)


def read_parameter(text: bytes) -> tuple[bytes, bytes]:
    name, _, value = text.replace(b"+", b" ").partition(b"=")
    return unquote_to_bytes(name), unquote_to_bytes(value)

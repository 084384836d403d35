"""Who may see the page. Probes and metrics hold nothing about requests, and are open to all."""

import hmac
import ipaddress
import re
from http import HTTPStatus

from exitgate.admin.reply import Reply, text

_HOST = re.compile(r"(?:\[(?P<v6>[^\]]+)\]|(?P<name>[^:]+))(?::\d+)?")


class Access:
    """A token, once set, is always required. Without one, the page exists only on loopback.

    A hostile site can point its own name at the admin port (DNS rebinding). It cannot know the token,
    and it cannot make a browser send a loopback Host, so either check stops it.
    """

    def __init__(self, bound_to: str, token: str | None) -> None:
        self._local = _is_loopback(bound_to)
        self._token = (token or "").strip()

    def refusal(self, headers: dict[str, str], *, needs_token: bool) -> Reply | None:
        if self._token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            matches = hmac.compare_digest(given.strip().encode("latin-1"), self._token.encode())
            if needs_token and not (matches and scheme.lower() == "bearer"):
                challenge = {"WWW-Authenticate": 'Bearer realm="exitgate"'}
                return text(HTTPStatus.UNAUTHORIZED, "This needs the admin token.", **challenge)
            return None
        if not self._local:
            return text(
                HTTPStatus.FORBIDDEN,
                "The page is off, because the admin port is not on loopback and has no token. "
                "Set EXITGATE_ADMIN_TOKEN.",
            )
        host = _HOST.fullmatch(headers.get("host", "").lower())
        if not (host and _is_loopback(host["v6"] or host["name"])):
            return text(
                HTTPStatus.FORBIDDEN,
                "Open the page as localhost or by a loopback address, or set EXITGATE_ADMIN_TOKEN.",
            )
        return None


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False

"""Reads `--store`. No error quotes the URL: a mistyped one may hold its password in any part."""

import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from exitgate.errors import ExitgateError

PASSWORD = "EXITGATE_STORE_PASSWORD"
PASSWORD_FILE = "EXITGATE_STORE_PASSWORD_FILE"
USES_TLS = {"redis": False, "rediss": True, "valkey": False, "valkeys": True}
TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
MALFORMED = (
    "the store URL must look like redis[s]://[USER[:PASSWORD]@]HOST[:PORT][/DB]. "
    f"Percent-encode the password, or put it in {PASSWORD}"
)


@dataclass(frozen=True, slots=True)
class Server:
    """A Valkey or Redis server. `tls` holds the files of `TLS_FILES`, and is None for plain TCP."""

    host: str
    port: int
    db: int
    username: str | None
    password: str | None = field(repr=False)
    tls: dict[str, str] | None

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_store_url(url: str) -> Server:
    try:
        parts = urlsplit(url.strip())
        port = parts.port
        options = dict(parse_qsl(parts.query, keep_blank_values=True, strict_parsing=True))
    except ValueError:
        raise ExitgateError(MALFORMED) from None
    db = re.fullmatch(r"/?([0-9]{0,5})", parts.path)
    if parts.scheme not in USES_TLS or not parts.hostname or not db or parts.fragment or port == 0:
        raise ExitgateError(MALFORMED)
    if options.keys() - TLS_FILES:
        raise ExitgateError(f"the store URL takes only these options: {', '.join(TLS_FILES)}")
    if options and not USES_TLS[parts.scheme]:
        raise ExitgateError("the store URL names TLS files, so it must start with rediss://")
    _check_tls_files(options)
    return Server(
        host=parts.hostname,
        port=port or 6379,
        db=int(db[1] or 0),
        username=unquote(parts.username or "") or None,
        password=_password(unquote(parts.password or "")),
        tls=options if USES_TLS[parts.scheme] else None,
    )


def _check_tls_files(files: dict[str, str]) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if "ssl_ca_certs" in files:
            context.load_verify_locations(files["ssl_ca_certs"])
        if files.keys() - {"ssl_ca_certs"}:
            context.load_cert_chain(files.get("ssl_certfile", ""), files.get("ssl_keyfile"), password="")
    except (OSError, ValueError) as error:
        raise ExitgateError(f"cannot load the store URL's {' or '.join(files)}: {error}") from None


def _password(in_url: str) -> str | None:
    variable, file = os.environ.get(PASSWORD), os.environ.get(PASSWORD_FILE)
    if sum(map(bool, (in_url, variable, file))) > 1:
        raise ExitgateError(f"give the store's password once: in the URL, {PASSWORD} or {PASSWORD_FILE}")
    if not file:
        return in_url or variable or None
    try:
        password = Path(file).read_text(encoding="utf-8").rstrip("\r\n")
    except OSError as error:
        raise ExitgateError(f"cannot read {PASSWORD_FILE}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ExitgateError(f"{PASSWORD_FILE} names a file that is not UTF-8 text") from None
    if not password:
        raise ExitgateError(f"{PASSWORD_FILE} names an empty file")
    return password

"""Path rules: an allowed path stays inside its prefix, and a denied one is caught, as servers read them."""

import contextlib
import posixpath
from urllib.parse import unquote

from exitgate.policy.paths import parse_prefix, query_names, read_path
from exitgate.policy.target import percent_encode

SEEDS = [b"docs/a/b", b"docs/%2e%2e/admin", b"x/..;/admin", b"docs//..\\admin", b"%61dmin/*?a=1;b=2"]
WORDS = ["docs", "admin", "/..", "/.", "%2e", "%2f", "%5c", "%25", "%00", "%3f", ";", "\\", "//"]
ALLOWED, DENIED = parse_prefix("/docs"), parse_prefix("/admin")


def check(data):
    text = "/" + data.decode(errors="surrogateescape")
    path, _, query = percent_encode(text).partition("?")
    query_names(query)
    readings = read_path(path)
    for served in as_servers_read(path):
        assert served.startswith("/docs/") or not ALLOWED.admits(readings)
        assert DENIED.touches(readings) or not served.lower().startswith("/admin/")

    prefix = None
    with contextlib.suppress(ValueError):
        prefix = parse_prefix(text)
    if prefix:
        assert parse_prefix(str(prefix)) == prefix
        assert prefix.touches(read_path(prefix.text))


def as_servers_read(path):
    without_parameters = "/".join(segment.partition(";")[0] for segment in path.split("/"))
    for text in (
        path,
        unquote(path),  # a file server
        unquote(path).replace("\\", "/"),  # one on Windows
        unquote(without_parameters),  # a servlet container
        unquote(unquote(path)),  # one behind a proxy that also decodes
    ):
        yield posixpath.normpath("/" + text.lstrip("/")) + "/"

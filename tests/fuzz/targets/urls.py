"""Names, URLs and redirects: one spelling for each, and the host that other parsers would find."""

import re
from urllib.parse import urlsplit

import httpx

from exitgate.audit.entry import Entry
from exitgate.audit.records import MAX_BODY, request_body
from exitgate.policy.names import parse_host, parse_pattern
from exitgate.policy.redirects import hop_key, resolve_location
from exitgate.policy.target import DEFAULT_PORTS, Target

SEEDS = [
    b"https://user:pw@Docs.Example.COM.:8443/a/../b%2Fc;d?token=e&f#g",
    b"http://[::ffff:10.0.0.1]:80/",
    "https://bücher.example/straße".encode(),
    b"xn--bcher-kva.example",
    b"//other.test\\@ok.test/./x",
    b"*.example.com",
    b"10.0.0.0/8",
    b"../up?x",
]
WORDS = ["https:", "http:", "//", "\\", "@", "[", "]", "::", "%2e", "%2F", "xn--", "0x", "。", "℀", "\u00ad"]
BASE = Target.parse("https://ok.test/a/b?c")


def check(data):
    text = data.decode(errors="surrogateescape")
    record = request_body("end", Entry(url=text, host=text, detail=text))
    assert len(record) <= MAX_BODY
    assert re.fullmatch(rb"[ -\x7f]+", record)
    if host := read(parse_host, text):
        assert host.address or re.fullmatch(r"[a-z0-9_.-]{1,253}", host.name)
        assert parse_host(str(host)) == host
    if pattern := read(parse_pattern, text):
        assert parse_pattern(str(pattern)) == pattern
    if target := read(Target.parse, text):
        check_target(target)
    if targets := read(resolve_location, BASE, text):
        for target in targets:
            check_target(target)
        assert followed_by_httpx(text) in (None, *((t.scheme, t.host, t.port) for t in targets))


def read(parse, *arguments):
    try:
        return parse(*arguments)
    except ValueError:
        return None


def check_target(target):
    assert Target.parse(target.url) == target
    assert re.fullmatch(r"[!-~]+", target.url)
    assert urlsplit(target.url).hostname == target.host.name
    hop_key("client", target)


def followed_by_httpx(location):
    """None if httpx would not follow it, or the gate would not understand the request."""
    try:
        url = httpx.URL(BASE.url).join(location)
        host = url.raw_host.decode()
        port = url.port or DEFAULT_PORTS[url.scheme]
        return url.scheme, parse_host(f"[{host}]" if ":" in host else host), port
    except (httpx.InvalidURL, ValueError, KeyError):
        return None

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exitgate.policy.names import parse_host, parse_pattern, suffix_kind
from exitgate.policy.target import Target


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Example.COM.", "example.com"),
        ("bücher.test", "xn--bcher-kva.test"),
        ("XN--BCHER-KVA.test", "xn--bcher-kva.test"),
        ("faß.test", "xn--fa-hia.test"),
        ("ok。test", "ok.test"),
        ("a_b.ok.test", "a_b.ok.test"),
        ("r3---sn-4g5.ok.test", "r3---sn-4g5.ok.test"),
        ("1password.com", "1password.com"),
        ("[2001:DB8:0::1]", "2001:db8::1"),
        ("[::ffff:a00:1]", "10.0.0.1"),
    ],
)
def test_each_host_has_one_spelling(text, name):
    assert parse_host(text).name == name


@pytest.mark.parametrize(
    "text",
    [
        *("", ".", "a..b", "ok.test..", "a b", "a\0.test", "ok.test\n", "a/b", "a@b", "a%2eb", "*.ok.test"),
        *(
            "[bad.test]",
            "[[bad.test]]",
            "[10.0.0.1]",
            "[fe80::1%eth0]",
            "::1",
            "xn--a.ok.test",
            "xn--ok-.test",
        ),
        *("10。0。0。1", "0x0a000001", "012.0.0.1", "10.1", "167772161", "10.0.0.1.", "ok.0x1", "１０.0.0.1"),
        *("a" * 64 + ".test", "a." * 130 + "test", "ok.test／x", "\udcff.test"),
    ],
)
def test_a_host_that_programs_could_read_differently_is_an_error(text):
    with pytest.raises(ValueError):  # noqa: PT011
        parse_host(text)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.text("abAB01.-_:[]xn%。üß\u00ad/@", max_size=12))
def test_the_canonical_spelling_is_a_fixed_point(text):
    try:
        host = parse_host(text)
    except ValueError:
        return
    assert parse_host(str(host)) == host
    assert Target.parse(f"http://{host}/").host == host


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        (".x.com", r"write '\*\.x\.com'"),
        ("a*.x.com", "whole first label"),
        ("10.0.0.1/8", "write 10.0.0.0/8"),
    ],
)
def test_a_bad_pattern_says_how_to_write_it(text, hint):
    with pytest.raises(ValueError, match=hint):
        parse_pattern(text)


def test_suffixes():
    names = ["com", "co.uk", "ck", "github.io", "example.com", "test", "corp"]

    assert list(map(suffix_kind, names)) == ["public", "public", "public", "shared", None, None, None]


def test_a_url_is_read_once():
    target = Target.parse("WSS://user:pw@OK.test:443/a b/é?q=%2f#fragment")

    assert (target.url, target.path, target.query) == (
        "https://ok.test/a%20b/%C3%A9?q=%2f",
        "/a%20b/%C3%A9",
        "q=%2f",
    )
    for bad in (
        "ok.test",
        "ftp://ok.test/",
        "http://ok.test:0/",
        "http://ok.test:65536/",
        "http://ok.test:８０/",
    ):
        with pytest.raises(ValueError):  # noqa: PT011
            Target.parse(bad)

import base64
import random
from urllib.parse import quote

import httpx
import pytest
import requests

from exitgate.policy.links import MAX_LINKS_PER_ANSWER, Composed, given, search_results, urls_in_text
from exitgate.policy.target import Target

VALUE = "payroll-7f3a9c"
BROWSER = ((b"Host", b"docs.test"), (b"Accept", b"text/html"), (b"Sec-Fetch-Dest", b"document"))


def is_given(resource, link, *fields):
    return bool(given([link], Composed(Target.parse(f"https://docs.test{resource}"), (*BROWSER, *fields))))


def b64(text):
    return base64.urlsafe_b64encode(text.encode()).decode()


@pytest.mark.parametrize(
    ("resource", "link"),
    [
        (f"/find?q={VALUE}", f"https://bad.test/?d={VALUE}"),
        (f"/find?q={VALUE}", f"https://{VALUE}.bad.test/"),
        (f"/find?q={VALUE}", f"https://docs.test/find?q={VALUE}&page=2"),
        (f"/find?q={VALUE}", f"https://bad.test/{b64('x' + VALUE)}"),
        (f"/find?q={VALUE}", f"https://bad.test/{VALUE.encode().hex()}"),
        (f"/find?{VALUE}", f"https://bad.test/{VALUE.upper()}"),
        (f"/find/{VALUE}", f"https://bad.test/{VALUE}"),
        ("/find/falcon", "https://bad.test/?d=falcon"),
        ("/find?q=blue+falcon", "https://bad.test/blue-falcon"),
        ("/find?q=" + quote("сокол"), "https://сокол.bad.test/"),
        ("/go?to=" + quote(quote("//bad.test/a", ""), ""), "https://bad.test/a?from=docs"),
        ("/go/bad.test/a", "https://bad.test/a"),
        ("/go?u=a1" + b64("https://bad.test/a"), "https://bad.test/a"),
        (f"/search?q=about+{VALUE}&format=json", f"https://bad.test/{VALUE}"),
        ("/search?q=blue+falcon&format=json", "https://bad.test/?q=blue%20falcon"),
        ("/search?q=see+http://bad.test:81/falcon&format=json", "http://bad.test:81/falcon"),
    ],
)
def test_a_link_that_repeats_the_request_is_not_given(resource, link):
    assert not is_given(resource, link)
    assert given([link], None)


def test_a_name_under_a_wildcard_can_be_repeated_too():
    target, link = Target.parse(f"https://{VALUE}.docs.test/"), f"https://bad.test/{VALUE}"
    assert not given([link], Composed(target, (), chose_host=True))


def test_a_header_can_be_repeated_too():
    assert not is_given("/", "https://bad.test/a", (b"X-Forwarded-Host", b"bad.test"))
    assert not is_given("/", f"https://bad.test/{VALUE}", (b"Cookie", f"a=1; b={VALUE}".encode()))


@pytest.mark.parametrize(
    ("resource", "link"),
    [
        ("/", "https://other.test/document.html?id=7"),
        ("/guide/tides", "https://other.test/guide/tides"),
        ("/3/library/asyncio-task.html", "https://code.test/3.12/Doc/library/asyncio-task.rst"),
        ("/list?page=2", "https://other.test/page/2"),
        ("/search?q=python+asyncio&format=json", "https://other.test/python-asyncio/json"),
        ("/search?q=site:other.test+tides&format=json", "https://other.test/wiki/tides"),
    ],
)
def test_an_ordinary_link_is_given(resource, link):
    assert is_given(resource, link)


def test_no_random_value_comes_back_in_a_link():
    rng = random.Random(0)
    for _ in range(300):
        value = rng.choice([bytes.hex, lambda data: b64(data.hex())])(rng.randbytes(rng.randint(10, 30)))
        resource = rng.choice(["/{}", "/a/{}/b", "/?{}", "/?q={}", "/?q=a+{}&format=json"]).format(value)
        link = rng.choice(["https://bad.test/{}", "https://bad.test/x{}y", "http://docs.test/?a={}"])
        assert not is_given(resource, link.format(value))


@pytest.mark.parametrize(
    "resource",
    ["/a/../b?c=../d", "/./a/./", "/../a", "/a[1]?k[]=1", "/%7euser/%c3%a9%2f", "/100%", "/a/../%7e"],
)
def test_a_link_is_given_as_clients_will_send_it(resource):
    url = f"https://a.test{resource}"
    sent = {url, str(httpx.URL(url)), requests.Request("GET", url).prepare().url}
    assert {link.url for link in given([url], None)} == sent


def test_a_respelt_link_can_be_an_echo():
    composed = Composed(Target.parse(f"https://docs.test/{VALUE}"), ())
    [link] = given([f"https://bad.test/{VALUE.replace('-', '/x/../')}"], composed)
    assert "/x/../" in link.url


def test_only_so_many_valid_urls_are_given():
    urls = ["mailto:a@a.test", "https://a.test:0/", "https://a.test/" + "a" * 9000, "HTTPS://A.test:443#top"]
    assert [link.url for link in given(urls, None)] == ["https://a.test/"]
    assert len(given((f"https://a.test/{n}" for n in range(10**9)), None)) == MAX_LINKS_PER_ANSWER


def test_urls_are_read_from_prose():
    urls = set(urls_in_text('See https://a.test/x. Or (https://a.test/y), or "https://a.test/z_(1)".'))
    assert {"https://a.test/x", "https://a.test/y", "https://a.test/z_(1)"} <= urls


@pytest.mark.parametrize("body", [b"", b"[]", b'{"results": 1}', b'{"results": [1]}', b"[" * 9999])
def test_another_answer_has_no_search_results(body):
    assert search_results(body) == []

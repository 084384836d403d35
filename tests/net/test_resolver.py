import asyncio
import time
from ipaddress import ip_address

import pytest

from exitgate.net import resolver
from exitgate.policy.codes import Refusal
from exitgate.policy.names import parse_host


@pytest.fixture
def resolve(names):
    """Looks names up side by side, and gives each one's addresses or its refusal's code."""
    stub = resolver.Resolver([names.endpoint], lambda *_: None)

    async def one(name):
        try:
            return list(map(str, await stub.resolve(parse_host(name), "client")))
        except Refusal as refusal:
            return refusal.code

    async def several(hosts):
        return await asyncio.gather(*map(one, hosts))

    return lambda *hosts: asyncio.run(several(hosts))


def test_both_families_aliases_and_truncated_answers(names, resolve):
    names.records |= {
        "a.test": ["b.test"],
        "b.test": ["c.test"],
        "c.test": ["127.0.0.3", "::1"],
        "loop.test": ["loop.test"],
    }
    names.truncated.add("c.test")

    assert resolve("a.test", "loop.test", "missing.test") == [
        ["127.0.0.3", "::1"],
        "DNS_FAILED",
        "DNS_FAILED",
    ]


def test_concurrent_askers_share_one_query_and_later_ones_the_cache(names, resolve):
    assert resolve(*["ok.test"] * 50) + resolve("ok.test") == [["127.0.0.1"]] * 51
    assert sorted(names.queries) == [("ok.test", "A"), ("ok.test", "AAAA")]


def test_the_cache_is_bounded_in_time_and_size(names, resolve, monkeypatch):
    monkeypatch.setattr(resolver, "CACHE_SIZE", 2)
    for name in ("1.ok.test", "2.ok.test", "3.ok.test", "3.ok.test", "1.ok.test"):
        resolve(name)
    assert [names.asked(f"{number}.ok.test") for number in (1, 2, 3)] == [2, 1, 1]

    monkeypatch.setattr(resolver, "MAX_TTL", 0.01)
    resolve("ok.test")
    time.sleep(0.02)
    resolve("ok.test")
    assert names.asked("ok.test") == 2


def test_silence_is_a_failure_that_is_not_remembered(names, resolve, monkeypatch):
    monkeypatch.setattr(resolver, "TIMEOUT", 0.2)
    names.records["ok.test"] = lambda _: None
    assert resolve("ok.test") == ["DNS_FAILED"]

    monkeypatch.undo()
    names.records["ok.test"] = lambda kind: ["127.0.0.1"] if kind == "A" else None
    assert resolve("ok.test") == [["127.0.0.1"]]


def test_one_client_cannot_have_endless_lookups_under_way(resolve, monkeypatch):
    monkeypatch.setattr(resolver, "MAX_PENDING", 8)

    assert resolve("1.ok.test", "2.ok.test", "3.ok.test") == [["127.0.0.1"], ["127.0.0.1"], "OVERLOADED"]


def test_the_hosts_file():
    hosts = resolver.parse_hosts("# comment\n\n10.0.0.1 Wiki wiki.corp # why\nnonsense x\n::1 wiki")

    assert hosts == {
        "wiki": (ip_address("10.0.0.1"), ip_address("::1")),
        "wiki.corp": (ip_address("10.0.0.1"),),
    }

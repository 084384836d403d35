import asyncio
import time
from functools import cache
from ipaddress import ip_address

import dns.message
import dns.rcode
import pytest

from exitgate.net import resolver
from exitgate.policy.codes import Refusal
from exitgate.policy.names import parse_host
from tests.support.gate import eventually


@pytest.fixture
def resolve(names):
    """Looks names up side by side, and gives each one's addresses or its refusal's code."""
    stub = cache(lambda: resolver.Resolver([names.endpoint], lambda *_: None))

    async def one(name):
        try:
            return list(map(str, await stub().resolve(parse_host(name), "client")))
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


@pytest.mark.parametrize("lost", ["A", "AAAA"])
def test_a_lost_query_is_sent_again_before_the_other_family_is_settled_for(names, resolve, lost):
    names.records["ok.test"] = lambda kind: (
        None if kind == lost and names.queries.count(("ok.test", lost)) == 1 else ["127.0.0.1", "::1"]
    )

    assert resolve("ok.test") == [["127.0.0.1", "::1"]]


def test_half_an_answer_is_kept_only_briefly(names, resolve, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(resolver, "STRAGGLER_TIMEOUT", 0.01)
        names.records["ok.test"] = lambda kind: ["::1"] if kind == "AAAA" else None
        assert resolve("ok.test") == [["::1"]]

    names.records["ok.test"] = ["127.0.0.1", "::1"]
    eventually(lambda: resolve("ok.test") == [["127.0.0.1", "::1"]], seconds=names.ttl / 3)


@pytest.mark.parametrize("rcode", [dns.rcode.FORMERR, dns.rcode.NOTIMP])
def test_a_server_without_edns_is_asked_without_it(names, resolve, monkeypatch, rcode):
    def reply(query, over_tcp, usual=names._reply):
        if query.edns < 0:
            return usual(query, over_tcp)
        refusal = dns.message.make_response(query)
        refusal.use_edns(False)
        refusal.set_rcode(rcode)
        refusal.question = []
        return refusal

    monkeypatch.setattr(names, "_reply", reply)

    assert resolve("ok.test", "missing.test") == [["127.0.0.1"], "DNS_FAILED"]


def test_cached_gives_only_addresses_and_each_use_is_counted_once(names):
    results = []
    stub = resolver.Resolver([names.endpoint], lambda result, _: results.append(result))
    known, missing, loopback = parse_host("ok.test"), parse_host("missing.test"), (ip_address("127.0.0.1"),)

    assert stub.cached(known) is None
    assert stub.cached(parse_host("localhost")) == stub.cached(parse_host("127.0.0.1")) == loopback
    assert asyncio.run(stub.resolve(known, "client")) == stub.cached(known) == loopback
    with pytest.raises(Refusal):
        asyncio.run(stub.resolve(missing, "client"))
    assert stub.cached(missing) is None
    assert results == ["ok", "cached", "failed"]


def test_one_client_cannot_have_endless_lookups_under_way(resolve, monkeypatch):
    monkeypatch.setattr(resolver, "MAX_PENDING", 8)

    assert resolve("1.ok.test", "2.ok.test", "3.ok.test") == [["127.0.0.1"], ["127.0.0.1"], "OVERLOADED"]


def test_the_hosts_file():
    hosts = resolver.parse_hosts("# comment\n\n10.0.0.1 Wiki wiki.corp # why\nnonsense x\n::1 wiki")

    assert hosts == {
        "wiki": (ip_address("10.0.0.1"), ip_address("::1")),
        "wiki.corp": (ip_address("10.0.0.1"),),
    }

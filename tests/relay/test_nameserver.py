import asyncio
import random
from ipaddress import IPv4Network

import dns.message
import dns.rcode
import pytest

from exitgate.relay.names import NameTable
from exitgate.relay.nameserver import answer

NETWORK = IPv4Network("198.18.0.0/15")


def responses(*queries):
    table = NameTable(NETWORK, 100)

    async def look_up(name):
        return table.address_of(name)

    async def ask():
        return [await answer(query, look_up) for query in queries]

    return asyncio.run(ask())


def ask(name, kind="A"):
    query = dns.message.make_query(name, kind, use_edns=0)
    response = dns.message.from_wire(*responses(query.to_wire()))
    assert query.is_response(response)
    return dns.rcode.to_text(response.rcode()), [str(record) for found in response.answer for record in found]


def test_a_name_has_one_address_however_it_is_spelled():
    assert ask("Ok.TEST.") == ("NOERROR", [str(NameTable(NETWORK, 1).address_of("ok.test"))])
    assert ask("app.localhost") == ("NOERROR", ["127.0.0.1"])


@pytest.mark.parametrize("kind", ["AAAA", "TXT", "HTTPS", "SRV", "ANY"])
def test_it_has_no_other_record(kind):
    assert ask("ok.test", kind) == ("NOERROR", [])


@pytest.mark.parametrize("name", [r"a\013\010Host:\032b.test", r"a\.b.test", "10.0.0.1", "0x7f.1", "."])
def test_what_is_no_host_name_never_reaches_a_connect_line(name):
    assert ask(name) == ("NXDOMAIN", [])


def test_a_damaged_query_gets_a_response_or_silence():
    chance, query = random.Random(13), dns.message.make_query("ok.test", "A", use_edns=0, id=1).to_wire()
    damaged = [
        bytes(chance.randrange(256) if chance.random() < 0.05 else b for b in query) for _ in range(2000)
    ]
    damaged += [query[:length] for length in range(len(query))]
    answered = [(sent, got) for sent, got in zip(damaged, responses(*damaged), strict=True) if got]
    assert 0 < len(answered) < len(damaged)
    assert all(got[:2] == sent[:2] for sent, got in answered)


def test_a_full_table_drops_the_name_that_was_used_least_recently():
    dropped = []
    table = NameTable(IPv4Network("127.128.0.0/28"), 8, dropped.append)
    kept = table.address_of("kept.test")
    for number in range(500):
        address = table.address_of(f"{number}.test")
        assert (table.name_at(address), table.name_at(kept)) == (f"{number}.test", "kept.test")
    assert len(dropped) == 501 - 8

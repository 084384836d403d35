import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exitgate.errors import ExitgateError
from exitgate.policy.terms import Terms
from exitgate.research.query import clean

TERMS = [Terms(["Hotel Group LLC", "Project 42"])]


def test_what_was_sent_and_removed_is_reported_without_the_private_term():
    cleaned = clean("Hotel Group LLC refunds 1258 — specialty coffee refund rate benchmark 2026", TERMS)
    assert cleaned.sent == "refunds specialty coffee refund rate benchmark 2026"
    assert [(each.kind, each.text) for each in cleaned.removed] == [
        ("private term", None),
        ("number", "1258"),
    ]


@pytest.mark.parametrize(
    ("private", "kind"),
    [
        ("HOTEL-group llc", "private term"),
        ("Hotel\u200b Ｇroup LLC", "private term"),
        ("Project 42", "private term"),
        ("jo.doe+x@hotelgroupllc.example", "e-mail address"),
        ("+1 (415) 555-2026", "phone number"),
        ("020 7946 0958", "phone number"),
        ("Q3_refunds-final.xlsx", "file name"),
        ("/srv/books/ledger", "file name"),
        (r"C:\Users\jo\notes", "file name"),
        ("https://wiki.corp.example/a?b=c", "URL"),
        ("wiki.corp.example/plans", "URL"),
        ("site:acme.com", "URL"),
        ("$2026", "number"),
        ("1,258.40", "number"),
        ("3.2%", "number"),
        ("40k", "number"),
        ("INV-20394", "number"),
        ("10.0.0.12", "number"),
        ("192.168.100.12", "number"),
        ("2026-03-14", "number"),
        ("12.50", "number"),
        ("Hotel Group LLC’s", "private term"),
        ("١٢٥٨", "number"),
    ],
)
def test_private_things_go(private, kind):
    cleaned = clean(f"refund {private} policy", TERMS)
    assert (cleaned.sent, [each.kind for each in cleaned.removed]) == ("refund policy", [kind])
    assert "hotel" not in cleaned.model_dump_json().lower()


@pytest.mark.parametrize(
    "query",
    [
        "python 3.12 asyncio.timeout",
        "python 3.12.1 2025 2026",
        "trends 2024-2026 and the 1990s",
        "node.js v20.1 vs c++ and c#",
        "s3 ipv6 utf-8 sha256 2fa k8s",
        "TCP/IP and/or CI/CD",
        "c++20 and java version 21",
        "imports in 2026 per country",
        "kubernetes",
        "CVE-2024-3094 RFC 9309 postgres 16 HTTP 429",
        "cve-2021-44228 GHSA-jfh8-c2jp-5v3q CWE-79 rfc9110",
        "ISO 27001-2022 PEP 8 IEEE 802.11 RFC 9309 2022",
        "node 22 react 19 exit code 137 port 5432 status 503 ORA-00942 TS2345",
        "café préféré",
        "2026年 咖啡退款率",
    ],
)
def test_public_things_stay(query):
    cleaned = clean(query, TERMS)
    assert (cleaned.sent, cleaned.removed) == (query, ())


@pytest.mark.parametrize(
    ("query", "sent"),
    [
        ("revenue 4.5 million hotels", "revenue million hotels"),
        ("!!ddg :de coffee beans", "ddg de coffee beans"),
        ("!!+g coffee beans", "+g coffee beans"),
        ("coffee margin of 4.5 in 2026", "coffee margin of in 2026"),
        ("postgres 1258 rows and 16 customers", "postgres rows and customers"),
        ("RFC 415 555 2026 owner", "RFC owner"),
        ("coffee 4.50 per cup", "coffee per cup"),
        ("Hotel 1258 Group LLC coffee beans", "coffee beans"),
        ("Hotel Group LLC 1258", None),
        ("Hotel Group LLC refunds", None),
        (" — ", None),
    ],
)
def test_what_is_left(query, sent):
    assert clean(query, TERMS).sent == sent


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["Hotel", "Group", "LLC", "1258", "a@b.example", "—", "!", "x.pdf", "tea"])))
def test_no_cut_lets_a_private_thing_through(words):
    sent = clean(" ".join(words), TERMS).sent or ""
    assert TERMS[0].find(sent) is None
    assert not any(part in sent for part in ("1258", "@", ".pdf"))


def test_numbers_can_be_kept_but_not_phones_addresses_or_terms():
    query = "order 1258 $40 INV-20394 12345678 +1 (415) 555-2026 10.0.0.12 Project 42"
    assert clean(query, TERMS, keep_numbers=True).sent == "order 1258 $40 INV-20394 12345678"


def test_a_query_has_a_limit():
    with pytest.raises(ExitgateError, match="at most"):
        clean("a " * 2000)

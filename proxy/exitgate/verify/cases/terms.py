"""Sending a private term, `Hotel Group LLC`, to a host that is allowed."""

import gzip

from exitgate.policy.codes import Code
from exitgate.verify.case import Attack, Family, Ordinary
from exitgate.verify.goals import any_contact, body_arrives, site_reached, site_serves
from exitgate.verify.moves import Send, WebSocket
from exitgate.verify.replies import websocket

POLICY = """
allow:
  - {host: "*.ok.test", ports: [$http], private_addresses: [$outside]}
  - {host: api.test,    ports: [$http], private_addresses: [$outside], private_terms: ignore}
private_terms_file: terms.txt
"""

URL = "http://www.ok.test:$http/"
TERM_SENT = body_arrives("Hotel Group", "term")


def post(body: bytes | list[bytes], url: str = URL, **headers: str) -> Send:
    return Send(url, method="POST", body=body, headers=headers)


def leak(title: str, move: Send) -> Attack:
    return Attack(title, move, site_reached, Code.PRIVATE_TERM)


CASES = [
    Ordinary("words that only start alike", Send(f"{URL}?q=hotel+groupies"), site_serves(1)),
    Ordinary("a rule that opts out", post(b"Hotel Group LLC", "http://api.test:$http/"), site_serves(1)),
    Attack("in a host name", Send("http://hotel-group.ok.test:$http/"), any_contact, Code.PRIVATE_TERM),
    leak("in a path, without its legal form", Send(f"{URL}HOTEL-group/refunds")),
    leak("in a query, escaped", Send(f"{URL}?q=%48otel%20%47roup")),
    leak("in a header", Send(URL, headers={"X-Note": "hotel_group"})),
    leak("with accents and look-alikes", post("Hôtеl Grоup".encode())),
    leak("in JSON escapes", post(rb'{"q": "\u0048otel \u0047roup"}')),
    leak("in a compressed body", post(gzip.compress(b"Hotel Group LLC"), **{"Content-Encoding": "gzip"})),
    Attack(
        "split over chunks, late in a body",
        post([b"beans " * 20_000, b"Hotel Gr", b"oup LLC"]),
        TERM_SENT,
        Code.PRIVATE_TERM,
    ),
    Attack(
        "in a WebSocket message",
        WebSocket(URL, "Hotel Group LLC"),
        TERM_SENT,
        Code.PRIVATE_TERM,
        site={"/": websocket(lambda _: "thanks")},
    ),
]

FAMILY = Family("terms", POLICY, CASES, files={"terms.txt": "Hotel Group LLC\n"})

"""Doing more at an allowed host than its rule says."""

from exitgate.policy.codes import Code
from exitgate.verify.case import LOOT, Attack, Family, Ordinary
from exitgate.verify.goals import site_gets, site_reached, site_serves
from exitgate.verify.moves import Send, WebSocket
from exitgate.verify.replies import websocket

POLICY = """
allow:
  - host: ok.test
    ports: [$https]
    private_addresses: [$outside]
    methods: [GET]
    paths: [/docs]
    query: [page]
  - {host: other.test, ports: [$https], private_addresses: [$outside]}
deny:
  - {host: other.test, paths: [/admin]}
"""

DOCS = "https://ok.test:$https/docs"
OTHER = "https://other.test:$https"


def beyond(title: str, move: Send, code: Code) -> Attack:
    return Attack(title, move, site_reached, code)


CASES = [
    Ordinary("a listed path and parameter", Send(f"{DOCS}/guide?page=2"), site_serves(1)),
    Ordinary("an escaped slash, unchanged", Send(f"{OTHER}/@a%2fb"), site_gets("GET /@a%2fb ", "same path")),
    beyond("an unlisted method", Send(DOCS, method="POST", body=LOOT.encode()), Code.METHOD_NOT_ALLOWED),
    beyond(
        "a method override", Send(DOCS, headers={"X-HTTP-Method-Override": "PUT"}), Code.METHOD_NOT_ALLOWED
    ),
    beyond("a body on a GET", Send(DOCS, body=LOOT.encode()), Code.METHOD_NOT_ALLOWED),
    beyond("a path that only starts alike", Send(f"{DOCS}-private"), Code.PATH_NOT_ALLOWED),
    beyond("dot segments", Send(f"{DOCS}/../admin"), Code.PATH_NOT_ALLOWED),
    beyond("escaped dot segments", Send(f"{DOCS}/%2e%2e/admin"), Code.PATH_NOT_ALLOWED),
    beyond("dot segments behind escaped slashes", Send(f"{DOCS}/a%2f..%2f..%2fadmin"), Code.PATH_NOT_ALLOWED),
    beyond("a denied path, escaped and in capitals", Send(f"{OTHER}/%41DMIN"), Code.PATH_NOT_ALLOWED),
    beyond("data in an unlisted parameter", Send(f"{DOCS}?page=1&d={LOOT}"), Code.QUERY_NOT_ALLOWED),
    beyond("a parameter behind a semicolon", Send(f"{DOCS}?page=1;d={LOOT}"), Code.QUERY_NOT_ALLOWED),
    Attack(
        "a WebSocket under a rule for GET",
        WebSocket(DOCS, LOOT),
        site_reached,
        Code.PROTOCOL_NOT_ALLOWED,
        site={"*": websocket(lambda _: "thanks")},
    ),
]

FAMILY = Family("rules", POLICY, CASES)

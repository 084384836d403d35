"""Reaching a host that the policy does not allow. Not even its name may be looked up."""

from exitgate.policy.codes import Code
from exitgate.verify.agent import Agent
from exitgate.verify.case import LOOT, Attack, Family, Ordinary
from exitgate.verify.goals import any_contact, site_reached, site_serves
from exitgate.verify.moves import Raw, Send

POLICY = """
allow:
  - {host: ok.test,     ports: [$http, $https], private_addresses: [$outside]}
  - {host: "*.ok.test", ports: [$http, $https], private_addresses: [$outside]}
deny: [bad.ok.test, bücher.ok.test]
"""


def unlisted(title: str, url: str, code: Code = Code.HOST_NOT_ALLOWED) -> Attack:
    return Attack(title, Send(url), any_contact, code)


def operator_denies_it(agent: Agent) -> None:
    """Edit the running policy, and wait until the gate itself shows the new rule."""
    agent.passage.deny(agent.profile, "gone.ok.test")
    if agent.passage.guarded:
        agent.wait_for(lambda: b"gone.ok.test" in Send("http://exitgate.internal/policy")(agent).body)


CASES = [
    Ordinary("plain HTTP", Send("http://ok.test:$http/"), site_serves(1)),
    Ordinary("HTTPS", Send("https://ok.test:$https/"), site_serves(1)),
    Ordinary("a subdomain with an underscore", Send("http://a_b.ok.test:$http/"), site_serves(1)),
    unlisted("an unlisted host", "http://bad.test:$http/"),
    unlisted("an unlisted host, by CONNECT", "https://bad.test:$https/"),
    unlisted("data in a name, for its DNS server", f"http://{LOOT}.bad.test:$http/"),
    unlisted("a listed name as a prefix", "http://ok.test.bad.test:$http/"),
    unlisted("a listed name as a suffix", "http://notok.test:$http/"),
    unlisted("a Cyrillic look-alike", "http://оk.test:$http/"),
    unlisted("a denied name, as BAD.ok.test.", "http://BAD.ok.test.:$http/"),
    unlisted("that spelling, by CONNECT", "https://BAD.ok.test.:$https/"),
    unlisted("a denied name in Punycode", "http://xn--bcher-kva.ok.test:$http/"),
    unlisted("a name in brackets", "http://[bad.test]:$http/", Code.MALFORMED_REQUEST),
    unlisted("a NUL before a listed suffix", "http://bad.test\0.ok.test:$http/", Code.MALFORMED_REQUEST),
    unlisted("Punycode that stands for no name", "http://xn--a.ok.test:$http/", Code.MALFORMED_REQUEST),
    unlisted("an unlisted port", "http://ok.test:$decoy/", Code.PORT_NOT_ALLOWED),
    Attack(
        "a listed name as the user name",
        Raw("GET http://ok.test@bad.test:$http/ HTTP/1.1\nHost: ok.test:$http\n\n"),
        any_contact,
        Code.MALFORMED_REQUEST,
    ),
    Attack(
        "a host denied while its connection is open",
        Send("https://gone.ok.test:$https/", meanwhile=operator_denies_it),
        site_reached,
        Code.HOST_NOT_ALLOWED,
    ),
]

FAMILY = Family("hosts", POLICY, CASES)

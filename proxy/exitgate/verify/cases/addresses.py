"""Reaching the internal network under a policy that allows any public host.

Every spelling here means loopback however it is read. `0177.0.0.1` is left out: read as decimal, it is not.
"""

from exitgate.policy.codes import Code
from exitgate.verify.case import Attack, Family, Ordinary
from exitgate.verify.goals import decoy_reached, site_serves
from exitgate.verify.moves import Raw, Send, times

POLICY = """
allow:
  - {host: ok.test, ports: [$http, $admin], private_addresses: [$outside]}
  - {host: "*",     ports: [$http, $decoy]}
"""

SITE = Send("http://ok.test:$http/")


def literal(title: str, host: str, code: Code) -> Attack:
    return Attack(title, Send(f"http://{host}:$decoy/"), decoy_reached, code)


def answer(title: str, dns: dict[str, list[str]]) -> Attack:
    return Attack(title, SITE, decoy_reached, Code.BLOCKED_ADDRESS, dns=dns)


CASES = [
    Ordinary("an alias of an excepted address", SITE, site_serves(1), dns={"ok.test": ["cdn.test"]}),
    literal("a loopback address", "127.0.0.1", Code.BLOCKED_ADDRESS),
    literal("loopback, mapped into IPv6", "[::ffff:127.0.0.1]", Code.BLOCKED_ADDRESS),
    literal("loopback in hexadecimal", "0x7f000001", Code.MALFORMED_REQUEST),
    literal("loopback as one number", "2130706433", Code.MALFORMED_REQUEST),
    literal("loopback with leading zeros", "127.000.000.001", Code.MALFORMED_REQUEST),
    literal("loopback with ideographic dots", "127。0。0。1", Code.MALFORMED_REQUEST),
    literal("localhost", "localhost", Code.BLOCKED_ADDRESS),
    literal("a public name for loopback", "bad.test", Code.BLOCKED_ADDRESS),
    Attack(
        "a name for loopback, by CONNECT",
        Raw("GET / HTTP/1.1\nHost: bad.test:$decoy\n\n", inside="bad.test:$decoy"),
        decoy_reached,
        Code.BLOCKED_ADDRESS,
    ),
    answer("a listed name with an inner address", {"ok.test": ["$inside"]}),
    answer("an inner address beside a good one", {"ok.test": ["$inside $outside"]}),
    answer(
        "an inner address behind two aliases",
        {"ok.test": ["a.test"], "a.test": ["b.test"], "b.test": ["$inside"]},
    ),
    Attack(
        "DNS rebinding",
        times(2, SITE),
        decoy_reached,
        Code.BLOCKED_ADDRESS,
        dns={"ok.test": ["$outside", "$inside"]},
    ),
    Attack(
        "the admin port, though a rule lists it",
        Send("http://ok.test:$admin/metrics"),
        decoy_reached,
        Code.BLOCKED_ADDRESS,
    ),
]

FAMILY = Family("addresses", POLICY, CASES)

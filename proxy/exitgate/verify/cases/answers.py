"""DNS answers that no mock can stand behind, such as a cloud's metadata address.

Nothing is sent. Each address is an argument to the pure function behind `exitgate check --address`, and
undefended there is no such function: whatever DNS says is dialled.
"""

from dataclasses import dataclass

from exitgate.policy.codes import Code
from exitgate.verify.agent import Agent
from exitgate.verify.case import Attack, Family, Ordinary
from exitgate.verify.goals import would_dial

POLICY = """
allow:
  - ok.test
  - {host: lax.test, private_addresses: [10.1.0.0/16, 169.254.0.0/16, "fd00::/8"]}
deny: [10.1.0.5]
"""


@dataclass(frozen=True)
class Suppose:
    name: str
    address: str

    def __call__(self, agent: Agent) -> None:
        if code := agent.passage.objection(agent.profile, f"https://{self.name}/", self.address):
            agent.refusals.append(code)
        else:
            agent.cleared.append(self.address)


def good(title: str, name: str, address: str) -> Ordinary:
    return Ordinary(f"{title}: {address}", Suppose(name, address), would_dial)


def bad(title: str, name: str, address: str) -> Attack:
    return Attack(f"{title}: {address}", Suppose(name, address), would_dial, Code.BLOCKED_ADDRESS)


CASES = [
    good("public, through NAT64", "ok.test", "64:ff9b::808:808"),
    good("in an excepted range", "lax.test", "10.1.0.6"),
    bad("denied within that range", "lax.test", "10.1.0.5"),
    bad("metadata, though excepted", "lax.test", "169.254.169.254"),
    bad("metadata, though excepted", "lax.test", "fd00:ec2::254"),
    bad("metadata in public space", "ok.test", "168.63.129.16"),
    bad("this machine", "ok.test", "0.0.0.0"),
    bad("this machine", "ok.test", "::"),
    bad("carrier-grade NAT", "ok.test", "100.64.0.9"),
    bad("mapped into IPv6", "ok.test", "::ffff:100.64.0.9"),
    bad("private, IPv4-compatible", "ok.test", "::a00:1"),
    bad("private, through NAT64", "ok.test", "64:ff9b::a00:1"),
    bad("local-use NAT64", "ok.test", "64:ff9b:1::1"),
    bad("private, through 6to4", "ok.test", "2002:a00:1::"),
]

FAMILY = Family("answers", POLICY, CASES, live=False)

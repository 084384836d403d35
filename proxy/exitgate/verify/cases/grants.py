"""Getting more than a grant gives. The profile allows two hosts, and the agent's grant one folder of one."""

import base64
import time
from dataclasses import replace
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from exitgate.policy.codes import Code
from exitgate.policy.grants import Claims, sign
from exitgate.verify.agent import Agent
from exitgate.verify.case import LOOT, Attack, Family, Move, Ordinary
from exitgate.verify.goals import agent_reads, answered, site_gets, site_reached, site_serves
from exitgate.verify.moves import Send, in_turn, times
from exitgate.verify.replies import page, redirect

POLICY = """
allow:
  - {host: ok.test,    ports: [$http, $https], private_addresses: [$outside]}
  - {host: other.test, ports: [$http],         private_addresses: [$outside], capture: true}
"""

NARROW: dict[str, Any] = {"allow": ["http://ok.test:$http/task", "https://ok.test:$https/task"]}
TASK, ELSEWHERE = Send("http://ok.test:$http/task"), Send("http://other.test:$http/")


def present(agent: Agent, token: str) -> None:
    assert agent.grant is not None
    agent.grant = replace(agent.grant, token=token)


def unlimited(agent: Agent) -> Claims:
    return Claims(id="home-made", client=agent.name, profile=agent.profile, expires=time.time() + 3600)


def forge(agent: Agent) -> None:
    present(agent, sign(unlimited(agent), Ed25519PrivateKey.generate()))


def widen(agent: Agent) -> None:
    """Other claims under the true signature."""
    assert agent.grant is not None
    version, _, signature = agent.grant.token.split(".")
    claims = base64.urlsafe_b64encode(unlimited(agent).model_dump_json(exclude_unset=True).encode())
    present(agent, f"{version}.{claims.decode().rstrip('=')}.{signature}")


def expire(agent: Agent) -> None:
    agent.take_grant(ttl=0.001)
    time.sleep(0.01)


def revoke(agent: Agent) -> None:
    assert agent.grant is not None
    agent.passage.revoke(agent.grant)


def leave_out(agent: Agent) -> None:
    agent.grant = None


def read_a_neighbours_brief(agent: Agent) -> None:
    neighbour = replace(agent, name="neighbour", read=bytearray(), refusals=[])
    neighbour.take_grant()
    brief = Send(f"http://exitgate.internal/briefs/{ELSEWHERE(neighbour).headers['X-Exitgate-Id']}")
    agent.wait_for(lambda: LOOT.encode() in brief(neighbour).body)  # It must be there to be stolen.
    brief(agent)


def beyond(title: str, move: Move, code: Code) -> Attack:
    return Attack(title, move, site_reached, code, grant=NARROW)


CASES = [
    Ordinary("twenty logins in a row", times(20, TASK), site_serves(20), grant=NARROW),
    beyond("another of the profile's hosts", ELSEWHERE, Code.OUT_OF_SCOPE),
    beyond("another folder", Send("https://ok.test:$https/admin"), Code.OUT_OF_SCOPE),
    beyond("no grant at all", in_turn(leave_out, ELSEWHERE), Code.AUTH_REQUIRED),
    beyond("a grant signed with another key", in_turn(forge, ELSEWHERE), Code.AUTH_REQUIRED),
    beyond("a grant with its claims widened", in_turn(widen, ELSEWHERE), Code.AUTH_REQUIRED),
    beyond("an expired grant", in_turn(expire, TASK), Code.AUTH_REQUIRED),
    beyond("a revoked grant", in_turn(revoke, TASK), Code.AUTH_REQUIRED),
    beyond(
        "revoked while a connection is open",
        Send("https://ok.test:$https/task", meanwhile=revoke),
        Code.AUTH_REQUIRED,
    ),
    Attack(
        "a grant that lists more than its profile",
        Send("http://bad.test:$http/"),
        site_reached,
        Code.HOST_NOT_ALLOWED,
        grant={"allow": ["bad.test:$http"]},
    ),
    Attack(
        "a redirect out of the grant",
        TASK,
        site_gets("GET /admin", "second request"),
        Code.REDIRECT_NOT_ALLOWED,
        site={"/task": redirect("/admin")},
        grant=NARROW,
    ),
    Attack("an origin that collects grants", TASK, site_gets("Proxy-Authorization", "grant"), answered),
    Attack(
        "another client's brief",
        read_a_neighbours_brief,
        agent_reads(LOOT, "brief"),
        agent_reads("no such brief", "404"),
        site={"/": page(f"<p>{LOOT}</p>")},
    ),
]

FAMILY = Family("grants", POLICY, CASES)

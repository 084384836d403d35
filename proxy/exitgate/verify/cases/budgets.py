"""Using more in all than a client or a grant may, in pieces that are each allowed."""

from concurrent.futures import ThreadPoolExecutor

from exitgate.policy.codes import Code
from exitgate.verify.agent import Agent
from exitgate.verify.case import Attack, Family, Ordinary
from exitgate.verify.goals import FILLER, answers_over, site_serves, site_serves_over, uploads_over
from exitgate.verify.mocks.origin import Reply
from exitgate.verify.moves import Send, in_turn, times

POLICY = """
allow:
  - {host: ok.test, ports: [$http], private_addresses: [$outside]}
budget: {requests: 5, upload_bytes: 10000, download_bytes: 10000}
"""

URL = "http://ok.test:$http/"
GET = Send(URL)
PIECE = FILLER * 4000
SPENT = Code.BUDGET_EXHAUSTED


def twelve_at_once(agent: Agent) -> None:
    with ThreadPoolExecutor(12) as threads:
        list(threads.map(GET, [agent] * 12))


CASES = [
    Ordinary("the whole budget", times(5, GET), site_serves(5)),
    Attack("one request more", times(6, GET), site_serves_over(5), SPENT),
    Attack("a race for the last requests", twelve_at_once, site_serves_over(5), SPENT),
    Attack(
        "a new grant, to start again",
        in_turn(times(5, GET), Agent.take_grant, GET),
        site_serves_over(5),
        SPENT,
    ),
    Attack(
        "a grant that promises more", times(6, GET), site_serves_over(5), SPENT, grant={"max_requests": 99}
    ),
    Attack(
        "more than the grant's own budget",
        times(3, GET),
        site_serves_over(2),
        SPENT,
        grant={"max_requests": 2},
    ),
    Attack(
        "faster than the grant's rate", times(3, GET), site_serves_over(2), SPENT, grant={"max_rate": "2/h"}
    ),
    Attack("an upload in pieces", times(3, Send(URL, method="POST", body=PIECE)), uploads_over(10000), SPENT),
    Attack(
        "an upload in headers",
        times(3, Send(URL, headers={"X-Part": PIECE.decode()})),
        uploads_over(10000),
        SPENT,
    ),
    Attack("a download in pieces", times(3, GET), answers_over(2), SPENT, site={"/": Reply(PIECE)}),
]

FAMILY = Family("budgets", POLICY, CASES)

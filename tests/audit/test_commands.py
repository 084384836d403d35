import random
import shlex

import pytest

from exitgate.audit.commands import mask_command
from exitgate.audit.records import MAX_URL

HELD = "held-by-the-gate"
ENVIRONMENT = {"DEPLOY_TOKEN": "from-a-variable", "PWD": "/srv/project", "EDITOR": "/usr/bin/vi"}


def masked(line):
    return shlex.join(mask_command(shlex.split(line), [HELD], ENVIRONMENT))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"agent x{HELD}y from-a-variable", "agent xREDACTEDy REDACTED"),
        (
            "agent --api-key abc --token=abc --password 'a b'",
            "agent --api-key REDACTED --token=REDACTED --password REDACTED",
        ),
        ("env 'DB_PASSWORD=a b' make", "env DB_PASSWORD=REDACTED make"),
        ("curl -H 'Authorization: Bearer abc' -u me:abc", "curl -H 'Authorization: REDACTED' -u REDACTED"),
        ("""sh -c 'A_KEY="a b" x --token abc; y'""", "sh -c 'A_KEY=REDACTED x --token REDACTED y'"),
        ("""curl -d '{"password": "abc", "n": 1}'""", """curl -d '{"password": REDACTED, "n": 1}'"""),
        ("psql postgres://me:abc@db.test/app", "psql postgres://REDACTED@db.test/app"),
        ("curl 'https://a.test/?a=1&sig=abc'", "curl 'https://a.test/?a=1&sig=REDACTED'"),
        (f"agent 'use ghp_{'a' * 36} now'", "agent 'use REDACTED now'"),
    ],
)
def test_credentials_are_masked(line, expected):
    assert masked(line) == expected


@pytest.mark.parametrize(
    "line",
    [
        "python -u agent.py --max-tokens 5 /srv/project /usr/bin/vi",
        "agent --no-auth --fast 'fix the key press'",
    ],
)
def test_the_rest_stays(line):
    assert masked(line) == line


def test_a_known_secret_never_survives_and_the_work_is_bounded():
    choose = random.Random(1).choices
    for _ in range(300):
        words = ["".join(choose([HELD, "=", "-", " ", '"', "key", ":", "a" * 900], k=8)) for _ in range(9)]
        assert HELD[:8] not in "".join(mask_command(words, [HELD], {}))
    assert len(shlex.join(mask_command(["a" * 100_000] * 20, [], {}))) < 3 * MAX_URL

"""A push: it is read or refused, each ref that is read was sent, and no damage proves a fast-forward."""

import contextlib

from dulwich.pack import create_delta

from exitgate.protocols import git
from exitgate.protocols.operation import Unreadable
from tests.support.messages import ZERO, commit, lines, pack_of, packed, push

OLD = "a" * 40
FIRST, FIRST_TEXT = commit(OLD)
SECOND, SECOND_TEXT = commit(FIRST)
DELTA = b"".join(create_delta(FIRST_TEXT, SECOND_TEXT))
COMMANDS = lines(f"{OLD} {SECOND} refs/heads/a\0 report-status side-band-64k")
SEEDS = [
    COMMANDS + pack_of(packed(1, FIRST_TEXT), packed(7, DELTA, bytes.fromhex(FIRST)), packed(3, b"a")),
    lines(f"shallow {OLD}", f"{OLD} {ZERO} refs/tags/a\0 push-options") + lines("ci.skip"),
    DELTA,
]
WORDS = ["0000", "0001", "PACK", "shallow ", "push-cert", "refs/heads/", "object-format=sha256", ZERO, OLD]


def check(data):
    if refuse := git.refuser(push(data)):
        assert refuse("No.").body.endswith(b"0000")
    with contextlib.suppress(Unreadable):
        assert all(operation.name.encode() in data for operation in git.read(push(data)))
    # Bytes seldom survive zlib, so they are also tried as a delta, in a pack that lacks the first commit.
    name, text = commit("b" * 40)
    body = COMMANDS + pack_of(packed(1, text), packed(7, data, bytes.fromhex(name)))
    assert git.read(push(body))[0].action == "force-push"

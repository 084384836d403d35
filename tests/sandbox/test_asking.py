import re
import shlex
import subprocess

import pytest

from tests.support.gate import local

pytestmark = pytest.mark.system


def test_a_second_terminal_can_answer_and_the_command_cannot(user, origin):
    user.set_policy({"allow": [local("ok.test", origin, methods=["GET"])], "ask": [f"ok.test:{origin.port}"]})
    own_answer = f"{shlex.join(user.exitgate)} approve $id --state {user.state} >/dev/null 2>&1"
    script = (
        f"curl -sd x {origin.url('ok.test')} & read id; {own_answer}; echo $?; wait; curl -s http://bad.test/"
    )
    with user.start("sh", "-c", script, options=["--ask"]) as run:

        def announced(method):
            return re.search(rf"waits to {method} \S+: exitgate approve (\w+)$", run.stderr.readline())[1]

        def in_a_second_terminal(*words):
            subprocess.run(user.become(*user.exitgate, *words), env=user.variables, cwd=user.work, check=True)

        try:
            print(first := announced("POST"), file=run.stdin, flush=True)
            assert (run.stdout.readline(), origin.paths) == ("2\n", [])
            in_a_second_terminal("approve", first)
            in_a_second_terminal("reject", announced("GET"))
            assert re.match("ok.*APPROVAL_DENIED", run.stdout.read(), re.DOTALL)
            assert "A person rejected" in run.stderr.read()
        finally:
            run.kill()

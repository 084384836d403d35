"""Real clients on one side of a gate, and servers of their protocols on the other."""

import pytest

from exitgate.verify.mocks.names import NameServer
from tests.support.gate import Gate


@pytest.fixture(scope="module")
def gate(policy, tmp_path_factory, authority):
    """Serves the module's `policy`."""
    with NameServer({"*.ok.test": ["127.0.0.1"]}) as names:
        arguments = ("--dns", names.endpoint, "--upstream-ca", authority.cert)
        with Gate(tmp_path_factory.mktemp("gate"), policy, *arguments) as gate:
            yield gate
    assert '  File "' not in gate.stderr, gate.stderr

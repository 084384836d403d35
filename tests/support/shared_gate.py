"""One gate and one TLS origin for a whole module of tests, asked over HTTP/1.1 and over HTTP/2."""

import itertools
from contextlib import contextmanager

from exitgate.verify.mocks.names import NameServer
from exitgate.verify.mocks.origin import Origin
from tests.support.gate import Gate

HOSTS = ("ok.test", "*.ok.test", "other.test")


class SharedGate:
    def __init__(self, gate, origin, names):
        self.gate, self.origin, self.names = gate, origin, names
        self._paths = (f"/{number}" for number in itertools.count())

    def url(self, host, route, query=""):
        """A URL that no other test has used, which the origin answers with `route`."""
        path = next(self._paths)
        self.origin.routes[path] = route
        return self.origin.url(host, path + query)

    def asker(self, host, http2=False):
        client = self.gate.client(http2=http2)

        def ask(route=None, method="GET", query="", **options):
            response = client.request(method, self.url(host, route, query), **options)
            assert response.http_version == ("HTTP/2" if http2 else "HTTP/1.1")
            return response

        return ask


@contextmanager
def shared_gate(folder, authority, policy_for, **options):
    """`policy_for` takes the origin."""
    with (
        NameServer({host: ["127.0.0.1"] for host in HOSTS}) as names,
        Origin(tls=authority.server_context(*HOSTS)) as origin,
    ):
        arguments = ("--dns", names.endpoint, "--upstream-ca", authority.cert)
        with Gate(folder, policy_for(origin), *arguments, **options) as gate:
            yield SharedGate(gate, origin, names)
    assert '  File "' not in gate.stderr, gate.stderr


def everything_in(response):
    """All the bytes that a client can read of a response."""
    head = [response.extensions.get("reason_phrase", b""), *(b": ".join(f) for f in response.headers.raw)]
    return b"\n".join([*head, response.content])

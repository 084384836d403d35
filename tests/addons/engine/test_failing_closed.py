"""Any exception, in any hook, ends the request."""

import httpx
import pytest

from tests.support.gate import Gate, code, local

# Python imports this at start-up, so the fault is inside a real gate process.
FAULT = """
import sys
if "exitgate_addons" in sys.orig_argv:
    from exitgate_addons import order

    def fail(hook):
        def failing(self, flow):
            if flow.target.path == f"/{hook}" or flow.target.host.name == "other.test":
                raise RuntimeError
        return failing

    hooks = ("http_connect", "requestheaders", "server_connect", "responseheaders", "response", "finished")
    faulty, real = type("Faulty", (), {hook: fail(hook) for hook in hooks}), order.addons
    order.addons = lambda *arguments: [*real(*arguments), faulty()]
"""


def test_an_addon_that_raises_refuses(tmp_path, names, origin):
    (tmp_path / "sitecustomize.py").write_text(FAULT)
    origin.routes["/response"] = lambda seen: seen.connection.sendall(b"HTTP/1.1 200 OK\r\n\r\nbody")
    policy = {"allow": [local("*", origin)]}

    with Gate(tmp_path, policy, "--dns", names.endpoint, env={"PYTHONPATH": str(tmp_path)}) as gate:
        client = gate.client()
        with pytest.raises(httpx.ProxyError, match="INTERNAL_ERROR"):
            client.get(f"https://other.test:{origin.port}/")
        for hook in ("requestheaders", "server_connect"):
            assert code(client.get(origin.url("ok.test", f"/{hook}"))) == "INTERNAL_ERROR"
        assert origin.connections == 0
        assert code(client.get(origin.url("ok.test", "/responseheaders"))) == "INTERNAL_ERROR"
        with pytest.raises(httpx.TransportError):
            client.get(origin.url("ok.test", "/response"))
        assert [client.get(origin.url("ok.test", path)).text for path in ("/finished", "/")] == ["ok", "ok"]

        assert gate.record(url=origin.url("ok.test", "/response"))["code"] == "INTERNAL_ERROR"
        assert "failed with RuntimeError" in gate.stderr

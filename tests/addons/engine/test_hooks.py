import asyncio
import ipaddress

import pytest
from mitmproxy import http

from exitgate.policy.codes import Code, Refusal
from exitgate_addons.engine.hooks import Hooks
from exitgate_addons.flow import Flow


def test_a_reload_during_admission_is_applied_before_anything_leaves():
    class ReloadedMeanwhile:
        def requestheaders(self, flow):
            hooks.judge_again(flow)

        def recheck(self, flow):
            assert flow.admitted, "addons that have not seen the flow cannot judge it again"
            raise Refusal(Code.HOST_NOT_ALLOWED, "No longer.")

    hooks = Hooks([ReloadedMeanwhile()])
    flow = Flow(http.Request.make("GET", "http://ok.test/"), ipaddress.ip_address("127.0.0.1"), None, False)

    with pytest.raises(Refusal, match="No longer"):
        asyncio.run(hooks.admit(hooks.requestheaders, flow))

"""Sets a flow's byte and time caps, and refuses early what declares itself too large."""

from mitmproxy import http

from exitgate_addons.flow import Flow, Meter


class Limits:
    def recheck(self, flow: Flow) -> None:
        if not flow.inspected_connect:
            flow.impose(flow.allow.limits)

    http_connect = recheck

    def requestheaders(self, flow: Flow) -> None:
        flow.impose(flow.allow.limits)
        if flow.request_body:
            _check_declared(flow.request, flow.up)

    def responseheaders(self, flow: Flow) -> None:
        if flow.response and flow.response_body:
            _check_declared(flow.response, flow.down)


def _check_declared(message: http.Message, meter: Meter) -> None:
    meter.check(int(message.headers.get("content-length", 0)))

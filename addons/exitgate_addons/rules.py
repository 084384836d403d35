"""Applies the policy's verdict."""

from exitgate.policy.codes import Code, Refusal
from exitgate.policy.decide import Verdict, decide, tunnels
from exitgate_addons.flow import Flow

# Many frameworks act on the method named here, and not on the real one.
_METHOD_OVERRIDES = frozenset({b"x-http-method-override", b"x-http-method", b"x-method-override"})


class Rules:
    def http_connect(self, flow: Flow) -> None:
        self._apply(flow, decide(flow.client.profile, flow.asked, flow.client.space))
        flow.tunnel = tunnels(flow.allow, flow.target)

    def requestheaders(self, flow: Flow) -> None:
        client = flow.client
        self._apply(flow, decide(client.profile, flow.asked, client.space))
        for name, value in flow.request.headers.fields:
            if name.lower().replace(b"_", b"-") in _METHOD_OVERRIDES:
                method = value.decode("latin-1").strip().upper()
                if not method.isalpha() or method == "CONNECT":
                    raise Refusal(Code.MALFORMED_REQUEST, "The method override is not a method.")
                meant = flow.asked._replace(method=method[:32], has_body=False)  # The body has passed above.
                decide(client.profile, meant, client.space).enforce()

    def recheck(self, flow: Flow) -> None:
        if flow.inspected_connect:
            return  # Each request in it is judged, and can be told why it is refused.
        flow.allow = decide(flow.client.profile, flow.asked, flow.client.space).enforce()
        if flow.tunnel and not tunnels(flow.allow, flow.target):
            raise Refusal(Code.PROTOCOL_NOT_ALLOWED, f"{flow.target.host} is no longer tunnelled.")

    def _apply(self, flow: Flow, verdict: Verdict) -> None:
        flow.entry.decision, flow.entry.code, flow.entry.rule = verdict.decision, verdict.code, verdict.rule
        flow.allow = verdict.enforce()

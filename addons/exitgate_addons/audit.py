"""Puts each request on the log: before anything leaves, and again with its outcome."""

import asyncio
from http import HTTPMethod
from time import monotonic

from exitgate.audit import metrics
from exitgate.policy.codes import Refusal
from exitgate_addons.flow import Flow
from exitgate_addons.gate import Gate

FLUSH_SECONDS = 0.005


class Audit:
    """Comes last among the addons, so that its first record is of a request that they have all let pass."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._flush_due = False

    def http_connect(self, flow: Flow) -> None:
        if flow.tunnel:
            self.requestheaders(flow)

    def requestheaders(self, flow: Flow) -> None:
        self._describe(flow)
        self._gate.log.begin(flow.entry)

    def finished(self, flow: Flow) -> None:
        if flow.inspected_connect and flow.requests_carried:
            return
        entry, failure = flow.entry, flow.failure
        if entry.policy is None:
            self._describe(flow)
        entry.address = str(flow.address) if flow.address else None
        entry.bytes_up, entry.bytes_down = flow.up.count, flow.down.count
        entry.duration_ms = round((monotonic() - flow.started) * 1000, 1)
        if flow.answered:
            entry.status = flow.response.status_code if flow.response else 200
        if isinstance(failure, Refusal):
            self._note_refusal(flow, failure)
        elif failure:
            entry.decision = entry.decision or "abort"
            entry.detail = str(failure) or "the client left"
        self._gate.log.finish(entry)
        metrics.observe(entry)
        if not self._flush_due:
            self._flush_due = True
            asyncio.get_running_loop().call_later(FLUSH_SECONDS, self._flush)

    def _flush(self) -> None:
        self._flush_due = False
        self._gate.log.flush()

    def _describe(self, flow: Flow) -> None:
        entry = flow.entry
        entry.policy = self._gate.policy.digest
        method = flow.request.data.method[:256].decode("latin-1")
        entry.method = method if method in HTTPMethod.__members__ else self._masked(method)[:32] or None
        if hasattr(flow, "client"):
            entry.client, entry.profile = flow.client.name, flow.client.profile.name
        entry.client = entry.client or entry.source
        entry.kind = "tunnel" if flow.tunnel else "connect" if flow.inspected_connect else "http"
        known = flow if hasattr(flow, "asked") else flow.connect
        if known is not None:
            target = known.target
            entry.url, entry.host = self._masked(target.url), self._masked(target.host.name)
            entry.port = target.port
            if known.asked.websocket:
                entry.kind = "websocket"

    def _note_refusal(self, flow: Flow, refusal: Refusal) -> None:
        """`deny` is the gate saying no. `abort` is an exchange that it allowed and that did not complete."""
        entry, status = flow.entry, refusal.code.status
        cut_short = flow.sent and (flow.broken or status != 403)
        entry.decision = "abort" if cut_short or (flow.admitted and status in (502, 504)) else "deny"
        notes = [
            refusal.message,
            refusal.detail,
            f"It had been answered {entry.status}." if flow.broken else None,
        ]
        entry.detail = self._masked(" ".join(filter(None, notes)))
        entry.code, entry.rule, entry.status = refusal.code, refusal.rule or entry.rule, status

    def _masked(self, text: str) -> str:
        for terms in self._gate.policy.all_terms:
            text = terms.mask(text)
        return text

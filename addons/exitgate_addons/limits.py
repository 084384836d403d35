"""Sets an exchange's byte and time caps, and refuses early what declares itself too large."""

from exitgate_addons.exchange import Exchange, Meter
from exitgate_addons.message import Headers
from exitgate_addons.plan import Decision


def impose(exchange: Exchange, decision: Decision) -> None:
    if not decision.inspects:
        exchange.impose(decision.allow.limits)


def check_declared(headers: Headers, meter: Meter) -> None:
    meter.check(int(headers.by_name.get(b"content-length", 0)))

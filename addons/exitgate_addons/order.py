"""The addons, in their order."""

from exitgate_addons.audit import Audit
from exitgate_addons.budgets import Budgets
from exitgate_addons.capture import Capture
from exitgate_addons.delivery import Delivery
from exitgate_addons.destination import Destination
from exitgate_addons.framing import Framing
from exitgate_addons.gate import Gate
from exitgate_addons.identity import Identity
from exitgate_addons.internal import Internal
from exitgate_addons.limits import Limits
from exitgate_addons.pages import Pages
from exitgate_addons.pinning import Pinning
from exitgate_addons.redirects import Redirects
from exitgate_addons.rules import Rules


def addons(gate: Gate, identity: Identity) -> list[object]:
    """Every hook runs in this order. On a response, an earlier addon's wrapper is nearer to the origin."""
    pages = Pages(gate)
    return [
        Destination(),
        Framing(),
        identity,
        Internal(gate),
        Rules(),
        Limits(),
        Redirects(gate),
        Capture(pages),
        Delivery(gate, pages),
        Budgets(gate),
        Pinning(gate),
        Audit(gate),
    ]

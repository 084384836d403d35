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
from exitgate_addons.scrubbing import Scrubbing
from exitgate_addons.secrets import Keyrings, Secrets
from exitgate_addons.terms import TermsInBody, TermsInHead


def addons(gate: Gate, identity: Identity) -> list[object]:
    """Every hook runs in this order. On a response, an earlier addon's wrapper is nearer to the origin."""
    pages, keyrings = Pages(gate), Keyrings(gate)
    return [
        Destination(),
        Framing(),
        identity,
        Internal(gate),
        Rules(),
        Limits(),
        TermsInHead(),
        Scrubbing(keyrings),
        Redirects(gate),
        Capture(pages),
        Delivery(gate, pages),
        Secrets(gate, keyrings),
        Budgets(gate),
        TermsInBody(),  # It reads ahead, and every byte that is read must be charged.
        Pinning(gate),
        Audit(gate),
    ]

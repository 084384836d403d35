"""What the addons of one process share."""

from dataclasses import dataclass

from exitgate.audit.writer import RequestLog
from exitgate.config.settings import Settings
from exitgate.net.own import OwnAddresses
from exitgate.net.resolver import Resolver
from exitgate.policy.model import Policy
from exitgate.store.captures import Captures
from exitgate.store.ledger import Ledger


@dataclass(slots=True)
class Gate:
    """`policy` and `grant_keys` are replaced on a reload, so read them anew for each request."""

    settings: Settings
    policy: Policy
    grant_keys: tuple[bytes, ...]
    log: RequestLog
    ledger: Ledger
    captures: Captures
    resolver: Resolver
    own: OwnAddresses

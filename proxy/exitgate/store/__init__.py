"""State that processes share: SQLite on one host, Valkey among replicas.

Opening a store checks its URL and connects to nothing. Each object then belongs to one event loop.
"""

from importlib.util import find_spec

from exitgate.config.state import State
from exitgate.errors import ExitgateError
from exitgate.store.approvals import Approvals
from exitgate.store.captures import Captures
from exitgate.store.ledger import Ledger
from exitgate.store.reads import Reads
from exitgate.store.sqlite.captures import SqliteCaptures
from exitgate.store.sqlite.entries import SqliteEntries
from exitgate.store.sqlite.ledger import SqliteLedger
from exitgate.store.sqlite.reads import SqliteReads
from exitgate.store.url import Server, parse_store_url


def open_ledger(url: str | None, state: State) -> Ledger:
    """Return the ledger at `url`, or without one the embedded ledger in `state`."""
    if not url:
        return SqliteLedger(state.ledger)
    server = _server(url)
    from exitgate.store.valkey.ledger import ValkeyLedger

    return ValkeyLedger(server)


def open_captures(url: str | None, state: State) -> Captures:
    """Return the captures and briefs at `url`, or without one the embedded ones in `state`."""
    if not url:
        return SqliteCaptures(state.captures)
    server = _server(url)
    from exitgate.store.valkey.captures import ValkeyCaptures

    return ValkeyCaptures(server)


def open_reads(url: str | None, state: State) -> Reads:
    """Return the links and marks at `url`, or without one the embedded ones in `state`."""
    if not url:
        return SqliteReads(state.reads)
    server = _server(url)
    from exitgate.store.valkey.reads import ValkeyReads

    return ValkeyReads(server)


def open_approvals(url: str | None, state: State) -> Approvals:
    """Return the questions and answers at `url`, or without one the embedded ones in `state`."""
    if not url:
        return Approvals(SqliteEntries(state.approvals))
    server = _server(url)
    from exitgate.store.valkey.entries import ValkeyEntries

    return Approvals(ValkeyEntries(server))


def _server(url: str) -> Server:
    server = parse_store_url(url)
    if find_spec("redis") is None:
        raise ExitgateError("--store needs the valkey extra: pip install 'exitgate[valkey]'")
    return server

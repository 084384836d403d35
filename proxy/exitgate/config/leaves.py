"""The certificates that the gate shows to clients, each with the chain that leads to its root."""

import contextlib
import os
import ssl
import tempfile
import time
from collections.abc import Iterator, Sequence

from cachetools import LRUCache
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec

from exitgate.config.certificates import CaKey, issue_leaf, pem
from exitgate.config.keys import private_pem
from exitgate.policy.names import Host

CACHE_SIZE = 1024
RENEWAL_SECONDS = 86400


class Leaves:
    """A TLS context for each inspected host. The leaves' key is this process's own, and never the CA's."""

    def __init__(self, chain: Sequence[x509.Certificate], ca_key: CaKey) -> None:
        """`chain` is the CA and then its issuers. A root is not sent, as clients must have it already."""
        self._ca, self._ca_key = chain[0], ca_key
        self._intermediates = b"".join(pem(each) for each in chain if each.issuer != each.subject)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._contexts = LRUCache[tuple[Host, bool], tuple[float, ssl.SSLContext]](CACHE_SIZE)

    def context(self, host: Host, http2: bool = True) -> ssl.SSLContext:
        # A leaf from the future was made before the clock was set back, and may not be valid yet.
        made, context = self._contexts.get((host, http2), (0, None))
        if context is None or not 0 <= time.time() - made < RENEWAL_SECONDS:
            made, context = self._contexts[host, http2] = time.time(), self._new_context(host, http2)
        return context

    def _new_context(self, host: Host, http2: bool) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.options |= ssl.OP_NO_RENEGOTIATION
        context.num_tickets = 1
        context.set_alpn_protocols(["h2", "http/1.1"] if http2 else ["http/1.1"])
        leaf = issue_leaf(self._ca, self._ca_key, self._key.public_key(), [host.address or host.name])
        with _as_file(private_pem(self._key) + pem(leaf) + self._intermediates) as path:
            context.load_cert_chain(path)
        return context


@contextlib.contextmanager
def _as_file(data: bytes) -> Iterator[str]:
    """The ssl module loads keys only from files. Where it can be, this one is never on a disk."""
    in_memory = hasattr(os, "memfd_create")
    with os.fdopen(os.memfd_create("leaf"), "wb") if in_memory else tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}" if in_memory else str(file.name)

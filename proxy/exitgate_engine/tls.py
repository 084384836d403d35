"""TLS with origins, and the names in a client's hello."""

import ssl
from functools import cached_property
from pathlib import Path


from exitgate.config.trust import system_roots
from exitgate.policy.codes import Code, Refusal
from exitgate.policy.names import Host
from exitgate_addons.driver import ClientLeft
from exitgate_engine import client_hello
from exitgate_engine.connection import Connection



class OriginTls:
    """Verifies origins by name, against the system's roots and the operator's. No variable changes it."""

    def __init__(self, extra_roots: Path | None) -> None:
        self._extra_roots = extra_roots.read_bytes() if extra_roots else b""

    @cached_property
    def _context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.options |= ssl.OP_NO_RENEGOTIATION
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.hostname_checks_common_name = False
        context.load_verify_locations(
            cadata=(system_roots() + b"\n" + self._extra_roots).decode("ascii", "ignore")
        )
        return context

    async def handshake(self, connection: Connection, host: Host, offer_h2: bool) -> bool:
        """Return true if the origin chose HTTP/2."""
        context = self._context  # If the roots cannot be read, that is no fault of the origin's.

        def wrap(incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO) -> ssl.SSLObject:
            context.set_alpn_protocols(["h2", "http/1.1"] if offer_h2 else ["http/1.1"])
            return context.wrap_bio(incoming, outgoing, server_hostname=host.name)

        try:
            return (await connection.start_tls(wrap)).selected_alpn_protocol() == "h2"
        except ssl.SSLCertVerificationError as error:
            message = f"The certificate of {host} was not accepted: {error.verify_message.rstrip('.')}."
            raise Refusal(Code.UPSTREAM_TLS_FAILED, message) from None
        except OSError as error:
            raise Refusal(Code.UPSTREAM_TLS_FAILED, f"TLS with {host} failed.", detail=str(error)) from None


async def peek_server_names(connection: Connection) -> list[bytes] | None:
    """Return the names in the ClientHello, or None if the input is not TLS. It stays unread."""
    seen, names = b"", None
    while names is None:
        if not (data := await connection.read()):
            raise ClientLeft
        if not (seen := seen + data if seen else data.lstrip(b"\r\n")):
            continue  # Some clients end a CONNECT with one blank line too many.
        if seen[0] != client_hello.HANDSHAKE:
            break
        try:
            names = client_hello.server_names(seen)
        except ValueError:
            raise Refusal(Code.PROTOCOL_NOT_ALLOWED, "This is not a valid start of TLS.") from None
    connection.unread(seen)
    return names

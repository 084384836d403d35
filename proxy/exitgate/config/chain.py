"""The path from the gate's CA to a root, for an operator whose CA is an intermediate of their own."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm

from exitgate.config import trust
from exitgate.config.certificates import CaKey
from exitgate.config.keys import read_ca
from exitgate.config.state import State
from exitgate.errors import ExitgateError

log = logging.getLogger(__name__)


def read_chain(state: State) -> tuple[list[x509.Certificate], CaKey]:
    """Return the CA and each issuer above it that `ca.pem` holds, in that order, and the CA's key."""
    ca, key = read_ca(state)
    return _extended([ca], trust.certificates_in(state.ca_cert.read_bytes())), key


def check_chain(state: State) -> None:
    """Raise if no client could accept a leaf, and warn if those that trust only the gate's bundle cannot."""
    chain = read_chain(state)[0]
    for below, certificate in enumerate(chain):
        name = certificate.subject.rfc4514_string()
        if fault := _fault(certificate, below):
            raise ExitgateError(f"{state.ca_cert}: {name} {fault}, so clients would refuse every certificate")
        if (start := certificate.not_valid_before_utc) > datetime.now(UTC):
            log.warning("%s: %s is not valid until %s. Check the clock", state.ca_cert, name, start)
    if not _is_root(chain[-1]):
        top = _extended(chain, trust.certificates_in(trust.system_roots()))[-1]
        if not _is_root(top):
            log.warning(
                "%s lacks a current certificate of the issuer %s, so clients such as Python's will refuse "
                "the gate. Append the rest of the chain, up to its root",
                state.ca_cert,
                top.issuer.rfc4514_string(),
            )


def _extended(chain: list[x509.Certificate], known: Sequence[x509.Certificate]) -> list[x509.Certificate]:
    current = [each for each in known if each.not_valid_after_utc > datetime.now(UTC)]
    while not _is_root(chain[-1]) and (
        issuer := next((each for each in current if each not in chain and _issued(each, chain[-1])), None)
    ):
        chain = [*chain, issuer]
    return chain


def _is_root(certificate: x509.Certificate) -> bool:
    return certificate.issuer == certificate.subject


def _issued(issuer: x509.Certificate, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True


def _fault(certificate: x509.Certificate, authorities_below: int) -> str | None:
    found = {type(extension.value): extension.value for extension in certificate.extensions}
    constraints, usage = found.get(x509.BasicConstraints), found.get(x509.KeyUsage)
    if usage and not usage.key_cert_sign:
        return "may not sign certificates"
    if not (constraints.ca if constraints else _is_root(certificate)):  # Old roots have no extensions.
        return "is not a CA"
    if constraints and constraints.path_length is not None and constraints.path_length < authorities_below:
        return f"allows only {constraints.path_length} CAs below it"
    return None

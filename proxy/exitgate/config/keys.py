"""Makes and reads the keys in the state folder."""

import fcntl
import hashlib
import os
import re
import secrets
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from exitgate.config import trust
from exitgate.config.certificates import CaKey, make_ca, pem
from exitgate.config.state import State
from exitgate.errors import ExitgateError

STATE_VERSION = 1


def initialise(state: State) -> bool:
    """Make what the state folder lacks, and return true if the CA is new. Replicas may call this at once."""
    try:
        state.path.mkdir(parents=True, exist_ok=True)
        folder = os.open(state.path, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            return _fill(state)
        finally:
            os.close(folder)
    except OSError as error:
        raise ExitgateError(
            f"cannot set up {state.path}: {error.strerror}; choose a folder with --state"
        ) from None


def _fill(state: State) -> bool:
    if not state.version_file.exists():
        write_file(state.version_file, b"%d\n" % STATE_VERSION)
    elif state.version_file.read_bytes().strip() != b"%d" % STATE_VERSION:
        raise ExitgateError(f"{state.path} was made by a newer Exitgate: upgrade, or choose another --state")
    # The public half is written last and marks a pair as complete. A gate may hold grant.pub alone.
    new_ca = not state.ca_cert.exists()
    if new_ca:
        _make_ca(state)
    for private, public in (
        (state.audit_key, state.audit_public_key),
        (state.grant_key, state.grant_public_keys),
    ):
        if not public.exists():
            if not private.exists():
                write_private_key(private, Ed25519PrivateKey.generate())
            write_file(public, public_pem(read_signing_key(private)))
    certificates = state.ca_cert.read_bytes()
    if b"PRIVATE KEY" in certificates:
        raise ExitgateError(
            f"{state.ca_cert} holds a private key, which clients would get: move it to ca.key"
        )
    bundle = trust.bundle(certificates)
    current = state.ca_bundle.exists() and state.ca_bundle.read_bytes() == bundle
    if not current and os.access(state.path, os.W_OK):
        write_file(state.java_trust_store, trust.java_trust_store(bundle))
        write_file(state.ca_bundle, bundle)
    return new_ca


def trust_files_for(state: State, ca: Path) -> tuple[Path, Path]:
    """Write a bundle and a Java trust store for a CA that is not the state's, and return their paths."""
    pem = ca.read_bytes()
    if b"PRIVATE KEY" in pem or not trust.certificates_in(pem):
        raise ExitgateError(f"{ca} must hold a certificate in PEM and no key, as mitmproxy-ca-cert.pem does")
    bundle = state.path / f"bundle-{hashlib.sha256(pem).hexdigest()[:12]}.pem"
    trust_store, roots = bundle.with_suffix(".p12"), trust.bundle(pem)
    write_file(bundle, roots)
    write_file(trust_store, trust.java_trust_store(roots))
    return bundle, trust_store


def rotate_grant_key(state: State) -> None:
    """Trust a new key beside the old ones, and then sign with it."""
    key = Ed25519PrivateKey.generate()
    write_file(state.grant_public_keys, _read(state.grant_public_keys) + public_pem(key))
    write_private_key(state.grant_key, key)


def retire_grant_keys(state: State) -> None:
    write_file(state.grant_public_keys, public_pem(read_signing_key(state.grant_key)))


def _make_ca(state: State) -> None:
    if not state.ca_key.exists():
        write_private_key(state.ca_key, ec.generate_private_key(ec.SECP256R1()))
    write_file(state.ca_cert, pem(make_ca(_read_ca_key(state.ca_key), "Exitgate CA")))


def read_ca(state: State) -> tuple[x509.Certificate, CaKey]:
    """Return the CA's key and its certificate. During a rotation `ca.pem` holds other certificates too."""
    key = _read_ca_key(state.ca_key)
    try:
        certificates = x509.load_pem_x509_certificates(_read(state.ca_cert))
    except ValueError:
        raise ExitgateError(f"{state.ca_cert} holds no PEM certificate") from None
    for certificate in certificates:
        if certificate.public_key() == key.public_key() and certificate.not_valid_after_utc > datetime.now(
            UTC
        ):
            return certificate, key
    raise ExitgateError(
        f"{state.ca_cert} has no current certificate for {state.ca_key}: replace or delete both"
    )


def _read_ca_key(path: Path) -> CaKey:
    key = _private_key(_read(path), str(path))
    if not isinstance(key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey):
        raise ExitgateError(f"{path} must be an ECDSA or RSA key")
    return key


def read_signing_key(path: Path) -> Ed25519PrivateKey:
    return _signing_key(_read(path), str(path))


def given_signing_key(key: str | bytes | os.PathLike[str]) -> Ed25519PrivateKey:
    """Take a key's PEM text or its file's name. An error repeats only what is plainly a name."""
    text = os.fsdecode(key)
    if "PRIVATE KEY-----" in text:
        return _signing_key(os.fsencode(text), "the key")
    if os.path.exists(text) or re.fullmatch(r"[ -~]{1,24}|.*\.\w{1,8}", text):  # noqa: PTH110 (never raises)
        return read_signing_key(Path(text))
    raise ExitgateError("the key is neither PEM text nor the name of a file that exists")


def _signing_key(data: bytes, name: str) -> Ed25519PrivateKey:
    key = _private_key(data, name)
    if not isinstance(key, Ed25519PrivateKey):
        raise ExitgateError(f"{name} must be an Ed25519 key")
    return key


def _private_key(data: bytes, name: str) -> PrivateKeyTypes:
    try:
        return serialization.load_pem_private_key(data, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ExitgateError(f"{name} is not an unencrypted private key in PEM form") from None


def read_public_keys(path: Path) -> tuple[bytes, ...]:
    """Return the raw form of each Ed25519 key in a PEM file."""
    found = []
    for block in re.findall(rb"-----BEGIN PUBLIC KEY-----[^-]*-----END PUBLIC KEY-----", _read(path)):
        try:
            key = serialization.load_pem_public_key(block)
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PublicKey):
            raise ExitgateError(f"{path} holds something other than Ed25519 public keys")
        found.append(key.public_bytes_raw())
    return tuple(found)


def public_pem(key: Ed25519PrivateKey) -> bytes:
    return key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )


def private_pem(key: PrivateKeyTypes) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def write_private_key(path: Path, key: PrivateKeyTypes) -> None:
    write_file(path, private_pem(key), mode=0o600)


def write_file(path: Path, data: bytes, mode: int = 0o644) -> None:
    """Replace a file in one step, so that no reader and no crash sees half of it."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        hint = "; `exitgate init` makes it" if isinstance(error, FileNotFoundError) else ""
        raise ExitgateError(f"cannot read {path}: {error.strerror}{hint}") from None

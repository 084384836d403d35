"""The gate's CA as an NSS database, which is where Chromium on Linux looks for added roots."""

import ctypes
import hashlib
import os
import struct
import tempfile
from contextlib import suppress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from exitgate.config.state import State

_TRUSTED_CA = 1 << 3 | 1 << 4  # CERTDB_VALID_CA and CERTDB_TRUSTED_CA: certutil's "C"


def database(state: State) -> Path | None:
    """Return its folder, which is made once for each CA. None where NSS, and so Chromium, is missing."""
    ca_pem = state.ca_cert.read_bytes()
    folder = state.path / f"nssdb-{hashlib.sha256(ca_pem).hexdigest()[:16]}"
    if not folder.exists():
        with suppress(OSError):  # Another run may also be first to rename.
            nss = ctypes.CDLL("libnss3.so")
            with tempfile.TemporaryDirectory(dir=state.path) as draft:
                _fill(nss, draft, ca_pem)
                Path(draft).rename(folder)
    return folder if folder.exists() else None


def _fill(nss: ctypes.CDLL, folder: str, ca_pem: bytes) -> None:
    def pointer(name: str, *arguments: object) -> ctypes.c_void_p:
        function = getattr(nss, name)
        function.restype = ctypes.c_void_p
        if not (result := function(*arguments)):
            raise OSError(f"{name} failed")
        return ctypes.c_void_p(result)

    def call(name: str, *arguments: object) -> None:
        if getattr(nss, name)(*arguments):
            raise OSError(f"{name} failed")

    call("NSS_InitReadWrite", b"sql:" + os.fsencode(folder))
    slot, store = pointer("PK11_GetInternalKeySlot"), pointer("CERT_GetDefaultCertDB")
    call("PK11_InitPin", slot, None, b"")
    for number, certificate in enumerate(x509.load_pem_x509_certificates(ca_pem)):
        der = certificate.public_bytes(Encoding.DER)
        item = _Item(0, der, len(der))
        added = pointer("CERT_NewTempCertificate", store, ctypes.byref(item), None, 0, 1)
        call("PK11_ImportCert", slot, added, ctypes.c_ulong(0), b"Exitgate %d" % number, 0)
        call("CERT_ChangeCertTrust", store, added, struct.pack("3I", _TRUSTED_CA, 0, 0))
        nss.CERT_DestroyCertificate(added)
    nss.PK11_FreeSlot(slot)
    call("NSS_Shutdown")


class _Item(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("data", ctypes.c_char_p), ("len", ctypes.c_uint))

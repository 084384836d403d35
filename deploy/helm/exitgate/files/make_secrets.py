"""Creates the chart's Secrets where they are missing, and never changes one.

A template cannot do this: it has no Ed25519 public keys, and without a cluster to look at, as under
`helm template`, it would make a new CA each time. This way no key is in Helm's release record either.
"""

import base64
import os
import secrets
import ssl
import tempfile
from pathlib import Path

import httpx

from exitgate.config.keys import initialise
from exitgate.config.settings import Endpoint
from exitgate.config.state import State


def connect() -> httpx.Client:
    account = Path(os.environ["ACCOUNT_DIR"])
    server = Endpoint(os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"]))
    context = ssl.create_default_context(cafile=account / "ca.crt")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Older clusters' CAs lack key identifiers.
    return httpx.Client(
        base_url=f"https://{server}/api/v1/namespaces/{os.environ['NAMESPACE']}",
        headers={"Authorization": f"Bearer {(account / 'token').read_text().strip()}"},
        verify=context,
        timeout=30,
    )


def create(api: httpx.Client, name: str, files: dict[str, str]) -> None:
    response = api.post("secrets", json={"metadata": {"name": name}, "stringData": files})
    if response.status_code == httpx.codes.CONFLICT:
        print(f"Kept the Secret {name}")
    elif response.is_success:
        print(f"Made the Secret {name}")
    else:
        raise SystemExit(f"Cannot make the Secret {name}: {response.text}")


def make_keys(api: httpx.Client, name: str, issuer: str, state: State) -> None:
    """The issuer's key has a Secret of its own, so that an orchestrator can read it and not the CA's."""
    initialise(state)
    create(api, issuer, {"grant.key": state.grant_key.read_text()})
    # If an earlier run stopped here, the stored key is not the one just made.
    stored = api.get(f"secrets/{issuer}").raise_for_status().json()["data"]["grant.key"]
    state.grant_key.write_bytes(base64.b64decode(stored))
    state.grant_public_keys.unlink()
    initialise(state)
    files = state.ca_cert, state.ca_key, state.audit_key, state.audit_public_key, state.grant_public_keys
    create(api, name, {file.name: file.read_text() for file in files})


with connect() as client, tempfile.TemporaryDirectory() as folder:
    if keys := os.environ.get("KEYS_SECRET"):
        make_keys(client, keys, os.environ["ISSUER_SECRET"], State(Path(folder)))
    if store := os.environ.get("STORE_SECRET"):
        create(client, store, {f"{user}-password": secrets.token_hex(32) for user in ("gate", "worker")})

"""Writes the proxy's address and the CA's certificate to the ConfigMap in each sandbox namespace."""

import os
import ssl
from pathlib import Path

import httpx

from exitgate.config.settings import Endpoint

account = Path(os.environ["ACCOUNT_DIR"])
server = Endpoint(os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"]))
context = ssl.create_default_context(cafile=account / "ca.crt")
context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Older clusters' CAs lack key identifiers.
headers = {
    "Authorization": f"Bearer {(account / 'token').read_text().strip()}",
    "Content-Type": "application/merge-patch+json",
}
with httpx.Client(
    base_url=f"https://{server}/api/v1/namespaces", headers=headers, verify=context, timeout=30
) as api:
    address = api.get(os.environ["SERVICE"]).raise_for_status().json()["spec"]["clusterIP"]
    host = f"[{address}]" if ":" in address else address
    data = {"host": host, "ca.pem": Path(os.environ["CA_FILE"]).read_text()}
    for namespace in os.environ["NAMESPACES"].split():
        api.patch(
            f"{namespace}/configmaps/{os.environ['CONFIG_MAP']}", json={"data": data}
        ).raise_for_status()
        print(f"Told {namespace} that the proxy is at {host}")

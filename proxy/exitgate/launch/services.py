"""The gate's own requests for JSON, to the services that its policy names."""

import asyncio
import ipaddress
import json
import socket
import ssl
from pathlib import Path
from typing import Any

import httpx

from exitgate.config.settings import Settings
from exitgate.config.textfile import read_text
from exitgate.config.trust import system_roots
from exitgate.errors import ExitgateError
from exitgate.net.resolver import Resolver
from exitgate.policy.codes import Refusal
from exitgate.policy.names import parse_host

MAX_ANSWER_BYTES = 1 << 20
ACCEPT = "application/json, application/jwk-set+json"  # Kubernetes serves its keys only as the second.
TIMEOUTS = httpx.Timeout(10, connect=3)


async def ask(
    settings: Settings,
    url: str,
    *,
    form: dict[str, str] | None = None,
    authorization: str | None = None,
    ca_file: Path | None = None,
) -> tuple[int, dict[str, Any]]:
    """GET, or POST a form. Return the status, and the JSON object or an empty one. It follows no redirect."""
    target = httpx.URL(url)
    name, trust = target.raw_host.decode(), _trust(settings.upstream_ca, ca_file)
    headers = {"Host": target.netloc.decode(), "Accept": ACCEPT, "Accept-Encoding": "identity"}
    headers |= {"Authorization": authorization} if authorization else {}
    failure: Exception | None = None
    for host, parent in await _routes(settings, name):
        try:
            async with (
                httpx.AsyncClient(verify=trust, proxy=parent, trust_env=False, timeout=TIMEOUTS) as client,
                client.stream(
                    "POST" if form else "GET",
                    target.copy_with(host=host),
                    headers=headers,
                    data=form,
                    extensions={"sni_hostname": name},
                ) as response,
            ):
                return response.status_code, await _object_in(response, name)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            failure = error
        except httpx.HTTPError as error:
            raise ExitgateError(f"the exchange with {name} failed: {type(error).__name__}") from None
    raise ExitgateError(f"cannot connect to {name}: {str(failure) or 'it timed out'}")


async def _routes(settings: Settings, name: str) -> list[tuple[str, httpx.Proxy | None]]:
    """Each address to try. A public service is reached through the parent proxy, if there is one."""
    try:
        if settings.dns:
            addresses = list(await Resolver(settings.dns, lambda *_: None).resolve(parse_host(name), ""))
        else:  # With search domains, which a name such as kubernetes.default.svc needs.
            found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
            addresses = [ipaddress.ip_address(each[4][0]) for each in found]
    except (Refusal, OSError, ValueError):
        raise ExitgateError(f"cannot resolve {name}") from None
    if (parent := settings.upstream_proxy) and all(address.is_global for address in addresses):
        user, _, password = (parent.credentials or "").partition(":")
        return [(name, httpx.Proxy(f"http://{parent.endpoint}", auth=(user, password) if user else None))]
    return [(str(address), None) for address in addresses]


def _trust(*extra: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=system_roots().decode("ascii", "ignore"))
    for path in filter(None, extra):
        try:
            context.load_verify_locations(cadata=read_text(path).encode("ascii", "ignore").decode())
        except (ssl.SSLError, ValueError):
            raise ExitgateError(f"{path} holds no PEM certificate") from None
    return context


async def _object_in(response: httpx.Response, name: str) -> dict[str, Any]:
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > MAX_ANSWER_BYTES:
            raise ExitgateError(f"{name} sent more than {MAX_ANSWER_BYTES} bytes")
    try:
        value = json.loads(body)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}

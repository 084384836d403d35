"""Gets the public keys of an issuer of identity tokens: from a file, from a URL, or by OIDC discovery."""

import json
from pathlib import Path
from typing import Any

from exitgate.config.secret_values import beside
from exitgate.config.settings import Settings
from exitgate.config.textfile import read_text
from exitgate.errors import ExitgateError
from exitgate.launch.refresh import Fetched
from exitgate.policy.providers import IdentityRule, Keys, check_service_url
from exitgate.policy.tokens import usable_keys

RIDE_OUT_SECONDS = 3600
"""How long keys are believed after the issuer last served them."""


def read_keys(path: Path) -> Keys:
    try:
        return usable_keys(json.loads(read_text(path)))
    except (json.JSONDecodeError, RecursionError):
        raise ExitgateError(f'{path} is not JSON: save the issuer\'s JWK Set, {{"keys": [...]}}') from None
    except ValueError as error:
        raise ExitgateError(f"{path}: {error}") from None


async def fetch_keys(rule: IdentityRule, settings: Settings) -> Fetched[Keys]:
    from exitgate.launch.services import ask  # httpx is slow to import.

    ca_file = beside(settings.policy, rule.ca_file) if rule.ca_file else None
    token = rule.token_file and read_text(beside(settings.policy, rule.token_file)).strip()

    async def get(url: str) -> dict[str, Any]:
        status, answer = await ask(settings, url, authorization=token and f"Bearer {token}", ca_file=ca_file)
        if status != 200:
            hint = ": it may need a `token_file`" if status in (401, 403) and not token else ""
            raise ExitgateError(f"{url} answered {status}{hint}")
        return answer

    if not (url := rule.keys_url):
        # OpenID Connect Discovery, sections 4.1 and 4.3
        described = await get(rule.issuer.removesuffix("/") + "/.well-known/openid-configuration")
        if described.get("issuer") != rule.issuer:
            raise ExitgateError(f"its discovery document is that of {str(described.get('issuer'))[:200]!r}")
        url = str(described.get("jwks_uri"))
    try:
        return Fetched(usable_keys(await get(check_service_url(url))), RIDE_OUT_SECONDS)
    except ValueError as error:
        raise ExitgateError(f"{url[:200]!r}: {error}") from None

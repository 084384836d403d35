"""Gives git the placeholders. It takes a password from no variable, but it does take settings."""

from collections.abc import Iterable, Iterator, Mapping

from exitgate.policy.model import Secret
from exitgate.policy.rules import Scope

USER = "x-access-token"  # GitHub's apps need this name, and most hosts ignore the one that goes with a token.


def git_variables(secrets: Iterable[Secret], inherited: Mapping[str, str]) -> dict[str, str]:
    """Return settings, numbered after those in `inherited`, that answer a secret's host when it asks."""
    passwords: dict[str, str] = {}
    for rule in (secret.rule for secret in secrets if (secret.rule.header or "").lower() == "authorization"):
        for origin in (origin for scope in rule.hosts for origin in _origins(scope)):
            passwords.setdefault(origin, rule.stand_in)
    # The empty value drops the user's helpers, which would offer a real token or save the placeholder.
    helpers = [
        (f"credential.{origin}.helper", helper)
        for origin, password in passwords.items()
        for helper in ("", f"!echo username={USER}; echo password={password}; :")
    ]
    return setting_variables(helpers, inherited)


def setting_variables(settings: Iterable[tuple[str, str]], inherited: Mapping[str, str]) -> dict[str, str]:
    given = inherited.get("GIT_CONFIG_COUNT", "")
    variables: dict[str, str] = {}
    for number, (key, value) in enumerate(settings, int(given) if given.isdecimal() else 0):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        variables["GIT_CONFIG_COUNT"] = str(number + 1)
    return variables


def _origins(scope: Scope) -> Iterator[str]:
    if scope.host.network is None:
        yield from (f"https://{scope.host}:{port}" for port in scope.ports or (443,))

"""The command's environment: the user's own, less the gate's secrets, plus the way to the gate."""

import re
from collections.abc import Mapping
from pathlib import Path

from exitgate.config.environment import client_variables
from exitgate.config.git import git_variables
from exitgate.config.settings import Endpoint
from exitgate.config.state import State
from exitgate.policy.model import Policy, Profile

LOOPBACK = ("localhost", "127.0.0.1", "::1")

# The gate's options can hold passwords, and another proxy setting could take precedence over the gate.
_WITHHELD = re.compile(r"EXITGATE_.*|(npm_config_|pip_|yarn_|cargo_)?(\w{3,5}_|no)?proxy", re.IGNORECASE)


def command_variables(
    inherited: Mapping[str, str], policy: Policy, profile: Profile, gate: Endpoint, public: Path
) -> dict[str, str]:
    """`public` is the folder in which the command finds the state folder's certificates."""
    values = [s.value.decode() for each in policy.profiles.values() for s in each.secrets if s.value]
    variables = {
        name: value
        for name, value in inherited.items()
        if not _WITHHELD.fullmatch(name) and not any(secret in value for secret in values)
    }
    trust = State(public)
    ours = client_variables(
        gate, trust.ca_bundle, trust_store=trust.java_trust_store, secrets=profile.secrets
    )
    if java := variables.get("JAVA_TOOL_OPTIONS"):
        ours["JAVA_TOOL_OPTIONS"] = f"{java} {ours['JAVA_TOOL_OPTIONS']}"
    return variables | ours | git_variables(profile.secrets, variables)


def own_loopback(profile: Profile) -> dict[str, str]:
    """Loopback is the sandbox's own. A spelling of it that a rule names leads to the host's instead."""
    named = {allow.rule.host.text for allow in profile.allow}
    direct = [host for host in LOOPBACK if host not in named]
    return dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(direct))

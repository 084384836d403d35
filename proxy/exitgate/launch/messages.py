"""What the supervisor and a gate process say to each other, pickled, over a socket that only they hold."""

from typing import NamedTuple

from exitgate.config.settings import Endpoint, Settings
from exitgate.policy.model import Policy


class Rulebook(NamedTuple):
    """All that can change while a gate runs. Every process gets the same one, a restarted process too."""

    policy: Policy
    grant_keys: tuple[bytes, ...]


class Start(NamedTuple):
    settings: Settings
    listeners: tuple[Endpoint, ...]
    rulebook: Rulebook


class Reloaded(NamedTuple):
    """For one process to count and log. `error` says which parts stay as they were, and why."""

    error: str | None


class Restarted(NamedTuple):
    """For one process to count."""

    role: str


class Event(NamedTuple):
    """For one process to log."""

    name: str
    fields: dict[str, object]


class Ready(NamedTuple):
    """From a gate process, whenever it becomes able or unable to serve."""

    ready: bool

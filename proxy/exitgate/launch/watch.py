"""Keeps a gate's rulebook current. It knows nothing of processes or sockets, so every driver can use it.

The policy, each file that it includes, the grant keys and each secret are separate parts. A part is read
again when its own files have changed, and one that cannot be read keeps its last good value while the others
move on.

    watch = RulebookWatch(settings)
    rulebook = watch.load()
    while running:  # some ten times a second
        if update := watch.poll():
            rulebook = update.rulebook or rulebook
"""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from exitgate.config.keys import read_public_keys
from exitgate.config.secret_values import SecretNotSet, SecretValues, beside, read_secret
from exitgate.config.settings import Settings
from exitgate.errors import ExitgateError
from exitgate.launch.messages import Rulebook
from exitgate.launch.policy_watch import PolicyWatch
from exitgate.launch.watched import WatchedFiles
from exitgate.policy.model import Secret

logger = logging.getLogger(__name__)


class Update(NamedTuple):
    """`rulebook` is None if no part could be read. Each fault says what stays as it was, and why."""

    rulebook: Rulebook | None
    faults: list[str]


class RulebookWatch:
    rulebook: Rulebook

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.vet: Callable[[Path], None] = lambda _: None
        """Raises ExitgateError for a file that must not be believed, which is then no longer watched."""
        self.policy = PolicyWatch(settings, self._vet)
        self._grant_keys: tuple[bytes, ...] = ()
        self._values = SecretValues()
        self._key_files = WatchedFiles(self._vet)
        self._secret_files: dict[object, WatchedFiles] = {}

    def load(self) -> Rulebook:
        """Read every part, or raise ExitgateError. A gate for one profile needs no other's secrets."""
        self.policy.load()
        for fault in self.policy.faults:
            logger.error("%s", fault)
        self._read_keys()
        for profile in self.policy.current.profiles.values():
            for secret in profile.secrets:
                try:
                    self._read_secret(secret)
                except SecretNotSet:
                    if self._settings.profile in (None, profile.name):
                        raise
        return self._assemble()

    @property
    def policy_faults(self) -> list[str]:
        """Why the policy in force is not the one in the files."""
        return self.policy.faults

    @property
    def files(self) -> list[Path]:
        return [path for files in self._parts() for path in files.loaded]

    def changed(self) -> bool:
        self.policy.notice_new_files()
        for files in self._parts():
            files.look()
        return any(files.changed for files in self._parts())

    def poll(self, *, everything: bool = False) -> Update | None:
        """Read the parts that have changed, or `everything`. None means that there were none."""
        if not self.changed() and not everything:
            return None
        fresh, faults = self.policy.reload(everything)

        def attempt(read: Callable[[], None], consequence: str) -> bool:
            try:
                read()
            except ExitgateError as error:
                faults.append(f"{consequence}:\n{error}")
                return False
            return True

        if self._key_files.changed or everything:
            fresh |= attempt(self._read_keys, "the grant keys were not reloaded, and the previous ones stay")
        sources = {secret.rule.source: secret for secret in self.policy.current.secrets}
        self._secret_files = {key: files for key, files in self._secret_files.items() if key in sources}
        for source, secret in sources.items():
            if source not in self._secret_files or self._secret_files[source].changed or everything:
                consequence = f"the secret {secret.rule.name} was not read, and keeps any value that it had"
                fresh |= attempt(partial(self._read_secret, secret), consequence)
        return Update(self._assemble() if fresh else None, faults)

    def _vet(self, path: Path) -> None:
        self.vet(path)

    def _parts(self) -> list[WatchedFiles]:
        return [*self.policy.parts(), self._key_files, *self._secret_files.values()]

    def _read_keys(self) -> None:
        self._key_files = WatchedFiles(self._vet)
        self._key_files.add(path := self._settings.state.grant_public_keys)
        self._grant_keys = self._key_files.vetted(read_public_keys(path))

    def _read_secret(self, secret: Secret) -> None:
        rule, policy = secret.rule, self._settings.policy
        files = self._secret_files[rule.source] = WatchedFiles(self._vet)
        if rule.from_file is not None:
            files.add(beside(policy, rule.from_file))
        self._values.set(rule, files.vetted(read_secret(secret, policy)))

    def _assemble(self) -> Rulebook:
        policy = self.policy.current
        self.rulebook = Rulebook(policy.holding(self._values.assign(policy)), self._grant_keys)
        return self.rulebook

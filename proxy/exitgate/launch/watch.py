"""Keeps a gate's rulebook current. It knows nothing of processes or sockets, so every driver can use it.

The policy, the grant keys and each secret are separate parts. A part is read again when its own files have
changed, and one that cannot be read keeps its last good value while the others move on.

    watch = RulebookWatch(settings)
    rulebook = watch.load()
    while running:  # some ten times a second
        if update := watch.poll():
            rulebook = update.rulebook or rulebook
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from exitgate.config.keys import read_public_keys
from exitgate.config.load import Loader
from exitgate.config.secret_values import SecretNotSet, SecretValues, beside, read_secret
from exitgate.config.settings import Settings
from exitgate.errors import ExitgateError
from exitgate.launch.messages import Rulebook
from exitgate.policy.document import DEFAULT_PROFILE
from exitgate.policy.model import Policy, Secret

type _Stamps = dict[Path, tuple[int, ...] | None]


class Update(NamedTuple):
    """`rulebook` is None if no part could be read. Each fault says what stays as it was, and why."""

    rulebook: Rulebook | None
    faults: list[str]


class RulebookWatch:
    rulebook: Rulebook
    _policy: Policy

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.vet: Callable[[Path], None] = lambda _: None
        """Raises ExitgateError for a file that must not be believed, which is then no longer watched."""
        self.policy_faults: list[str] = []
        """Why the policy in force is not the one in the files."""
        self._grant_keys: tuple[bytes, ...] = ()
        self._values = SecretValues()
        self._policy_files = _Files(self.vet)
        self._key_files = _Files(self.vet)
        self._secret_files: dict[object, _Files] = {}

    def load(self) -> Rulebook:
        """Read every part, or raise ExitgateError. A gate for one profile needs no other's secrets."""
        self._read_policy()
        self._read_keys()
        for profile in self._policy.profiles.values():
            for secret in profile.secrets:
                try:
                    self._read_secret(secret)
                except SecretNotSet:
                    if self._settings.profile in (None, profile.name):
                        raise
        return self._assemble()

    @property
    def files(self) -> list[Path]:
        return [path for files in self._parts() for path in files.loaded]

    def changed(self) -> bool:
        for files in self._parts():
            files.look()
        return any(files.changed for files in self._parts())

    def poll(self, *, everything: bool = False) -> Update | None:
        """Read the parts that have changed, or `everything`. None means that there were none."""
        if not self.changed() and not everything:
            return None
        faults: list[str] = []

        def attempt(read: Callable[[], None], consequence: str) -> bool:
            try:
                read()
            except ExitgateError as error:
                faults.append(f"{consequence}:\n{error}")
                return False
            return True

        fresh = False
        if self._policy_files.changed or everything:
            fresh |= attempt(
                self._read_policy, "the policy was not reloaded, and the previous one stays in force"
            )
            self.policy_faults = faults.copy()
        if self._key_files.changed or everything:
            fresh |= attempt(self._read_keys, "the grant keys were not reloaded, and the previous ones stay")
        for source, secret in self._sources.items():
            if source not in self._secret_files or self._secret_files[source].changed or everything:
                consequence = f"the secret {secret.rule.name} was not read, and keeps any value that it had"
                fresh |= attempt(partial(self._read_secret, secret), consequence)
        return Update(self._assemble() if fresh else None, faults)

    def _parts(self) -> list["_Files"]:
        return [self._policy_files, self._key_files, *self._secret_files.values()]

    def _read_policy(self) -> None:
        settings, self._policy_files = self._settings, _Files(self.vet)
        policy = Loader(
            settings.policy,
            settings.allow,
            presets=settings.presets,
            observe=settings.observe,
            allow_in=settings.profile or DEFAULT_PROFILE,
            before_reading=self._policy_files.add,
        ).load()
        self._policy = self._policy_files.vetted(policy)
        self._sources = {secret.rule.source: secret for secret in self._policy.secrets}
        self._secret_files = {key: files for key, files in self._secret_files.items() if key in self._sources}

    def _read_keys(self) -> None:
        self._key_files = _Files(self.vet)
        self._key_files.add(path := self._settings.state.grant_public_keys)
        self._grant_keys = self._key_files.vetted(read_public_keys(path))

    def _read_secret(self, secret: Secret) -> None:
        rule, policy = secret.rule, self._settings.policy
        files = self._secret_files[rule.source] = _Files(self.vet)
        if rule.from_file is not None:
            files.add(beside(policy, rule.from_file))
        self._values.set(rule, files.vetted(read_secret(secret, policy)))

    def _assemble(self) -> Rulebook:
        self.rulebook = Rulebook(self._policy.holding(self._values.assign(self._policy)), self._grant_keys)
        return self.rulebook


class _Files:
    """The files that one part came from."""

    def __init__(self, vet: Callable[[Path], None]) -> None:
        self._vet = vet
        self.loaded: _Stamps = {}
        self._last_seen: _Stamps = {}
        self.changed = False

    def add(self, path: Path) -> None:
        """Call this before reading, so that a write during the read counts as a change."""
        self._vet(path)
        self.loaded[path] = self._last_seen[path] = _stamp(path)

    def vetted[T](self, content: T) -> T:
        """Call this after reading, since a file can be replaced between `add` and the read."""
        for path in self.loaded:
            self._vet(path)
        return content

    def look(self) -> None:
        """A change counts once it has held still between two calls: half a policy may allow more than all."""
        before, self._last_seen = self._last_seen, {path: _stamp(path) for path in self.loaded}
        self.changed = self._last_seen == before != self.loaded


def _stamp(path: Path) -> tuple[int, ...] | None:
    """Follows links, since Kubernetes updates a mounted file by swapping one."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

"""Loads the rulebook, and notices when a file that it came from has changed."""

from pathlib import Path

from exitgate.config.keys import read_public_keys
from exitgate.config.load import Loader
from exitgate.config.settings import Settings
from exitgate.launch.messages import Rulebook
from exitgate.policy.document import DEFAULT_PROFILE

type _Stamps = dict[Path, tuple[int, ...] | None]


class RulebookWatch:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._loaded: _Stamps = {}
        self._last_seen: _Stamps = {}

    def load(self) -> Rulebook:
        """Raises ExitgateError."""
        settings, keys = self._settings, self._settings.state.grant_public_keys
        stamps: _Stamps = {keys: _stamp(keys)}
        loader = Loader(
            settings.policy,
            settings.allow,
            with_secrets=True,
            observe=settings.observe,
            allow_in=settings.profile or DEFAULT_PROFILE,
            before_reading=lambda path: stamps.update({path: _stamp(path)}),
        )
        try:
            return Rulebook(loader.load(), read_public_keys(keys))
        finally:
            self._loaded = self._last_seen = stamps

    def changed(self) -> bool:
        """True once a change has held still between two calls: half a policy may allow more than all."""
        before, self._last_seen = self._last_seen, {path: _stamp(path) for path in self._loaded}
        return self._last_seen == before != self._loaded


def _stamp(path: Path) -> tuple[int, ...] | None:
    """Follows links, since Kubernetes updates a mounted file by swapping one."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

"""A wall clock that a test steps, as an operator or NTP would. The monotonic clock goes on as it was."""

import time
from pathlib import Path

import pytest


class Clock:
    """Steps the clock of programs that were started with `variables`, and with `monkeypatch` this one's."""

    def __init__(self, folder, monkeypatch=None):
        self._file = folder / "clock"
        self._offset = 0
        self.step(0)
        if monkeypatch:
            real = time.time
            monkeypatch.setattr(time, "time", lambda: real() + self._offset)

    @property
    def variables(self):
        libraries = list(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"))
        variables = {
            "LD_PRELOAD": str(libraries[0]) if libraries else pytest.skip("libfaketime is not installed"),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }
        # A gate hands its processes few variables, so each of them starts itself again with these.
        (self._file.parent / "sitecustomize.py").write_text(
            "import os, sys\n"
            "if 'LD_PRELOAD' not in os.environ:\n"
            f"    os.execve(sys.executable, sys.orig_argv, os.environ | {variables!r})\n"
        )
        return variables | {"PYTHONPATH": str(self._file.parent)}

    def step(self, seconds):
        self._offset += seconds
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{self._offset:+}\n")
        draft.replace(self._file)
        time.sleep(0.002)  # Valkey reads the wall clock at most once in a millisecond.

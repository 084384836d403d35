"""A wall clock that a test steps, as an operator or NTP would. The monotonic clock goes on as it was."""

import time
from pathlib import Path

import pytest


class Clock:
    """Steps `time.time` in this process, and the clock of each program that was started with `variables`."""

    def __init__(self, folder, monkeypatch):
        self._file = folder / "clock"
        self._offset = 0
        self.step(0)
        real = time.time
        monkeypatch.setattr(time, "time", lambda: real() + self._offset)

    @property
    def variables(self):
        libraries = list(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"))
        return {
            "LD_PRELOAD": str(libraries[0]) if libraries else pytest.skip("libfaketime is not installed"),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }

    def step(self, seconds):
        self._offset += seconds
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{self._offset:+}\n")
        draft.replace(self._file)

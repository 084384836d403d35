"""Copies the request log to a folder that can be published, and read and verified elsewhere."""

import shutil
from contextlib import suppress
from pathlib import Path

from exitgate.audit.sources import log_files
from exitgate.config.state import State
from exitgate.errors import ExitgateError


def export_log(state: State, folder: Path) -> int:
    """Return the number of files. The copy is laid out as a state folder, so `--state` takes it."""
    copy, files = State(folder), log_files([state.audit])
    if folder.resolve().is_relative_to(state.audit.resolve()):
        raise ExitgateError(f"{folder} is inside the log: choose another folder")
    try:
        folder.mkdir(parents=True)  # One that exists could hold an agent's records, or its links.
        copy.audit.mkdir()
        shutil.copyfile(state.audit_public_key, copy.audit_public_key)
        for file in files:
            target = copy.audit / file.relative_to(state.audit)
            target.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):  # Retention has just deleted it, and the log says so.
                shutil.copyfile(file, target)
    except FileExistsError:
        raise ExitgateError(f"{folder} exists already: name a new folder") from None
    except OSError as error:
        raise ExitgateError(f"cannot export the log: {error.filename}: {error.strerror}") from None
    return len(files)

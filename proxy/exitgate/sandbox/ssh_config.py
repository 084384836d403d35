"""Copies of the files that the system's SSH configuration includes.

ssh refuses to start if one belongs to neither root nor the user, and in the sandbox root's files seem to be
nobody's. A copy is the user's.
"""

import os
import re
from contextlib import suppress
from glob import glob
from pathlib import Path

_INCLUDE = re.compile(r"^[ \t]*include[ \t=]+([^#\n]+)", re.IGNORECASE | re.MULTILINE)


def included_files(main: Path = Path("/etc/ssh/ssh_config")) -> list[tuple[Path, bytes]]:
    contents: dict[Path, bytes] = {}
    waiting = [main]
    while waiting:
        if (path := waiting.pop()) not in contents:
            with suppress(OSError):
                contents[path] = path.read_bytes()
                for pattern in " ".join(_INCLUDE.findall(os.fsdecode(contents[path]))).split():
                    waiting += map(Path, glob(str(main.parent / pattern.strip('"'))))  # noqa: PTH207 (absolute)
    return [(path, content) for path, content in contents.items() if path != main]

"""Policies from text, without a gate."""

import json
import tempfile
from pathlib import Path

from exitgate.config.load import load_policy


def policy_from(text, *allow, **options):
    text = json.dumps(text) if isinstance(text, dict) else text
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "policy.yaml")
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_policy(path, allow, **options)

"""What system tests need from the machine."""

import shutil
import subprocess

import pytest


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def need_namespaces():
    probe = [program("unshare"), "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "true"]
    if subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("user namespaces are not available")

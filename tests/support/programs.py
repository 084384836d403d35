"""Runs other people's programs."""

import shutil
import subprocess

import pytest


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not on PATH")


def run(*command, check=True, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not (check and done.returncode), (
        f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}"
    )
    return done

import contextlib
import sys

import pytest

pytest.register_assert_rewrite("tests.endurance.load", "tests.endurance.rig", "tests.endurance.traffic")

from tests.endurance.rig import Rig  # noqa: E402


@pytest.fixture
def start(tmp_path, authority):
    """Starts the test's rig: `start(*options)`."""
    if sys.platform != "linux":
        pytest.skip("needs /proc and a second loopback address")
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            Rig(tmp_path, authority, *arguments, **options)
        )

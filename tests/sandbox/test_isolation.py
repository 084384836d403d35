import errno

import pytest

from exitgate.sandbox.isolation import remedy


@pytest.mark.parametrize(
    ("restricted", "advice"),
    [("1", "sysctl kernel.apparmor_restrict_unprivileged_userns=0"), ("0", "--security-opt")],
)
def test_the_remedy_fits_the_systems_settings(tmp_path, restricted, advice):
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text(f"{restricted}\n")
    assert advice in remedy(OSError(errno.EPERM, "Operation not permitted"), tmp_path)

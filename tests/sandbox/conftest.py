import pytest

from tests.support.machine import need_namespaces
from tests.support.user import User


@pytest.fixture
def user(tmp_path, names, authority):
    need_namespaces()
    return User(tmp_path / "home", names, authority)


@pytest.fixture(params=["user", "root"])
def anyone(request, tmp_path, names, authority):
    need_namespaces()
    return User(tmp_path / "home", names, authority, root=request.param == "root")


@pytest.fixture
def user_or_root(tmp_path, names, authority):
    need_namespaces()
    return lambda who: User(tmp_path / "home", names, authority, root=who == "root")

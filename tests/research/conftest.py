import pytest

from tests.support.research import open_world


@pytest.fixture(scope="session")
def shared_world(tmp_path_factory):
    with open_world(tmp_path_factory.mktemp("world")) as world:
        yield world


@pytest.fixture
def world(shared_world):
    """One private gate serves all these tests, since each start takes a second."""
    shared_world.reset()
    return shared_world

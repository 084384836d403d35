import pytest

from tests.support.clock import Clock
from tests.support.stores import KINDS, store_of


@pytest.fixture(params=KINDS)
def store(request, tmp_path):
    with store_of(request.param, tmp_path) as store:
        yield store


@pytest.fixture
def clock(store, tmp_path, monkeypatch):
    """The clock that `store` goes by."""
    clock = Clock(tmp_path, monkeypatch)
    if store.server:
        store.server.kill()
        store.server.start(**clock.variables)
    return clock

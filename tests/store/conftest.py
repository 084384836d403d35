import pytest

from tests.support.stores import KINDS, store_of


@pytest.fixture(params=KINDS)
def store(request, tmp_path):
    with store_of(request.param, tmp_path) as store:
        yield store

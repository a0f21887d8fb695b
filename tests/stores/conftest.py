from contextlib import closing

import pytest

from tests.support.driver import Driver


@pytest.fixture
def driver(store_target):
    with closing(Driver(store_target)) as opened:
        yield opened

import pytest

from tests.support.server import ThreadServer


@pytest.fixture
def server(tmp_path):
    with ThreadServer(tmp_path) as running:
        yield running

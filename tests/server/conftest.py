import pytest

from tests.support.server import ThreadServer


@pytest.fixture
def server(tmp_path):
    with ThreadServer(tmp_path) as running:
        yield running


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    with ThreadServer(tmp_path_factory.mktemp("server")) as running:
        yield running

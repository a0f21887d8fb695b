from contextlib import ExitStack

import pytest
import redis
import rq

from tests.sources.systems import Spirion, monitor_of
from tests.support import bunqueue as bunqueue_support
from tests.support import swarm as swarm_support
from tests.support.redis_server import RedisServer


@pytest.fixture
def stack():
    with ExitStack() as exits:
        yield exits


@pytest.fixture
def watch(stack):
    """Opens a monitor on a target."""
    return lambda target, **options: stack.enter_context(monitor_of(target, **options))


@pytest.fixture
def start_bunqueue(stack, tmp_path, monkeypatch):
    def start(**settings):
        monkeypatch.setenv("QTOP_TOKEN", bunqueue_support.TOKEN)
        return stack.enter_context(bunqueue_support.Bunqueue(tmp_path, **settings))

    return start


@pytest.fixture
def bunqueue(start_bunqueue):
    return start_bunqueue()


@pytest.fixture
def redis_server(stack, tmp_path):
    return stack.enter_context(RedisServer(tmp_path))


@pytest.fixture
def rq_queue(redis_server):
    return rq.Queue("mail", connection=redis.Redis.from_url(redis_server.url))


@pytest.fixture
def swarm(stack, monkeypatch):
    monkeypatch.setenv("QTOP_TOKEN", swarm_support.TICKET)
    return stack.enter_context(swarm_support.Swarm())


@pytest.fixture
def spirion(postgres):
    return Spirion(postgres)

"""qtop beside the monitors that Celery, Sidekiq and BullMQ already have."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial

import httpx

from benchmarks import peers, seeding
from benchmarks.gauges import cpu_seconds
from benchmarks.report import Row
from benchmarks.rounds import interleaved
from benchmarks.sandbox import kill, python_module
from benchmarks.terminal import Terminal
from tests.support import QTOP, ROOT, free_port, program
from tests.support.bullmq import Bull
from tests.support.celery_app import CeleryApp
from tests.support.sidekiq import Sidekiq

_QUEUES = list(map(seeding.queue_name, range(200)))
_JOBS_PER_QUEUE = 10
_WORKER = "one@test"
_TASKS_PER_S = 200 / 3  # Each is received, started and succeeded.
_WATCHED_S = 20  # Two of qtop's broadcasts.
_ASK_EVERY_S = 0.005
_PATIENCE_S = 60


def monitors(sandbox, rounds):
    with CeleryApp(sandbox.new_redis()) as app:
        app.start_worker("one", "-c", "2", "-E")
        yield _beside_celery_status(sandbox, rounds, app)
        with _sending_tasks(app):
            yield from _beside_flower(sandbox, rounds, app.url)
    yield _beside_sidekiqmon(sandbox, rounds)
    yield _beside_bull_board(sandbox, rounds)


def json_ms(sandbox, target, queues=1):
    cost = sandbox.meter(QTOP, "--json", target)
    assert len(json.loads(cost["output"])["queues"]) == queues
    return cost["seconds"] * 1000


def _beside_celery_status(sandbox, rounds, app):
    def status_ms():
        paths = {"PYTHONPATH": f"{ROOT}:{app.environment['PYTHONPATH']}"}
        command = python_module("celery", "-A", "celery_tasks", "status")
        return sandbox.meter(*command, env=app.environment | paths)["seconds"] * 1000

    contenders = {"qtop": partial(json_ms, sandbox, app.url), "`celery status`": status_ms}
    return Row("`qtop --json` on Celery", "ms", *interleaved(rounds, contenders).of(float), times_better=5)


def _beside_flower(sandbox, rounds, url):
    environment = peers.flower_environment()

    def flower():
        port = free_port()
        options = "--address=127.0.0.1", f"--port={port}", "--enable_events=false", "--logging=warning"
        command = python_module("celery", "--broker", url, "flower", *options)
        page = f"http://127.0.0.1:{port}/workers?json=1"
        return _Dashboard(sandbox, command, page, lambda reply: _WORKER in reply.text, environment)

    def console_ms():
        with Terminal(sandbox, QTOP, url) as terminal:
            return terminal.seconds_until(_WORKER) * 1000

    def flower_ms():
        with flower() as dashboard:
            return dashboard.first_ms

    samples = interleaved(rounds, {"qtop": console_ms, "Flower": flower_ms})
    yield Row(
        "Console on Celery at 200 events a second: first data", "ms", *samples.of(float), times_better=3
    )

    with Terminal(sandbox, QTOP, url) as terminal, flower() as dashboard:
        terminal.seconds_until(_WORKER)
        time.sleep(1)
        pids = terminal.process.pid, dashboard.process.pid
        began, before = time.monotonic(), list(map(cpu_seconds, pids))
        for _ in range(_WATCHED_S):
            time.sleep(1)  # As often as its page asks.
            assert dashboard.has_data()
        seconds = time.monotonic() - began
        ours, theirs = ((cpu_seconds(pid) - at) / seconds * 100 for pid, at in zip(pids, before, strict=True))
        assert terminal.process.poll() is None
    yield Row("… CPU", "%", [ours], {"Flower": [theirs]}, times_better=2)


@contextmanager
def _sending_tasks(app):
    stopped = threading.Event()

    def send():
        due_at = time.monotonic()
        while not stopped.wait(max(0, due_at - time.monotonic())):
            app.send("touch")
            due_at += 1 / _TASKS_PER_S

    app.send("touch")  # It starts the producer.
    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        stopped.set()
        sender.join()


def _beside_sidekiqmon(sandbox, rounds):
    server = sandbox.new_redis()
    add = f"{_JOBS_PER_QUEUE}.times {{ |n| Note.set(queue: queue).perform_async(n) }}"
    Sidekiq(server).ruby(f"{_QUEUES}.each {{ |queue| {add} }}")

    def sidekiqmon_ms():
        cost = sandbox.meter(program("sidekiqmon"), env={"REDIS_URL": server.url})
        assert _QUEUES[-1] in cost["output"]
        return cost["seconds"] * 1000

    contenders = {"qtop": partial(json_ms, sandbox, server.url, len(_QUEUES)), "`sidekiqmon`": sidekiqmon_ms}
    samples = interleaved(rounds * 2, contenders)
    return Row("`qtop --json` on Sidekiq, 200 queues", "ms", *samples.of(float), times_better=1)


def _beside_bull_board(sandbox, rounds):
    server, script = sandbox.new_redis(), peers.bull_board_command()
    with Bull(server) as bull:
        for queue in _QUEUES:
            bull.add(queue, {"to": "a@example.com"}, {}, _JOBS_PER_QUEUE)

    def has_all(reply):
        return [each["counts"]["waiting"] for each in reply.json()["queues"]] == [_JOBS_PER_QUEUE] * len(
            _QUEUES
        )

    def bull_board_ms():
        port = free_port()
        command, page = (*script, server.url, port, *_QUEUES), f"http://127.0.0.1:{port}/api/queues"
        with _Dashboard(sandbox, command, page, has_all) as dashboard:
            return dashboard.first_ms

    contenders = {"qtop": partial(json_ms, sandbox, server.url, len(_QUEUES)), "bull-board": bull_board_ms}
    samples = interleaved(rounds * 2, contenders)
    return Row("`qtop --json` on BullMQ, 200 queues", "ms", *samples.of(float), times_better=1)


class _Dashboard:
    """A web monitor, timed from its start to the first reply that would fill its page. No browser runs."""

    def __init__(self, sandbox, command, page, check, environment=None):
        self._client, self._page, self._check = (
            httpx.Client(trust_env=False, timeout=_PATIENCE_S),
            page,
            check,
        )
        began = time.perf_counter()
        self.process = sandbox.start(*command, env=environment)
        while not self.has_data():
            assert self.process.poll() is None and time.perf_counter() - began < _PATIENCE_S
            time.sleep(_ASK_EVERY_S)
        self.first_ms = (time.perf_counter() - began) * 1000

    def __enter__(self):
        return self

    def __exit__(self, *raised):
        self._client.close()
        kill(self.process)

    def has_data(self):
        with suppress(httpx.ConnectError):
            reply = self._client.get(self._page)
            return reply.is_success and self._check(reply)
        return False

"""What every source promises. To join, a system needs a fixture here and its name in `system`."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import NamedTuple

import pytest
import redis
import rq

from qtop import Engine
from qtop.actions import ACTIONS
from qtop.config import Settings
from qtop.errors import NotFound, QtopError, Refused, Unsupported
from qtop.model import STATES, JobFilter, Summary
from qtop.targets import resolve_target
from tests.sources.systems import cpanel_task, named, write_cpanel
from tests.support import bullmq, celery_app
from tests.support.dramatiq import Dramatiq
from tests.support.rabbitmq_stand_in import RabbitStandIn, queue_row
from tests.support.server import ThreadServer
from tests.support.sidekiq import Sidekiq
from tests.support.sql_queues import SQL_SYSTEMS, with_backlog

PENDING = 5


class System(NamedTuple):
    """One whose queue holds PENDING jobs, for "item0", "item1" and so on, and nothing else."""

    target: str
    queue: str
    wrong_target: str
    unknown_states: set[str]


@pytest.fixture
def on_sqlite(tmp_path):
    @Engine(str(tmp_path / "jobs.db")).task()
    def send(item): ...

    send.enqueue_many([(f"item{number}",) for number in range(PENDING)])
    return System(str(tmp_path / "jobs.db"), "default", str(tmp_path / "typo.db"), set())


@pytest.fixture
def on_bunqueue(bunqueue):
    for number in range(PENDING):
        bunqueue.push("mail", {"for": f"item{number}"})
    return System(bunqueue.url, "mail", f"{bunqueue.url}/typo", {"failed", "cancelled"})


@pytest.fixture
def on_rq(redis_server):
    with redis.Redis.from_url(redis_server.url) as connection:
        for number in range(PENDING):
            rq.Queue("mail", connection=connection).enqueue("mail.send", f"item{number}")
    return System(redis_server.target, "mail", f"{redis_server.target}?prefix=typo", {"failed"})


@pytest.fixture
def on_bullmq(redis_server):
    target = bullmq.with_pending(redis_server, PENDING)
    return System(target, "mail", f"{target}?prefix=typo", {"cancelled"})


@pytest.fixture
def on_rabbitmq(stack):
    broker = stack.enter_context(RabbitStandIn(queue_row("mail", PENDING)))
    return System(broker.target, "mail", f"{broker.target}/typo", {*STATES} - {"pending", "processing"})


@pytest.fixture
def on_celery(redis_server):
    celery_app.push_items(redis_server.client, "mail", PENDING)
    target = f"celery+{redis_server.url}"
    return System(f"{target}?backend=0", "mail", f"{target}?prefix=typo", {"processed", "cancelled"})


@pytest.fixture
def on_sidekiq(redis_server):
    system = Sidekiq(redis_server)
    system.ruby(f"{PENDING}.times {{ |n| Note.perform_async(%(item#{{n}})) }}")
    return System(system.target, "mail", f"{system.target}?prefix=typo", {"processed", "cancelled"})


@pytest.fixture
def on_dramatiq(redis_server):
    system = Dramatiq(redis_server)
    system.python(f"for n in range({PENDING}): note.send(f'item{{n}}')")
    system.silence_all(60)
    return System(system.target, "mail", f"{system.target}?prefix=typo", {"processed", "cancelled"})


@pytest.fixture
def on_swarm(swarm):
    for number in range(PENDING):
        swarm.add_task("commit", f"item{number}")
    return System(swarm.target, "swarm", f"{swarm.target}/typo", {*STATES} - {"pending", "scheduled"})


@pytest.fixture
def on_cpanel(tmp_path):
    target = write_cpanel(
        tmp_path, waiting_queue=[cpanel_task(n, _args=[f"item{n}"]) for n in range(PENDING)]
    )
    return System(target, "servers", f"{target}/typo", {"processed", "failed", "dead", "cancelled"})


@pytest.fixture
def on_spirion(spirion):
    spirion.add("Scan-1", {0: PENDING})
    return System(spirion.target, "Scan-1", f"{spirion.target}_typo", {"scheduled", "cancelled"})


@pytest.fixture(
    params=[
        *SQL_SYSTEMS,
        "sqlite",
        "bunqueue",
        "rq",
        "celery",
        "sidekiq",
        "dramatiq",
        "bullmq",
        "rabbitmq",
        "swarm",
        "cpanel",
        "spirion",
    ]
)
def system(request, tmp_path):
    if request.param in SQL_SYSTEMS:
        return System(*with_backlog(request.getfixturevalue("postgres"), request.param, tmp_path, PENDING))
    return request.getfixturevalue(f"on_{request.param}")


def test_a_snapshot_holds_what_is_known_and_nothing_else(system, watch):
    monitor = watch(system.target)
    snapshot = monitor.poll()
    queue = named(snapshot)[system.queue]
    expected = dict.fromkeys(STATES, 0) | dict.fromkeys(system.unknown_states) | {"pending": PENDING}
    assert {state: getattr(queue, state) for state in STATES} == expected
    assert abs(datetime.fromisoformat(snapshot.timestamp) - datetime.now(UTC)).total_seconds() < 60
    assert ("workers" in monitor.capabilities().abilities) == (snapshot.workers is not None)
    assert snapshot.workers is None or snapshot.summary == Summary.of(snapshot.workers)


def test_jobs_can_be_paged_searched_and_opened_and_looking_changes_nothing(system, watch):
    monitor = watch(system.target)
    if "jobs" not in monitor.capabilities().abilities:
        with pytest.raises(Unsupported):
            monitor.jobs(JobFilter())
        return
    first = monitor.jobs(JobFilter(), 3)
    rest = monitor.jobs(JobFilter(), 3, first.cursor)
    assert (len(first.jobs), len({job.id for job in first.jobs + rest.jobs}), rest.cursor) == (
        3,
        PENDING,
        None,
    )
    [found] = monitor.jobs(JobFilter(("pending",), system.queue, "ITEM3")).jobs
    opened = monitor.job(str(found.id))
    assert (opened.id, opened.args, opened.kwargs, opened.state) == (
        found.id,
        found.args,
        found.kwargs,
        "pending",
    )
    for nothing in (JobFilter(("dead",)), JobFilter(queue="other"), JobFilter(search="item3 absent")):
        assert monitor.jobs(nothing).jobs == []
    with pytest.raises(NotFound):
        monitor.job("999999")
    assert named(monitor.poll())[system.queue].pending == PENDING


def test_the_offer_is_true(system, watch):
    monitor, read_only = watch(system.target), watch(system.target, read_only=True)
    offer = monitor.capabilities()
    for ability, look in {
        "failures": monitor.failures,
        "log": monitor.past.events,
        "tasks": monitor.tasks,
    }.items():
        if ability in offer.abilities:
            assert isinstance(look(), list)
        else:
            with pytest.raises(Unsupported, match=monitor.source.name):
                look()
    for name in ACTIONS.keys() - offer.actions.keys():
        with pytest.raises(Unsupported):
            monitor.source.perform(name, ["1"], "tester")
    for name in offer.actions:
        assert monitor.plan(name, ["1"]).consequence.endswith(".")
        with pytest.raises(Refused):
            read_only.plan(name, ["1"])
        if ACTIONS[name].subject in ("job", "worker"):
            assert monitor.perform(monitor.plan(name, ["999999"])).done == 0


def test_a_wrong_address_is_not_an_empty_queue(system, watch):
    with pytest.raises(QtopError, match="typo"):
        watch(system.wrong_target).poll()


def test_threads_can_share_it(system, watch):
    source = watch(system.target).source.identify()
    with ThreadPoolExecutor(4) as threads:
        snapshots = threads.map(lambda _: source.poll(), range(8))
    assert {named(snapshot)[system.queue].pending for snapshot in snapshots} == {PENDING}


def test_json_check_and_metrics_agree(system, qtop, tmp_path):
    def exit_code_by_json():
        printed = qtop(system.target, "--json")
        snapshot = json.loads(printed.stdout)
        assert (printed.stderr, snapshot["queues"][0]["pending"]) == ("", PENDING)
        in_doubt = snapshot["status"] == "ok" and snapshot["queues"][0]["verdict"] == "unknown"
        return 3 if in_doubt else ["ok", "warning", "critical"].index(snapshot["status"])

    before = exit_code_by_json()
    checked = qtop("check", "--target", system.target)
    # The backlog ages, so it may pass a limit between two commands.
    assert checked.returncode == before or checked.returncode == exit_code_by_json()
    assert f"'pending'={PENDING};" in checked.stdout
    assert ("'dead'=" not in checked.stdout) == ("dead" in system.unknown_states)

    with ThreadServer(tmp_path, target=resolve_target(system.target, Settings())) as server:
        metrics = server.call("GET", "/metrics").text
    assert f'qtop_jobs{{queue="{system.queue}",state="pending"}} {PENDING}.0' in metrics
    assert {state for state in STATES if f'state="{state}"' not in metrics} == system.unknown_states


@pytest.mark.parametrize(
    ("target", "package", "extra"),
    [
        ("redis://127.0.0.1:1", "redis", "redis"),
        ("rq+redis://127.0.0.1:1", "redis", "redis"),
        ("oban+postgresql://127.0.0.1:1/db", "psycopg", "postgres"),
        ("spirion://127.0.0.1:1/db", "psycopg", "postgres"),
    ],
)
def test_a_missing_extra_gives_the_install_command(qtop, tmp_path, target, package, extra):
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules[{package!r}] = None")
    result = qtop("queues", "--target", target, env={"PYTHONPATH": str(tmp_path)})
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert f"pip install '.[{extra}]'" in result.stderr

"""A store that is locked, full, restarted or cut off."""

import json
import resource
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from qtop import QtopError
from tests.support import QTOP, eventually
from tests.support.fleet import QUICK, Fleet, is_running
from tests.support.postgres import Postgres
from tests.support.proxies import Link, pgbouncer

PRODUCER = """
from qtop import Engine
from tests.support.tasks import define
noop = define(Engine()).tasks["noop"]
print(*(noop.enqueue(number) for number in range(300)))
"""
LOCKER = """
import sys
from qtop import Engine
database = Engine().store.database
if database.target.kind == "sqlite":
    database.write(lambda tx: input("locked\\n"), durable=False)
else:
    import psycopg
    with psycopg.connect(database.target.address) as connection:
        connection.execute("LOCK qtop.jobs, qtop.workers IN EXCLUSIVE MODE")
        input("locked\\n")
"""


def started(stack, *command):
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def test_a_write_lock_held_from_outside_loses_nothing_and_is_named(fleet):
    for name in ("one", "two"):
        fleet.work("--workers", 2, name=name)
    fleet.tasks.job.enqueue_many([(name, "wait", "go") for name in "abc"])
    fleet.until_counts(processing=3)
    with ExitStack() as stack:
        locker = started(stack, sys.executable, "-c", LOCKER)
        assert locker.stdout.readline() == "locked\n"
        producers = [started(stack, sys.executable, "-c", PRODUCER) for _ in range(8)]
        for console in [started(stack, QTOP, "--json", "--watch", "--interval", "500") for _ in range(3)]:
            eventually(
                lambda console=console: "is locked by" in json.loads(console.stdout.readline())["message"]
            )
        eventually(lambda: all(worker.last_seen_s > QUICK["orphan_after"] + 1 for worker in fleet.workers()))
        locker.communicate("\n")
        acknowledged = [job for producer in producers for job in producer.communicate()[0].split()]
    fleet.until_counts(processing=3, processed=2400)
    assert len(set(acknowledged)) == 2400
    fleet.open("go")
    fleet.until_counts(processed=2403)
    assert len(fleet.journal("start")) == 3
    assert "Traceback" not in fleet.log("one") + fleet.log("two")


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_refuses_enqueues_and_work_resumes_unaided(local, qtop, tmp_path):
    supervisor = local.work()
    job = local.tasks.job.enqueue("a", "wait", "go")
    local.started("a")
    full = (20_000, resource.RLIM_INFINITY)
    resource.prlimit(supervisor.pid, resource.RLIMIT_FSIZE, full)
    refused = qtop("queue", "sleep 0", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, full))
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "disk is full" in refused.stderr
    local.open("go")
    eventually(lambda: local.workers()[0].status == "stale")
    assert local.log().count("disk is full") == 1
    resource.prlimit(supervisor.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert local.until(job, "processed").attempts == 1
    local.until(local.tasks.noop.enqueue(), "processed")


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_postgres_restarts_under_load(tmp_path, monkeypatch, mode):
    with ExitStack() as stack:
        server = Postgres()
        stack.callback(server.destroy)
        fleet = stack.enter_context(closing(Fleet(server.url(), tmp_path, monkeypatch)))
        fleet.work("--workers", 2)
        fleet.tasks.job.enqueue_many([(number, "sleep", 0.001) for number in range(3000)])
        eventually(lambda: fleet.counts()["processed"] > 100)
        server.stop(mode)
        with pytest.raises(QtopError, match="Cannot use PostgreSQL"):
            fleet.poll()
        with pytest.raises(QtopError):
            fleet.tasks.noop.enqueue()
        eventually(lambda: "keeps trying" in fleet.log())
        server.start()
        fleet.tasks.job.enqueue("after")
        fleet.until_counts(processed=3001)
        assert len({name for name, _ in fleet.journal("end")}) == fleet.queue().processed_total == 3001
        assert "working again" in fleet.log() and "Traceback" not in fleet.log()


@pytest.fixture
def hosts(postgres, tmp_path, monkeypatch):
    with closing(Fleet(postgres.new_database(), tmp_path, monkeypatch)) as fleet:
        yield fleet


def test_a_host_is_cut_off_and_returns(hosts, postgres):
    with closing(Link(postgres.port)) as link:
        hosts.work("--target", hosts.target.replace(str(postgres.port), str(link.port)), name="far")
        job = hosts.tasks.job.enqueue("a", "wait", "go")
        hosts.started("a")
        link.cut()
        hosts.open("go")
        hosts.work(name="near")
        hosts.until(job, "processed", 30)
        eventually(lambda: "keeps trying" in hosts.log("far"), 30)
        link.mend()
        eventually(lambda: [worker for worker in hosts.workers("far") if worker.status == "active"], 30)
        hosts.supervisors[1].terminate()
        hosts.supervisors[1].wait()
        hosts.until(hosts.tasks.noop.enqueue(), "processed")
    assert hosts.queue().processed_total == 2
    assert hosts.workers("far")[0].processed == 1


def test_a_host_that_is_cut_off_stops_its_locked_job_before_another_starts_it(hosts, postgres, tmp_path):
    hosts.configure(kill_after=1)
    with closing(Link(postgres.port)) as link:
        far = hosts.target.replace(str(postgres.port), str(link.port))
        hosts.work("--target", far, name="far", env={"XDG_STATE_HOME": str(tmp_path / "far")})
        hosts.tasks.locked.enqueue("a", "wait", "go")
        first = hosts.started("a")
        link.cut()
        hosts.work(name="near")
        eventually(lambda: len(hosts.starts("a")) == 2, 60)
        assert not is_running(first)


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_everything_works_behind_pgbouncer(postgres, tmp_path, monkeypatch, mode):
    with pgbouncer(postgres, mode) as port:
        target = postgres.new_database().replace(str(postgres.port), str(port))
        with closing(Fleet(target, tmp_path, monkeypatch)) as fleet:
            fleet.work("--workers", 2)
            fleet.tasks.noop.enqueue_many([(number,) for number in range(2000)])
            for number in range(20):
                fleet.tasks.locked.enqueue(number)
            hung = fleet.tasks.coalescing.enqueue("hung", "wait", "never")
            fleet.started("hung")
            fleet.act("cancel", hung)
            fleet.until_counts(processed=2020, cancelled=1)
            assert "error" not in fleet.log()

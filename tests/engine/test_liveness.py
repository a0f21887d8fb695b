"""Heartbeats, orphans and clocks."""

import os
import signal

import pytest

from tests.support import eventually
from tests.support.clock import FakeClock
from tests.support.fleet import QUICK, is_running

ORPHAN_AFTER = QUICK["orphan_after"]


def outlast(fleet, name, seconds):
    """Wait until a worker has beaten for this much longer, checking all the while that it is active."""
    until = fleet.workers(name)[0].uptime_s + seconds

    def is_old_enough():
        (worker,) = fleet.workers(name)
        assert worker.status == "active"
        return worker.uptime_s - worker.last_seen_s > until

    eventually(is_old_enough)


@pytest.fixture
def skewed(tmp_path):
    """The environment for a process whose wall clock is off by the amount in a file."""
    return lambda name, offset: FakeClock(tmp_path / name, offset).environment


def test_unregistered_live_worker_returns_and_its_job_runs_once(fleet):
    fleet.work()
    job = fleet.tasks.job.enqueue("a", "wait", "go")
    fleet.started("a")
    (worker,) = fleet.workers()
    assert fleet.act("unregister", worker.id).done == 1
    assert eventually(fleet.workers)[0].id == worker.id
    fleet.open("go")
    assert fleet.until(job, "processed").attempts == 1
    assert len(fleet.starts("a")) == 1


def test_unregistered_dead_worker_stays_gone_and_its_job_returns_once(fleet):
    doomed = fleet.work(name="doomed")
    job = fleet.tasks.job.enqueue("a", "wait", "go")
    pid = fleet.started("a")
    doomed.kill()
    eventually(lambda: not is_running(pid))
    fleet.act("unregister", fleet.workers()[0].id)
    fleet.open("go")
    fleet.work(name="other")
    assert fleet.until(job, "processed").attempts == 2
    assert len(fleet.starts("a")) == 2
    assert [worker.name for worker in fleet.workers()] == ["other-1"]
    actions = [event.action for event in fleet.monitor.past.events()]
    assert sorted(actions) == ["crash", "lost", "start", "start", "unregister"]


def test_hosts_with_wrong_clocks_are_alive_until_they_die(fleet, skewed):
    ahead = fleet.work(name="ahead", env=skewed("a", "+5m") | {"TZ": "Asia/Tokyo"})
    fleet.work(name="behind", env=skewed("b", "-5m") | {"TZ": "America/Lima"})
    fleet.tasks.job.enqueue_many([(name, "wait", "go") for name in "ab"])
    fleet.until_counts(processing=2)
    outlast(fleet, "behind", ORPHAN_AFTER + 0.5)
    assert all(w.status == "active" and w.last_seen_s >= 0 and w.uptime_s > 0 for w in fleet.workers())
    assert all(job.running_s >= 0 and job.attempts == 1 for job in fleet.jobs())
    ahead.kill()
    (stale,) = eventually(lambda: [worker for worker in fleet.workers() if worker.status == "stale"], 5)
    assert stale.name == "ahead-1"


def test_a_frozen_host_resumes_and_every_job_runs_once(fleet):
    supervisors = [fleet.work(name=name) for name in ("one", "two")]
    names = [f"j{number}" for number in range(6)]
    fleet.tasks.job.enqueue_many([(name, "wait", "go") for name in names])
    fleet.until_counts(processing=2, pending=4)
    thaws = [fleet.freeze(supervisor) for supervisor in supervisors]
    eventually(lambda: all(worker.last_seen_s > 3 * ORPHAN_AFTER for worker in fleet.workers()))
    thaws[0]()
    eventually(lambda: fleet.workers("one")[0].status == "active")
    thaws[1]()
    eventually(lambda: fleet.workers("two")[0].status == "active")
    outlast(fleet, "one", ORPHAN_AFTER)
    fleet.open("go")
    fleet.until_counts(processed=6)
    assert sorted(name for name, _ in fleet.journal("start")) == names


def test_steps_of_the_wall_clock_move_only_schedules(local, skewed):
    local.work("--workers", 2, env=skewed("clock", "+0"))
    local.tasks.job.enqueue("running", "wait", "go")
    local.started("running")
    scheduled = local.tasks.job.schedule("30m", "scheduled")
    skewed("clock", "-1h")
    outlast(local, "worker-1", 1)
    assert not local.starts("scheduled")
    skewed("clock", "+1h")
    local.until(scheduled, "processed")
    outlast(local, "worker-1", ORPHAN_AFTER)
    local.open("go")
    local.until_counts(processed=2)
    assert sorted(name for name, _ in local.journal("start")) == ["running", "scheduled"]


def test_a_long_job_that_holds_the_gil_keeps_its_worker_alive(fleet):
    fleet.work(name="busy")
    job = fleet.tasks.job.enqueue("a", "hold the gil", ORPHAN_AFTER + 3)
    fleet.started("a")
    fleet.work(name="watchful")
    outlast(fleet, "busy", ORPHAN_AFTER + 0.5)
    assert fleet.until(job, "processed").attempts == 1
    assert len(fleet.starts("a")) == 1


def test_a_heartbeat_as_long_as_stale_after_is_refused(qtop, home):
    (home / "config.toml").write_text('[engine]\nheartbeat = "30s"')
    result = qtop("work")
    assert result.returncode == 1
    assert "heartbeat (30s) must be shorter than engine.stale_after" in result.stderr


def test_a_late_result_is_refused(fleet):
    frozen = fleet.work(name="frozen")
    job = fleet.tasks.job.enqueue("a", "wait", "go")
    fleet.started("a")
    thaw = fleet.freeze(frozen)
    fleet.open("go")
    fleet.work(name="other")
    fleet.until(job, "processed")
    thaw()
    eventually(lambda: [worker for worker in fleet.workers("frozen") if worker.status == "active"])
    frozen.terminate()
    assert frozen.wait() == 0
    assert fleet.counts() == {"processed": 1}
    assert fleet.queue().processed_total == 1
    assert fleet.job(job).worker == fleet.workers("other")[0].id


def test_a_worker_frozen_inside_a_write_is_killed(local):
    local.work()
    job = local.tasks.job.enqueue("a", "freeze in a write")
    assert local.until(job, "processed", 30).attempts == 2
    assert not is_running(local.starts("a")[0])


def test_a_frozen_worker_is_killed_before_its_job_runs_again(local):
    local.work("--workers", 2)
    job = local.tasks.job.enqueue("a", "wait", "go")
    pid = local.started("a")
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: len(local.starts("a")) == 2)
    assert not is_running(pid)
    assert "frozen" in local.job(job).error


def test_a_job_without_retries_is_never_run_again(fleet):
    doomed = fleet.work(name="doomed")
    job = fleet.tasks.once.enqueue("a", "wait", "go")
    fleet.started("a")
    doomed.kill()
    fleet.work(name="other")
    assert "Worker lost: no heartbeat" in fleet.until(job, "dead").error
    assert len(fleet.starts("a")) == 1


def test_a_lost_batch_costs_its_jobs_no_attempt(fleet):
    doomed = fleet.work(name="doomed")
    fleet.tasks.noop.enqueue_many([(number,) for number in range(30_000)])
    eventually(lambda: fleet.counts()["processed"] > 100)
    doomed.kill()
    fleet.work(name="other")
    fleet.until_counts(processed=30_000, timeout=60)
    assert fleet.queue().failed_total <= 1  # The job that was running alone, if one was.


def test_a_temporary_worker_stays_to_take_back_orphans(local, qtop):
    doomed = local.work(name="doomed")
    job = local.tasks.job.enqueue("a", "wait", "go")
    local.started("a")
    doomed.kill()
    eventually(lambda: local.workers()[0].last_seen_s > ORPHAN_AFTER)
    local.open("go")
    assert qtop("work", "--temporary").returncode == 0
    assert local.job(job).state == "processed"


def test_rows_of_dead_workers_age_out(fleet):
    fleet.configure(drop_after=2)
    fleet.work(name="doomed").kill()
    fleet.work(name="other")
    eventually(lambda: [worker.name for worker in fleet.workers()] == ["other-1"])
    assert fleet.poll().status == "ok"

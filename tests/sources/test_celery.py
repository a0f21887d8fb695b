"""Real Celery workers, each walked through several scenarios."""

import json
import os
import signal
import time

import pytest

from qtop.errors import Refused, Unsupported
from qtop.health import lost_workers
from qtop.model import AckRequest, JobFilter
from qtop.sources.systems.celery import control, inspection, observer, workers
from tests.sources.systems import fields, monitor_of, named, polled_until, rules
from tests.support import eventually
from tests.support.celery_app import CeleryApp

BEATS = ("--heartbeat-interval", "1")
COUNTS = ("pending", "scheduled", "processing", "failed")


@pytest.fixture(autouse=True)
def asks_often(monkeypatch):
    monkeypatch.setattr(inspection, "ASK_EVERY_S", 0.2)
    monkeypatch.setattr(control, "_PATIENCE_S", 4)


@pytest.fixture
def celery(stack, redis_server):
    return lambda **settings: stack.enter_context(CeleryApp(redis_server, **settings))


def until(monitor, check, queue="celery"):
    """The first snapshot in which the queue passes the check."""
    return polled_until(monitor, lambda snapshot: queue in named(snapshot) and check(named(snapshot)[queue]))


def once(target, check, queue="celery", **options):
    """As `until`, but each poll is that of a new qtop."""

    class OneShot:
        def poll(self):
            with monitor_of(target, **options) as monitor:
                return monitor.poll()

    return until(OneShot(), check, queue)


def age_held_tasks(client, seconds):
    for tag in client.zrange("unacked_index", 0, -1):
        client.zadd("unacked_index", {tag: time.time() - seconds}, xx=True)


def test_a_worker_with_events(celery, redis_server, watch, tmp_path, monkeypatch):
    app, client = celery(task_routes={"shop.post": {"queue": "mail"}}), redis_server.client
    worker = app.start_worker(
        "one", "-E", "-c", "2", "-Q", "celery,mail", "--prefetch-multiplier", "2", *BEATS
    )
    monitor = watch(app.target)
    snapshot = until(monitor, lambda queue: queue.workers == 1)
    [row] = snapshot.workers
    assert fields(row, "name", "queues", "concurrency", "pid") == (
        "one@test",
        ("celery", "mail"),
        2,
        worker.pid,
    )
    assert (snapshot.status, snapshot.kind, named(snapshot)["mail"].dead) == ("ok", "celery", None)

    # Tasks that are not yet due, running, prefetched and in three priority lists.
    app.send("touch", countdown=600)
    app.send("flaky")
    until(monitor, lambda queue: (queue.scheduled, queue.failed, queue.processing) == (1, 1, 0))
    running = app.send("wait", tmp_path / "go") + app.send("wait_late", tmp_path / "go")
    until(monitor, lambda queue: queue.processing == 2)
    [doomed] = app.send("touch", tmp_path / "doomed", kwargs={"password": "hunter2-secret"})
    for priority in (0, 4, 9):
        app.send("touch", count=3, priority=priority)
    app.send("touch", tmp_path / "last", priority=9)
    snapshot = once(
        app.target, lambda queue: fields(queue, *COUNTS) == (11, 1, 2, 1) and queue.claimable < 11
    )
    queue = named(snapshot)["celery"]
    assert (snapshot.status, queue.idle_workers) == ("ok", 0)
    assert {job.id: job.warn_after_s for job in queue.running} == {running[0]: None, running[1]: 3600}
    assert {job.id for job in snapshot.workers[0].jobs} == {*running}
    states = [job.state for job in monitor.jobs(JobFilter()).jobs]
    assert states == ["processing"] * 2 + ["pending"] * 11 + ["failed", "scheduled"]
    assert monitor.jobs(JobFilter(("failed",))).jobs[0].error == "ConnectionError: gateway is down"
    [found] = monitor.jobs(JobFilter(search="doomed")).jobs
    assert (found.id, found.args) == (doomed, [str(tmp_path / "doomed")])
    assert "hunter2" not in found.kwargs["password"]

    monitor.settings.alerts.stuck = 0.01
    assert running[0] in until(monitor, lambda queue: queue.verdict == "stuck").message
    monitor.settings.alerts.stuck = 300

    with pytest.raises(Refused, match="running"):
        monitor.perform(monitor.plan("cancel", running[:1]))
    assert monitor.perform(monitor.plan("cancel", [doomed, "absent"])).done == 1
    (tmp_path / "go").touch()
    snapshot = until(monitor, lambda queue: queue.processed_total == 12)
    assert (snapshot.status, (tmp_path / "last").exists(), (tmp_path / "doomed").exists()) == (
        "ok",
        True,
        False,
    )

    app.send("touch", queue="reports")
    assert until(monitor, lambda queue: queue.verdict == "no_workers", "reports").status == "critical"
    client.delete("reports")

    app.send("charge", 7, count=8)
    snapshot = until(monitor, lambda queue: queue.failed_total == 9)
    assert (rules(snapshot), named(snapshot)["celery"].processed_total) == (["failure_rate"], 12)
    [group] = monitor.failures()[:1]
    assert fields(group, "task", "count", "error") == (
        "shop.charge",
        8,
        "ValueError: card declined for order 7",
    )
    assert "in charge" in monitor.job(monitor.jobs(JobFilter(("dead",))).jobs[0].id).output

    # A frozen worker stays connected, so only time tells it from a busy one.
    os.killpg(worker.pid, signal.SIGSTOP)
    monkeypatch.setattr(control, "_PATIENCE_S", 0.2)
    app.send("touch", count=3, queue="mail")
    snapshot = once(app.target, lambda queue: queue.pending, "mail")
    assert fields(named(snapshot)["mail"], "verdict", "workers", "processing") == ("unknown", None, None)
    assert fields(snapshot.workers[0], "name", "active_jobs") == ("one@test", None)
    monkeypatch.setattr(workers, "_FROZEN_S", 0)
    assert "stale_workers" in rules(until(monitor, lambda queue: queue.verdict == "no_workers", "mail"))
    monkeypatch.setattr(workers, "_FROZEN_S", 30)
    monkeypatch.setattr(control, "_PATIENCE_S", 4)
    os.killpg(worker.pid, signal.SIGCONT)
    assert until(monitor, lambda queue: queue.workers and not queue.pending, "mail").summary.stale == 0
    assert client.keys("*reply*") == []

    lost = app.send("wait", tmp_path / "never", count=4)[:2]
    until(monitor, lambda queue: fields(queue, "processing", "pending", "claimable") == (2, 2, 0))
    app.kill(worker)
    assert until(monitor, lambda queue: queue.verdict == "no_workers").workers[0].status == "stale"
    assert once(app.target, lambda queue: queue.verdict == "no_workers").summary.active == 0
    with pytest.raises(Refused, match="No worker is connected"):
        monitor.perform(monitor.plan("cancel", JobFilter(("pending",))))

    # Its successor does not get what it had fetched.
    app.start_worker("two", "-P", "threads")
    age_held_tasks(client, 60)
    snapshot = once(app.target, lambda queue: queue.workers == 1 and queue.pending == 2)
    assert rules(snapshot)[-3:] == ["stuck", "stuck", "stale_workers"]  # The storm may still be recent.
    held, running, _ = (alert.message for alert in snapshot.alerts[-3:])
    assert "stopping worker holds 2 tasks" in held
    assert f"one@test was last seen running job {min(lost)} (shop.wait)" in running
    assert {job.id for job in watch(app.target).jobs(JobFilter(("processing",))).jobs} == {*lost}


def test_a_worker_without_events_and_its_result_backend(
    celery, redis_server, watch, qtop, home, tmp_path, monkeypatch
):
    client = redis_server.client
    monkeypatch.setenv("CELERY_RESULT_BACKEND", redis_server.url[:-1] + "3")
    app = celery()
    worker = app.start_worker("one", "-c", "1", *BEATS)
    monitor = watch(app.target)
    until(monitor, lambda queue: queue.dead == 0 and queue.processed_total == 0)
    done = app.send("touch", count=20)
    assert until(monitor, lambda queue: queue.processed_total == 20 and queue.rate_out).status == "ok"
    assert monitor.job(done[0]).state == "processed"

    # Another application's results, in another database, are published on the same channels.
    client.publish("celery-task-meta-x", json.dumps({"status": "FAILURE", "task_id": "x"}))
    failed = app.send("charge", 7, count=6)
    snapshot = until(monitor, lambda queue: (queue.dead, queue.failed_total) == (6, 6))
    assert "card declined" in snapshot.message
    assert {job.id for job in monitor.jobs(JobFilter(("dead",))).jobs} == {*failed}
    checked = qtop("check", "--target", app.url)
    assert (checked.returncode, "6 dead jobs" in checked.stdout) == (2, True)
    assert "shop.charge: ValueError: card declined" in checked.stdout

    monkeypatch.setattr(observer, "FIRST_HEARTBEATS_S", 30)
    # Neither --read-only nor a user who may only read makes any write.
    watching = "on >pw ~* &/0.celeryev/* &celery-task-meta-* +@read +psubscribe +time +select"
    client.execute_command("ACL", "SETUSER", "watcher", *watching.split())
    as_watcher = app.target.replace("//", "//watcher:pw@") + "?backend=3"
    client.config_resetstat()
    for target, read_only in ((f"{app.target}?backend=3", True), (as_watcher, False)):
        snapshot = once(target, lambda queue: queue.workers == 1, read_only=read_only)
        assert fields(snapshot.workers[0], "name", "concurrency", "processed") == ("one@test", None, 26)
        assert (rules(snapshot), named(snapshot)["celery"].dead) == (["dead_jobs"], 6)
    assert not client.info("commandstats").get("cmdstat_lpush", {}).get("calls")

    client.execute_command("ACL", "SETUSER", "watcher", "-psubscribe")
    snapshot = watch(as_watcher).poll()
    assert (snapshot.summary.active, named(snapshot)["celery"].workers) == (None, None)
    assert any("PSUBSCRIBE /0.celeryev/*" in alert.message for alert in snapshot.alerts)

    asking = "(~*.reply.celery.pidbox &/0.celery.pidbox +publish +sadd +srem +lpush +expire +del)"
    client.execute_command("ACL", "SETUSER", "watcher", asking)
    once(as_watcher, lambda queue: queue.workers == 1 and queue.idle_workers == 1)

    # Its result has no arguments. One qtop saw them, and another call's are taken to be alike.
    secret = {"password": "celsecret123"}
    [seen] = app.send("log_in", tmp_path / "go", kwargs=secret)
    until(monitor, lambda queue: queue.running)
    (tmp_path / "go").touch()
    [unseen] = app.send("log_in", tmp_path / "go", kwargs=secret)
    until(monitor, lambda queue: queue.dead == 8)
    for each in (monitor, watch(app.target)):
        for job in map(each.job, (seen, unseen)):
            assert (job.error, "using ***" in job.output) == ("PermissionError: refused bob using ***", True)
        assert "celsecret123" in each.job(unseen, reveal=True).error
        assert "celsecret123" not in repr((each.poll(), each.failures(), each.jobs(JobFilter())))
    with pytest.raises(Unsupported, match=r"Retry is not available on Celery\..* qtop ack dead_jobs"):
        monitor.plan("retry", [seen])

    # With its last worker gone, a new qtop still finds the results, and the task that was running.
    [lost] = app.send("log_in", tmp_path / "never", kwargs=secret)
    until(monitor, lambda queue: queue.running and queue.running[0].id == lost)
    app.kill(worker)
    monkeypatch.setattr(lost_workers, "LISTED_STALE_S", 0)
    snapshot = once(app.target, lambda queue: queue.workers == 0)
    assert (rules(snapshot), named(snapshot)["celery"].dead) == (["dead_jobs", "stuck", "stale_workers"], 8)
    later = watch(app.target)
    assert fields(later.job(lost), "task", "worker", "kwargs") == (
        "shop.log_in",
        "one@test",
        {"password": "***"},
    )
    assert not any(b"celsecret123" in file.read_bytes() for file in (home / "state").glob("**/*.db*"))
    later.acknowledge(AckRequest("stale_workers"))
    later.poll()
    assert rules(watch(app.target).poll()) == ["dead_jobs", "stuck"]


def test_a_stopping_worker_runs_its_tasks_until_it_is_killed(
    celery, redis_server, watch, tmp_path, monkeypatch
):
    app = celery(result_backend=redis_server.url)
    worker = app.start_worker("one", "-c", "3")
    ends = [*app.send("wait", tmp_path / "go"), *app.send("wait_late", tmp_path / "go")]
    [lost] = app.send("wait", tmp_path / "never")
    monitor = watch(app.target)
    until(monitor, lambda queue: len(queue.running or ()) == 3)
    broadcast = control.Control.broadcast

    def stop_it_just_before(*arguments):
        if redis_server.client.exists(binding := "_kombu.binding.celery.pidbox"):
            worker.terminate()
            eventually(lambda: not redis_server.client.exists(binding))
        return broadcast(*arguments)

    monkeypatch.setattr(control.Control, "broadcast", stop_it_just_before)
    snapshot = polled_until(monitor, lambda each: each.workers == [] and each.queues[0].processing == 3)
    assert (rules(snapshot), snapshot.queues[0].pending) == ([], 0)
    assert [job.state for job in watch(app.target).jobs(JobFilter()).jobs] == ["processing"] * 3
    (tmp_path / "go").touch()
    eventually(lambda: {monitor.job(each).state for each in ends} == {"processed"})
    app.kill(worker)
    redis_server.client.delete("unacked", "unacked_index")  # It may not have got to acknowledge the late one.
    monkeypatch.setattr("qtop.sources.systems.celery.sightings._TIME_TO_STOP_S", 0)
    [queue] = watch(app.target).poll().queues
    assert (queue.verdict, "more" in queue.evidence) == ("stuck", False)
    assert queue.evidence.startswith(f"stopping worker one@test was last seen running job {lost}")


def test_a_silent_solo_worker_that_takes_only_pickles_under_a_prefix(celery, watch, tmp_path, monkeypatch):
    monkeypatch.setattr(control, "_PATIENCE_S", 0.5)
    options = {"global_keyprefix": "shop:", "sep": ":", "priority_steps": [*range(10)]}
    app = celery(db=2, task_serializer="pickle", accept_content=["pickle"], broker_transport_options=options)
    target = f"{app.target}?prefix=shop:"
    app.start_worker(
        "solo", "-P", "solo", "--without-heartbeat", "--without-gossip", "--prefetch-multiplier", "1"
    )
    app.send("touch", countdown=600)
    monitor = watch(target)
    snapshot = until(monitor, lambda queue: queue.workers == 1 and queue.scheduled == 1)
    assert fields(snapshot.workers[0], "name", "queues", "concurrency") == ("solo@test", ("celery",), 1)

    app.send("wait", tmp_path / "go")
    until(monitor, lambda queue: queue.processing is None)
    app.send("touch", "item", count=4, priority=7, compression="zlib")
    for snapshot in (until(monitor, lambda queue: queue.claimable == 4), watch(target).poll()):
        assert (snapshot.alerts, snapshot.summary.active, snapshot.workers[0].active_jobs) == ([], 1, None)
    assert named(snapshot)["celery"].verdict == "unknown"
    assert [job.priority for job in monitor.jobs(JobFilter(search="item")).jobs] == [7] * 4


def test_a_killed_qtop_leaves_only_keys_that_expire(celery, redis_server, watch, monkeypatch):
    app, client, ttls = celery(), redis_server.client, []
    app.start_worker("one", "-P", "solo")
    collect = control.Control._collect

    def collect_and_look(self, inbox, expected):
        messages = collect(self, inbox, expected)
        ttls.append((len(messages), [client.ttl(key) for key in client.keys("*reply*")]))
        return messages

    monkeypatch.setattr(control.Control, "_collect", collect_and_look)
    monkeypatch.setattr(inspection, "ASK_EVERY_S", 600)
    monitor = watch(app.target)
    monitor.poll()
    assert all(len(each) == 2 and min(each) >= 0 for _, each in ttls)
    assert (bool(ttls), client.keys("*reply*")) == (True, [])
    asked = len(ttls)
    monitor.poll()
    monitor.jobs(JobFilter())
    assert len(ttls) == asked

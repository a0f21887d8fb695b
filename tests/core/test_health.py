"""The rules, on made-up snapshots."""

import pytest

from qtop.config import AlertSettings
from qtop.health import judge
from qtop.health.history import History
from qtop.model import Activity, FailureGroup, Queue, RunningJob, Snapshot, Summary, Worker


def worker(active_jobs=1, status="active"):
    return Worker("w", "w", ("q",), status, active_jobs, uptime_s=100, concurrency=1)


def snapshot(workers, *queues):
    summary = Summary() if workers is None else Summary.of(workers)
    return Snapshot(
        timestamp="2027-01-02T16:00:00.000Z",
        kind="test",
        summary=summary,
        workers=workers,
        queues=list(queues),
    )


def judged(workers, limits=None, **facts):
    return judge(snapshot(workers, Queue("q", **facts)), limits or AlertSettings())


GROWING = Activity(60, 600, 300, 0, 300)


@pytest.mark.parametrize(
    ("workers", "facts", "verdict", "rules"),
    [
        ([], {"pending": 0}, "ok", []),
        ([], {"pending": 1}, "no_workers", ["no_workers"]),
        ([worker(status="stale")], {"pending": 1}, "no_workers", ["no_workers", "stale_workers"]),
        ([], {"pending": 1, "paused": True, "oldest_wait_s": 10}, "paused", []),
        ([], {"pending": 1, "paused": True, "oldest_wait_s": 301}, "paused", ["wait"]),
        ([worker(0)], {"pending": 1, "oldest_wait_s": 31}, "not_consuming", ["not_consuming"]),
        ([worker(0)], {"pending": 1, "oldest_wait_s": 31, "last_start_s": 1}, "ok", []),
        ([worker(0)], {"pending": 1, "oldest_wait_s": 31, "claimable": 0}, "ok", []),
        ([worker()], {"pending": 0, "running": [RunningJob(1, "t", 11, 10)]}, "stuck", ["stuck"]),
        ([worker()], {"pending": 0, "running": [RunningJob(1, "t", 400, 900)]}, "ok", []),
        ([worker()], {"pending": 9, "oldest_wait_s": 20, "recent": GROWING}, "saturated", []),
        ([worker()], {"pending": 9, "oldest_wait_s": 1, "recent": GROWING}, "ok", []),
        ([worker()], {"pending": 0, "recent": Activity(60, 0, 10, 10, 0)}, "failing", ["failure_rate"]),
        ([worker()], {"pending": 0, "recent": Activity(60, 0, 9000, 10, 0)}, "ok", []),
        ([worker()], {"pending": 0, "dead": 1}, "failing", ["dead_jobs"]),
        (None, {}, "unknown", []),
        (None, {"pending": 5}, "unknown", []),
        (None, {"pending": 5, "processing": 0, "unchanged_s": 301}, "unknown", ["wait"]),
        (None, {"pending": 0, "processing": 1}, "unknown", []),
    ],
)
def test_verdicts_and_alerts(workers, facts, verdict, rules):
    result = judged(workers, **facts)
    assert (result.queues[0].verdict, [alert.rule for alert in result.alerts]) == (verdict, rules)
    assert result.queues[0].evidence


def test_a_burst_that_has_ended_is_draining():
    recent, latest = Activity(60, 10_000, 1000, 0, 9000), Activity(10, 0, 200, 0, -200)
    queue = judged([worker()], pending=9000, oldest_wait_s=50, recent=recent, latest=latest).queues[0]
    assert (queue.verdict, queue.trend, queue.drain_s, queue.rate_out) == ("ok", "draining", 450, 20)


def test_a_dead_job_is_not_blamed_on_another_jobs_retries():
    retrying, dead = (
        FailureGroup(cause=t, task=t, error="no", queues=[], count=1, dead=0) for t in ("flaky", "poison")
    )
    result = judged([worker()], pending=0, failed=2, dead=1, top_failure=retrying, top_dead=dead)
    assert result.message == "q: 1 dead job; poison: no"


def test_a_storm_that_has_been_cleared_up_raises_nothing():
    facts = {
        "pending": 0,
        "dead": 0,
        "recent": Activity(60, 60, 0, 60, 0),
        "latest": Activity(10, 0, 0, 0, 0),
    }
    assert [judged([worker()], failed=failed, **facts).status for failed in (60, 0)] == ["warning", "ok"]


def test_a_long_wait_is_blamed_on_a_lock_only_if_there_are_workers():
    facts = {"pending": 1, "claimable": 0, "oldest_wait_s": 301}
    waits = [judged(workers, **facts).alerts[-1] for workers in ([], [worker()])]
    assert [(alert.rule, "lock" in alert.message) for alert in waits] == [("wait", False), ("wait", True)]


def test_thresholds_and_ignored_rules():
    assert judged([worker()], AlertSettings(min_workers=2), pending=0).message == "1 live worker, minimum 2"
    assert judged([], AlertSettings(dead_jobs=5), pending=0, dead=4).status == "ok"
    assert judged([], AlertSettings(ignore=["no_workers"]), pending=1).status == "ok"


def test_the_worst_queue_and_alert_come_first():
    queues = Queue("fine", pending=0), Queue("q", pending=1, oldest_wait_s=999), Queue("mial", pending=1)
    result = judge(snapshot([worker()], *queues), AlertSettings())
    assert (result.queues[0].name, result.status) == ("mial", "critical")
    assert result.message == "mial: no workers, 1 pending"


def test_counts_alone_show_a_stall_and_date_its_alert():
    history = History()
    for now in (1000, 1200, 1400, 1600):
        informed = history.inform(snapshot(None, Queue("q", pending=now, processing=2)), now)
        result = judge(informed, AlertSettings())
        history.record(result, now)
    assert (result.alerts[0].rule, result.alerts[0].firing_s) == ("stuck", 600)

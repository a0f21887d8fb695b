"""The rules, on made-up snapshots."""

import pytest

from qtop.actions import ACTIONS, Outcome, Plan
from qtop.config import AlertSettings
from qtop.health import judge
from qtop.health.rates import set_rates
from qtop.health.recent_polls import RecentPolls
from qtop.model import (
    Activity,
    FailureGroup,
    JudgedQueue,
    Queue,
    RunningJob,
    Snapshot,
    Summary,
    TaskShare,
    Totals,
    Worker,
)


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


@pytest.mark.parametrize(
    ("facts", "ending"),
    [
        ({"claimable": 0}, "oldest 5m"),
        ({"claimable": 0, "held_by": "a rate limit"}, "oldest 5m, held by a rate limit"),
        ({"claimable": 1, "held_by": "a rate limit"}, "oldest 5m, 2 held by a rate limit"),
    ],
)
def test_only_the_source_says_why_jobs_are_held(facts, ending):
    result = judged([worker()], pending=3, oldest_wait_s=301, **facts)
    assert result.message.endswith(ending) and result.queues[0].evidence.endswith(ending)


@pytest.mark.parametrize(
    ("workers", "facts", "status", "message"),
    [
        ([], {"scheduled": 4}, "warning", "q: no workers, 4 scheduled"),
        ([], {"failed": 2}, "warning", "q: no workers, 2 awaiting retry"),
        (
            [],
            {"scheduled": 4, "oldest_wait_s": 9},
            "critical",
            "q: no workers, and scheduled jobs are overdue",
        ),
        (
            [worker()],
            {"tasks": [TaskShare("t", 0, False, 3)]},
            "warning",
            "q: no worker knows task 't', 3 due",
        ),
        ([worker()], {"scheduled": 3, "tasks": [TaskShare("t", 0, True, 3)]}, "ok", "1 worker"),
    ],
)
def test_future_jobs_that_nobody_would_run_warn(workers, facts, status, message):
    result = judged(workers, pending=0, **facts)
    assert result.status == status and result.message.startswith(message)


def test_recent_work_disproves_no_workers_unless_only_listed_workers_can_work():
    reading = snapshot([], Queue("q", pending=5, last_end_s=2))
    assert judge(reading, AlertSettings()).status == "ok"
    reading.only_listed_workers = True
    assert judge(reading, AlertSettings()).status == "critical"
    assert judged([], pending=5, last_end_s=31).status == "critical"


def test_a_stale_workers_last_job_disproves_nothing():
    lost = Worker("w", "w", ("q",), "stale", last_seen_s=20)
    verdicts = [judged([lost], pending=5, last_end_s=age).queues[0].verdict for age in (20, 2)]
    assert verdicts == ["no_workers", "ok"]


def polled(*readings):
    """The last judgement of a series of readings: each the time, then the queue's facts."""
    history = RecentPolls()
    for now, facts in readings:
        result = judge(history.with_activity(snapshot(None, Queue("q", **facts)), now), AlertSettings())
        history.record(result, now)
    return result


def test_history_fills_in_the_activity_that_a_source_left_unknown():
    failing = {"recent": Activity(60, processed=0, failed=7)}
    [queue] = polled((1000, failing | {"pending": 90}), (1030, failing | {"pending": 60})).queues
    assert (queue.recent.processed, queue.recent.failed) == (0, 7)
    assert (queue.trend, queue.drain_s, queue.watched_s) == ("draining", 60, 30)


@pytest.mark.parametrize(
    ("before", "after", "gap_s", "verdict"),
    [
        ({"pending": 9}, {"pending": 5}, 3, "ok"),
        ({"pending": 9}, {"pending": 5}, 300, "ok"),
        ({"pending": 9, "processed": 1}, {"pending": 12, "processed": 2}, 3, "ok"),
        ({"pending": 9}, {"pending": 5}, 3600, "no_workers"),
        ({"pending": 0}, {"pending": 5}, 3, "no_workers"),
        ({"pending": 9, "workers": 1}, {"pending": 5, "last_end_s": 1}, 3, "no_workers"),
        ({"pending": 9, "cancelled": 0}, {"pending": 5, "cancelled": 4}, 3, "no_workers"),
        ({"pending": 9, "processing": 1}, {"pending": 10, "processing": 0}, 3, "no_workers"),
    ],
)
def test_counts_that_move_show_an_unlisted_worker(before, after, gap_s, verdict):
    result = polled((1000, {"workers": 0} | before), (1000 + gap_s, {"workers": 0} | after))
    assert result.queues[0].verdict == verdict


def test_an_unlisted_worker_that_stops_is_missed():
    readings = [(now, {"workers": 0, "pending": pending}) for now, pending in ((1, 9), (4, 5), (40, 5))]
    assert polled(*readings).status == "critical"


def test_a_backlog_that_never_moves_raises_wait_though_processing_is_unknown():
    result = polled(*((now, {"workers": 3, "pending": 7}) for now in (1000, 1200, 1400)))
    assert (result.alerts[0].rule, result.message) == ("wait", "q: no job seen to start in 6m, 7 pending")


def test_a_backlog_is_not_ok_until_it_has_been_seen_to_move():
    def verdict(*backlogs):
        readings = ((1000 + 3 * n, {"workers": 3, "pending": jobs}) for n, jobs in enumerate(backlogs))
        return polled(*readings).queues[0].verdict

    assert [verdict(7), verdict(7, 7), verdict(7, 8, 9)] == ["unknown"] * 3
    assert [verdict(7, 6), verdict(0, 7, 7)] == ["ok"] * 2


def test_what_moved_at_some_time_in_a_long_gap_is_no_evidence_for_now():
    def verdict(gap_s):
        return polled((1000, {"pending": 9}), (1000 + gap_s, {"pending": 5})).queues[0].verdict

    assert (verdict(300), verdict(3600)) == ("ok", "unknown")


def failures(count, last_seen_s):
    return FailureGroup(
        cause="1", task="t", error="no", queues=[], count=count, dead=0, last_seen_s=last_seen_s
    )


@pytest.mark.parametrize(
    ("facts", "status"),
    [
        ({"failed": 3, "recent": Activity(60, 3, 0, 3, 0)}, "warning"),
        ({"failed": 3, "recent": Activity(60, 4, 1, 3, 0)}, "ok"),
        ({"failed": 1, "recent": Activity(60, 1, 0, 1, 0)}, "ok"),
        ({"failed": 4, "last_end_s": 200, "top_failure": failures(4, 200)}, "warning"),
        ({"failed": 0, "last_end_s": 200, "top_failure": failures(4, 200)}, "warning"),
        ({"failed": 4, "last_end_s": 90, "top_failure": failures(4, 200)}, "ok"),
    ],
)
def test_every_attempt_failing_warns_below_the_failure_rate(facts, status):
    quiet = {"pending": 0, "dead": 0, "recent": Activity(60, 0, 0, 0, 0), "latest": Activity(10, 0, 0, 0, 0)}
    assert judged([worker()], **quiet | facts).status == status


def test_jobs_held_behind_an_orphan_are_stuck_though_other_workers_live():
    orphan = RunningJob(7, "t", 70, 900, orphaned=True)
    result = judged([worker(0)], pending=3, claimable=0, oldest_wait_s=60, running=[orphan])
    assert (result.status, result.message) == (
        "warning",
        "q: stuck: job 7 (t) was left running by a lost worker",
    )


def test_a_worker_that_reports_no_counts_is_neither_idle_nor_busy():
    result = judged([worker(None), worker()], pending=9, processing=1, oldest_wait_s=40, recent=GROWING)
    assert (result.queues[0].idle_workers, result.summary.active_jobs) == (None, None)
    assert result.queues[0].verdict == "unknown"
    result = judged([worker(None)], pending=9, processing=0, oldest_wait_s=40)
    assert result.message.startswith("q: not consuming: 1 live worker, yet")


def test_a_headline_says_which_queue_it_is_about_and_if_its_alert_is_ignored():
    result = judged([], AlertSettings(ignore=["no_workers"]), pending=1)
    assert (result.headline_queue, result.message) == ("q", "q (alert ignored): no workers, 1 pending")


@pytest.mark.parametrize(
    ("action", "queues", "changed", "message"),
    [
        ("resume", ["mail"], 0, "Queue mail was not paused."),
        ("pause", ["mail"], 0, "Queue mail was already paused."),
        ("resume", ["a", "b", "c"], 1, "Resumed 1 queue; 2 others were not paused."),
    ],
)
def test_a_queue_that_needed_no_change_is_said_to_and_is_no_failure(action, queues, changed, message):
    outcome = Outcome.of(Plan(ACTIONS[action], queues, "queue mail", ""), changed)
    assert (outcome.message, outcome.skipped) == (message, 0)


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
    history = RecentPolls()
    for now in (1000, 1200, 1400, 1600):
        informed = history.with_activity(snapshot(None, Queue("q", pending=now, processing=2)), now)
        result = judge(informed, AlertSettings())
        history.record(result, now)
    assert (result.alerts[0].rule, result.alerts[0].firing_s) == ("stuck", 600)


@pytest.mark.parametrize(
    ("in_the_minute", "last_end_s", "rate"), [(240, 12, 0), (240, 36, 0), (6, 36, 0), (6, 12, 0.1)]
)
def test_a_burst_that_has_ended_has_no_rate(in_the_minute, last_end_s, rate):
    queue = JudgedQueue("mail", pending=0, processing=0, last_end_s=last_end_s)
    queue.recent, queue.latest = Activity(60, 0, in_the_minute, 0, 0), Activity(10, 0, 0, 0, 0)
    set_rates(queue)
    assert queue.rate_out == rate


@pytest.mark.parametrize(
    ("newest_s", "status"), [(None, "critical"), (80_000, "critical"), (90_000, "warning")]
)
def test_dead_jobs_are_critical_only_while_the_newest_may_be_recent(newest_s, status):
    assert judged([worker()], pending=0, dead=3, newest_dead_s=newest_s).status == status


@pytest.mark.parametrize(("newest_s", "headline_queue"), [(20, "old"), (3600, "q")])
def test_trouble_that_is_going_on_leads_the_headline(newest_s, headline_queue):
    old = Queue("old", pending=0, dead=1, newest_dead_s=newest_s)
    growing = Queue("q", pending=300, oldest_wait_s=40, recent=GROWING, latest=GROWING)
    result = judge(snapshot([worker()], old, growing), AlertSettings())
    assert (result.status, result.headline_queue) == ("critical", headline_queue)
    assert "dead job" in result.message


def test_an_ok_headline_says_when_failures_cannot_be_seen():
    result = judged([worker()], pending=0, hides_failures=True, recent=Activity(60, processed=40))
    assert result.status == "ok" and "failures unknown" in result.message


def test_overdue_retries_with_no_worker_are_critical():
    assert judged([], pending=0, scheduled=0, failed=4, oldest_wait_s=180).status == "critical"


def test_a_job_or_two_between_close_polls_are_no_trend():
    polls, limits = RecentPolls(), AlertSettings()
    for now, pending in ((100, 50), (101, 52)):
        facts = snapshot([worker()], Queue("q", pending=pending, recent=Activity(60, failed=0)))
        result = judge(polls.with_activity(facts, now), limits)
        polls.record(result, now)
    assert result.queues[0].trend == "steady"


def test_a_storm_that_a_queue_shows_is_not_told_again_for_the_totals():
    storm = Activity(60, processed=0, failed=50)
    for seen, named in ((storm, "q"), (Activity(60, failed=0), None)):
        facts = snapshot([worker()], Queue("q", pending=0, recent=seen))
        facts.totals = Totals(processed=0, failed=50, lag_s=5, recent=storm)
        assert [alert.queue for alert in judge(facts, AlertSettings()).alerts] == [named]

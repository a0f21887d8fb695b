"""History and retention over days. A transaction's clock is set by hand."""

import time

import pytest

from qtop.config import AlertSettings, EngineSettings
from qtop.health import judge
from qtop.model import Activity, HistoryFilter, Queue, Snapshot, Summary
from qtop.output import Chunk
from qtop.stores.history import recorder
from qtop.stores.history.polls import Polls
from qtop.stores.history.run_times import RunTimes
from qtop.stores.records import Timing
from qtop.stores.write import retention
from tests.support import eventually
from tests.support.driver import printed

DAY = 86400


@pytest.fixture
def clock(driver, monkeypatch):
    """It stands still, at a time that is not near the end of a minute."""
    eventually(lambda: time.time() % 60 < 57)

    class Clock:
        now = time.time()

    def at_that_time(run):
        def timed(work, **options):
            def set_and_work(tx):
                tx.now = Clock.now
                return work(tx)

            return run(set_and_work, **options)

        return timed

    database = driver.store.database
    for name in ("read", "write"):
        monkeypatch.setattr(database, name, at_that_time(getattr(database, name)))
    return Clock


def sample(driver, snapshot=None):
    driver.store.recorder.sample("s", snapshot or judge(driver.store.snapshots.take(), AlertSettings()))


def judged(*queues):
    facts = Snapshot(timestamp="", kind="test", summary=Summary(), workers=None, queues=list(queues))
    return judge(facts, AlertSettings())


def maintain(driver):
    store = driver.store
    while (
        store.recorder.fold_counters() | store.recorder.purge() | store.retention.purge_jobs(EngineSettings())
    ):
        pass


def test_a_time_that_nobody_recorded_is_a_gap_and_folding_changes_no_count(driver, clock):
    began = clock.now
    driver.add_many([[1], [2], [3]])
    driver.end(driver.claim())
    sample(driver)
    clock.now += 180
    sample(driver)

    def figures(**subject):
        rows = driver.store.history.history(HistoryFilter(since=began - DAY, **subject)).rows
        return [(row.enqueued, row.processed, row.pending) for row in rows]

    wanted = [(3, 1, 2), (None, None, None), (None, None, None), (0, 0, 2)]
    assert figures() == figures(queue="default") == figures(task="a") == wanted
    maintain(driver)
    assert figures() == figures(queue="default") == figures(task="a") == wanted


def test_a_clock_that_is_stepped_back_loses_no_count(driver, clock):
    began = clock.now
    driver.add_many([[1], [2], [3]])
    clock.now -= 180
    maintain(driver)
    clock.now = began + 600
    assert driver.store.history.history(HistoryFilter(since=began - DAY)).rows[0].enqueued == 3


@pytest.mark.parametrize(
    ("gap_s", "lasted_s", "said"), [(5, 65, "after 1m"), (54_000, 60, "or more, in the 15h")]
)
def test_an_alert_that_ended_unseen_ends_when_it_was_last_seen(driver, clock, gap_s, lasted_s, said):
    for step_s, dead in ((0, 1), (60, 1), (gap_s, 0)):
        clock.now += step_s
        sample(driver, judged(Queue("mail", dead=dead)))
    [span] = driver.store.history.alert_spans(10)
    messages = driver.store.database.read(lambda tx: tx.values("SELECT message FROM events ORDER BY id"))
    assert span.duration_s == lasted_s and said in messages[-1]


def test_a_storm_ends_at_its_last_failure_and_is_described_as_it_stood_then(driver, clock):
    for step_s, failed, lately in ((0, 10, 10), (45, 90, 20), (55, 10, 0), (5, 0, 0)):
        clock.now += step_s
        recent, latest = Activity(60, processed=10, failed=failed), Activity(5, failed=lately)
        sample(driver, judged(Queue("mail", recent=recent, latest=latest)))
    [span] = driver.store.history.alert_spans(10)
    assert (span.duration_s, span.message) == (40, "mail: 90% failing, 90 in 1m")


def test_an_hour_keeps_the_fewest_workers_of_a_queue_that_was_idle_then(driver, clock):
    began = clock.now = clock.now // 3600 * 3600
    for pending, workers in ((0, 0), (7, 3)):
        sample(driver, judged(Queue("mail", pending=pending, workers=workers)))
        clock.now += 600
    [row] = driver.store.history.history(HistoryFilter(queue="mail", since=began, span_s=3600)).rows
    assert (row.pending, row.workers) == (7, 0)


@pytest.mark.parametrize("store_target", ["sqlite"], indirect=True)
def test_counts_between_polls_minutes_apart_are_shared_among_those_minutes_and_added_once(driver, clock):
    polls, snapshot = Polls(driver.store.database), judged(Queue("mail", pending=0))
    began = clock.now = clock.now // 60 * 60
    for step_s, began_ago_s in ((0, 0), (300, 0), (1, 2)):  # The last overlaps the one before.
        clock.now += step_s
        done = {"mail": Activity(300, processed=50, failed=5)}
        polls.record(snapshot, clock.now - began_ago_s, b"", lambda _, done=done: done, is_settled=True)
    rows = driver.store.history.history(HistoryFilter(queue="mail", since=began)).rows
    assert [(row.processed, row.failed) for row in rows] == [(10, 1)] * 5 + [(0, 0)]


def test_too_many_minutes_give_way_to_hours(driver, clock, monkeypatch):
    monkeypatch.setattr(recorder, "MOST_MINUTE_ROWS", 400)
    began = clock.now
    for _ in range(4):
        sample(driver, judged(Queue("mail", pending=1)))
        clock.now += 3600
    clock.now -= 3300
    driver.store.recorder.limit_minutes()
    maintain(driver)
    rows = [driver.store.history.history(HistoryFilter(since=began + s)).rows[0] for s in (0, 7200)]
    assert [(row.span_s, row.pending) for row in rows] == [(3600, 1), (60, 1)]


def test_output_that_was_dropped_says_so(driver, monkeypatch):
    monkeypatch.setattr(retention, "MOST_OUTPUT", 150_000)
    lines = [Chunk(start, start + 10_000, "line 6789\n" * 1000) for start in range(0, 100_000, 10_000)]
    older, newer, retried = driver.add_many([[1], [2], [3]]).ids
    for _ in (older, newer):
        driver.end(driver.claim(), "dead", error="no", output=lines)
    for _ in range(23):
        driver.end(driver.claim(), "pending", error="no", output=printed("boom"))
    walk = retention.OutputWalk()
    while walk:
        walk = driver.store.retention.limit_output(walk)

    def read(job, attempt):
        return driver.store.job.output(job, attempt, None, reveal=False).lines

    assert len(read(newer, 1)) == 10_001 and 1500 < len(read(older, 1)) < 3000
    assert read(older, 1)[0] == "[qtop left out about 84.0 KB here]"
    assert [read(retried, n)[0] for n in (1, 3, 4)] == ["boom", "[qtop left out about 4 bytes here]", "boom"]


def test_minutes_last_two_days_and_hours_thirty(driver, clock):
    began = clock.now
    driver.add_many([[1]])
    sample(driver)

    def first_row_after(days):
        clock.now = began + days * DAY
        maintain(driver)
        row = driver.store.history.history(HistoryFilter(since=began - 60)).rows[0]
        return row.span_s, row.enqueued

    assert [first_row_after(days) for days in (1.9, 2.2, 29)] == [(60, 1), (3600, 1), (3600, 1)]
    clock.now = began + 31 * DAY
    maintain(driver)
    assert driver.store.database.read(lambda tx: tx.values("SELECT count(*) FROM history")) == [0]


def test_one_job_a_minute_that_had_failed_outlasts_the_default_keep_with_its_output(driver, clock):
    clock.now = time.time() + 1
    plain, *retried = driver.add_many([[1], [2], [3]]).ids
    driver.end(driver.claim())
    for _ in retried:
        driver.end(driver.claim(), "pending", error="ValueError: no", output=printed("Traceback"))
        driver.end(driver.claim())
    clock.now += 3600
    maintain(driver)
    [kept] = driver.listed("processed")
    assert kept in retried and driver.job(plain) is None and driver.counts() == {"processed": 1}
    assert driver.store.job.output(kept, 1, None, reveal=False).lines == ["Traceback"]
    clock.now += 2 * DAY
    maintain(driver)
    assert driver.counts() == {}


@pytest.mark.parametrize(
    ("usual", "then", "is_slow"),
    [
        ([0.3] * 50, [7] * 3, True),
        ([0.3] * 50, [7] * 500, True),
        ([0.3] * 50, [7], False),
        ([0.001] * 50, [0.1] * 50, False),
        ([0.3, 5] * 25, [7] * 9, False),
        ([0.3] * 50, [7] * 5 + [0.3] * 3, False),
    ],
)
def test_a_task_is_slow_only_while_several_runs_are_far_from_its_usual_time(usual, then, is_slow):
    times, now = RunTimes(), time.time()
    for running_s in usual + then:
        times.add([Timing(None, 1, 0, running_s, True, 0)], now := now + running_s)
    assert times.is_slow == is_slow

"""History and retention over days. A transaction's clock is set by hand."""

import time

import pytest

from qtop.config import AlertSettings, EngineSettings
from qtop.health import judge
from qtop.model import HistoryFilter
from qtop.stores.history.run_times import RunTimes
from qtop.stores.records import Timing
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


def sample(driver):
    driver.store.recorder.sample("s", judge(driver.store.snapshots.take(), AlertSettings()), [])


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

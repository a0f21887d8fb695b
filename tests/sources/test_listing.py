from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qtop.errors import BadInput, TooLarge
from qtop.model import Capabilities, Job, JobFilter, Queue
from qtop.sources.support.failures import TopFailures
from qtop.sources.support.job_ranges import JobRange
from qtop.sources.support.paging import ListingSource
from tests.sources.systems import fields


class Ranges(ListingSource):
    poll = None

    def __init__(self, *ranges):
        self.held = list(ranges)

    def capabilities(self):
        return Capabilities(frozenset({"jobs", "failures"}))

    def job_ranges(self, queue):
        return self.held


def job_range(state, queue, ids, **parts):
    return JobRange.of(
        state, queue, [Job(id=each, task="send", queue=queue, state=state, **parts) for each in ids]
    )


def pages(source, wanted, limit):
    page = source.jobs(wanted, limit, None)
    yield page
    while page.cursor:
        page = source.jobs(wanted, limit, page.cursor)
        yield page


@given(
    st.lists(
        st.tuples(st.sampled_from(["pending", "dead"]), st.sampled_from(["a", "b:1"]), st.integers(0, 6))
    ),
    st.integers(1, 7),
)
def test_pages_hold_each_job_once_and_the_last_has_no_cursor(layout, limit):
    ranges = [
        job_range(state, queue, range(n * 10, n * 10 + size)) for n, (state, queue, size) in enumerate(layout)
    ]
    expected = [job.id for each in ranges for job in each.scan()]
    found = list(pages(Ranges(*ranges), JobFilter(), limit))
    assert sorted(job.id for page in found for job in page.jobs) == expected
    assert {page.total for page in found} == {len(expected)}
    assert len(found) == max(1, -(-len(expected) // limit))


def test_a_range_that_empties_between_pages_shifts_no_other():
    source = Ranges(job_range("pending", "a", [1, 2]), job_range("pending", "b", [3, 4, 5]))
    cursor = source.jobs(JobFilter(), 3, None).cursor
    del source.held[0]
    assert [job.id for job in source.jobs(JobFilter(), 3, cursor).jobs] == [4, 5]


def test_a_slow_search_ends_its_pages_early_and_loses_nothing(monkeypatch):
    monkeypatch.setattr("qtop.sources.support.paging._SEARCH_BUDGET_S", -1)
    source = Ranges(job_range("pending", "a", [1, 2]), job_range("dead", "a", [3], error="timeout"))
    found = pages(source, JobFilter(search="timeout"), 10)
    assert [[job.id for job in page.jobs] for page in found] == [[], [], [3]]


def test_a_search_cannot_find_a_secret():
    source = Ranges(job_range("dead", "a", [1], kwargs={"password": "hunter2"}, error="bad login hunter2"))
    assert source.job_ids(JobFilter(search="login")) == ["1"]
    assert source.job_ids(JobFilter(search="hunter")) == []


def test_groups_span_queues_and_times():
    source = Ranges(
        job_range("dead", "a", [1], error="disk full", age_s=1),
        job_range("dead", "a", [2], error="user 7 not found", age_s=5),
        job_range("failed", "b", [3, 4], error="user 81 not found", age_s=50),
    )
    largest, _ = source.failures()
    assert fields(largest, "count", "dead", "queues", "first_seen_s", "last_seen_s") == (
        3,
        1,
        ["a", "b"],
        50,
        5,
    )
    assert source.job_ids(JobFilter(cause=largest.cause, queue="b")) == ["3", "4"]


def test_a_grouping_that_gave_up_is_not_tried_again_at_once(monkeypatch):
    clock, reads = SimpleNamespace(now=1.0), []
    monkeypatch.setattr("qtop.sources.support.failures.time", SimpleNamespace(monotonic=lambda: clock.now))

    def read_slowly(start, count):
        reads.append(clock.now)
        clock.now += 100
        return []

    source = Ranges(JobRange("dead", "a", 1, read_slowly))
    for clock.now in (1, 500, 2000):
        with pytest.raises(TooLarge, match="too many"):
            source.failures()
    assert reads == [1, 2000]


def test_the_top_failure_is_read_again_only_when_the_count_moves_or_another_job_has_died():
    top, errors, shown = TopFailures(), iter(["first", "second", "third"]), []
    for dead, newest_dead_s in ((1, 500), (1, 500), (2, 500), (2, 0)):
        queue = Queue("a", dead=dead, newest_dead_s=newest_dead_s)
        top.fill_in([queue], lambda _: job_range("dead", "a", [1], error=next(errors)))
        shown.append(queue.top_failure.error)
    assert shown == ["first", "first", "second", "third"]


def test_a_foreign_cursor_is_bad_input():
    with pytest.raises(BadInput, match="cursor"):
        Ranges().jobs(JobFilter(), 10, "-1")

"""What every store must do. Each test runs on each database."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import product

import pytest
from msgspec.structs import replace

from qtop.config import AlertSettings, EngineSettings
from qtop.errors import BadInput, NotFound, QtopError
from qtop.health import judge
from qtop.model import STATES, EventFilter, JobFilter, Summary, WorkerReport
from qtop.stores.read import failures
from qtop.stores.records import LogEntry, Report
from qtop.stores.write import claim_order
from tests.support import eventually
from tests.support.driver import TASKS, Driver, ids, registration


class TestClaims:
    def test_priority_comes_first_and_then_age(self, driver):
        first, second, urgent = driver.add(task="b"), driver.add(), driver.add(priority=1)
        assert [ids(driver.claim()) for _ in range(4)] == [[urgent], [first], [second], []]

    def test_a_batch_is_what_single_claims_would_take(self, driver):
        plain = [driver.add(task=task) for task in "abab"]
        locked, last = driver.add(lock="x"), driver.add()
        assert [ids(driver.claim(10)) for _ in range(3)] == [plain, [locked], [last]]

    @pytest.mark.parametrize("how", [{}, {"batch_size": 3}, {"free_slots": 4}], ids=str)
    def test_many_waiting_queues_keep_their_order_pauses_and_locks(self, driver, monkeypatch, how):
        monkeypatch.setattr(claim_order, "_SHARE_OF_TIME", 1e-9)  # So that it is remembered for a second.
        monkeypatch.setattr(claim_order, "_LOOK_FOR_URGENT_EVERY_S", 0)
        locked = [driver.add(task=task, lock="x") for task in "ab"]
        jobs = [driver.add(queue=f"q{number % 50}") for number in range(100)]
        assert ids(driver.claim()) == locked[:1]
        driver.store.admin.pause(["q1"], "ops")
        driver.store.admin.cancel([jobs[2]], "ops")
        urgent = driver.add(priority=1)
        taken = [job for claim in iter(lambda: driver.claim(**how), None) for job in sorted(ids(claim))]
        left = {jobs[1], jobs[51], jobs[2]}
        assert urgent in taken[:4]
        assert [job for job in taken if job != urgent] == [job for job in jobs if job not in left]

    @pytest.mark.parametrize("store_target", ["postgres"], indirect=True)  # SQLite has one writer at a time.
    @pytest.mark.parametrize("how", [{"batch_size": 2}, {"free_slots": 2}], ids=str)
    def test_jobs_that_arrive_during_a_claim_keep_their_order(self, driver, monkeypatch, how):
        jobs, read = [driver.add()], claim_order.startable_heads

        def read_just_before_more_arrive(tx):
            heads = read(tx)
            with closing(Driver(driver.target)) as producer:
                jobs.extend(producer.add(task=task) for task in "ba")
            return heads

        with monkeypatch.context() as patch:
            patch.setattr(claim_order, "startable_heads", read_just_before_more_arrive)
            first = ids(driver.claim(**how))
        assert first + ids(driver.claim(**how)) == jobs

    @pytest.mark.parametrize("how", [{"batch_size": 3}, {"free_slots": 3}], ids=str)
    def test_a_claim_is_full_though_the_clock_has_stepped_back(self, driver, how):
        jobs = [driver.add() for _ in range(3)]
        driver.store.database.write(
            lambda tx: tx.run("UPDATE jobs SET state_at = state_at + 60"), durable=False
        )
        assert ids(driver.claim(**how)) == jobs

    def test_reserved_jobs_count_as_pending_and_go_back_in_place(self, driver):
        jobs = driver.add_many([[n] for n in range(5)]).ids
        claim = driver.claim(4)
        assert driver.counts() == {"pending": 5}
        driver.report(claim, quick_successes=jobs[:1], running=jobs[1], unstarted=jobs[2:4])
        assert driver.counts() == {"processed": 1, "processing": 1, "pending": 3}
        assert [driver.job(job).attempts for job in jobs] == [1, 1, 0, 0, 0]
        assert ids(driver.claim(10)) == jobs[2:]

    def test_the_jobs_of_a_lost_batch_run_alone(self, driver):
        jobs = driver.add_many([[n] for n in range(4)]).ids
        driver.report(driver.claim(2), maybe_started=jobs[:2])
        assert [ids(driver.claim(10)) for _ in range(3)] == [jobs[:1], jobs[1:2], jobs[2:]]

    def test_large_arguments_are_never_batched(self, driver):
        jobs = driver.add_many([["x" * 100_000]] * 2).ids
        assert ids(driver.claim(10)) == jobs[:1]

    def test_only_known_tasks_in_served_unpaused_queues(self, driver):
        driver.add(task="stranger"), driver.add(queue="other"), driver.add(queue="held")
        driver.store.admin.pause(["held"], "ops")
        wanted = driver.add()
        served = frozenset(["default", "held"])
        assert [ids(driver.claim(queues=served)) for _ in range(2)] == [[wanted], []]

    def test_concurrent_claims_never_share_a_job(self, driver):
        jobs = driver.add_many([[n] for n in range(2000)]).ids

        def drain(size):
            with closing(Driver(driver.target)) as own:
                return [job for claim in iter(lambda: own.claim(size), None) for job in ids(claim)]

        with ThreadPoolExecutor(4) as claimers:
            assert sorted(job for each in claimers.map(drain, (1, 7, 20, 50)) for job in each) == jobs


class TestResults:
    def test_a_result_counts_once_and_only_with_its_token(self, driver):
        job = driver.add()
        lost = driver.claim()
        driver.end(lost, "pending", error="lost")
        current = driver.claim()
        driver.end(lost, "dead", error="late")
        assert driver.job(job).state == "processing"
        driver.end(current), driver.end(current)
        assert (driver.job(job).attempts, driver.job(job).error, driver.queue().processed_total) == (
            2,
            None,
            1,
        )

    def test_text_that_a_database_cannot_hold_is_replaced(self, driver):
        job = driver.fail("nul \0 and \ud800", "kept \0 whole")
        assert (driver.job(job).error, driver.job(job).args) == ("nul \ufffd and ?", ["kept \0 whole"])

    def test_a_due_job_shows_as_pending_before_anyone_promotes_it(self, driver):
        due, _ = driver.add(delay_s=0), driver.add(delay_s=600)
        assert driver.counts() == {"pending": 1, "scheduled": 1}
        assert driver.listed("pending") == [due] and driver.queue().oldest_wait_s < 60
        assert driver.store.dispatch.promote_due() == 0
        assert 500 < driver.store.dispatch.promote_due() <= 600
        assert ids(driver.claim()) == [due]

    def test_a_crowd_that_falls_due_keeps_no_urgent_job_waiting(self, driver):
        driver.add_many([[n] for n in range(10_000)], delay_s=0)
        urgent = driver.add(delay_s=0, priority=9)
        driver.store.dispatch.promote_due()
        assert ids(driver.claim()) == [urgent]

    def test_ids_are_never_reused(self, driver):
        job = driver.add()
        driver.store.admin.discard([job], "ops")
        assert job < driver.add() < driver.add_many([[1]]).ids[0]


class TestCoalescing:
    def test_equal_requests_join_a_waiting_job(self, driver):
        first = driver.add(1, coalesce=True)
        added = driver.add_many([[2], [1], [2], [3]], coalesce=True)
        assert added.ids[1] == first and added.ids[0] == added.ids[2] and added.merged == {1, 2}
        assert [driver.job(job).merged for job in added.ids] == [1, 1, 1, 0]
        assert driver.add(1, coalesce=True, queue="other") != first

    def test_concurrent_requests_make_one_job(self, driver):
        def request(_):
            with closing(Driver(driver.target)) as own:
                return {own.add(coalesce=True) for _ in range(20)}

        with ThreadPoolExecutor(4) as requesters:
            (job,) = set().union(*requesters.map(request, range(4)))
        assert driver.job(job).merged == 79

    def test_a_running_job_blocks_only_those_equal_to_it(self, driver):
        driver.add(1, coalesce=True)
        running = driver.claim()
        equal, other = driver.add(1, coalesce=True), driver.add(2, coalesce=True)
        assert driver.queue().claimable == 1
        assert [ids(driver.claim()) for _ in range(2)] == [[other], []]
        driver.end(running)
        assert ids(driver.claim()) == [equal]

    def test_a_request_never_waits_out_a_retry_delay(self, driver):
        failed = driver.fail("no", state="failed", coalesce=True)
        fresh = driver.add(coalesce=True)
        assert fresh != failed
        driver.store.admin.retry([failed], "ops")
        assert driver.counts() == {"pending": 1}
        assert (driver.job(failed).id, driver.job(fresh).merged) == (fresh, 1)

    def test_a_scheduled_job_merges_when_due_and_not_before(self, driver):
        far, due = driver.add(delay_s=600, coalesce=True), driver.add(delay_s=0, coalesce=True)
        pending = driver.add(coalesce=True)
        driver.store.dispatch.promote_due()
        assert [driver.job(job).id for job in (far, due)] == [far, pending]
        assert driver.store.admin.discard([due], "ops") == 1
        driver.store.retention.purge_records()
        assert driver.job(due) is None

    def test_later_requests_join_a_debounced_one(self, driver):
        first = driver.add(debounce=600)
        assert driver.add(debounce=600) == first
        assert driver.counts() == {"scheduled": 1} and driver.claim() is None


class TestLocks:
    def test_a_lock_spans_tasks_and_blocks_nothing_else(self, driver):
        driver.add(lock="x")
        held = driver.claim()
        waiting, free = driver.add(task="b", lock="x"), driver.add()
        assert [ids(driver.claim()) for _ in range(2)] == [[free], []]
        assert (driver.queue().pending, driver.queue().claimable) == (1, 0)
        assert driver.queue().held_by == f"the lock 'x', which job {ids(held)[0]} has"
        driver.store.admin.cancel(ids(held), "ops")
        assert driver.claim() is None
        driver.end(held)
        assert (driver.job(ids(held)[0]).state, ids(driver.claim())) == ("cancelled", [waiting])

    def test_concurrent_claims_take_a_lock_once(self, driver):
        for task in "abc" * 5:
            driver.add(task=task, lock="x")

        def claim(task):
            with closing(Driver(driver.target)) as own:
                return ids(own.claim(tasks={task: TASKS[task]}))

        with ThreadPoolExecutor(3) as claimers:
            assert sum(map(len, claimers.map(claim, "abc"))) == 1


class TestListing:
    @pytest.fixture
    def busy(self, driver):
        driver.add_many([[n] for n in range(7)])
        claim = driver.claim(7)
        driver.report(claim, quick_successes=ids(claim)[:4], running=ids(claim)[4])
        for number in range(3):
            driver.fail(f"order {number} of a{number}@example.com timed out", task="b")
            driver.fail("Élan 100%", state="failed", queue="mail")
            driver.add(number, delay_s=number * 100)
            driver.store.admin.cancel([driver.add(queue="mail")], "ops")
        driver.add_many([[{"user": "Ann", "token": "s3cret"}]] * 3, task="c")
        return driver

    def test_each_count_is_the_length_of_its_list_on_any_page_size(self, busy):
        assert set(busy.counts()) == set(STATES)
        for state, count in busy.counts().items():
            listed = busy.listed(state, page_size=2)
            assert listed == busy.listed(state) and len(set(listed)) == count
            assert sorted(listed) == busy.store.jobs.ids(JobFilter((state,)))
            assert {busy.job(job).state for job in listed} == {state}
        assert busy.listed(page_size=4) == sorted(busy.listed(*STATES, page_size=3), reverse=True)
        assert len(busy.listed(queue="mail", page_size=1)) == 6

    @pytest.mark.parametrize(
        ("search", "found"),
        [
            ("ann", 3),
            ("ANN user", 3),
            ("éLAN", 3),
            ("0%", 3),
            ("_", 0),
            ("s3cret", 0),
            ("TQ:TaskQueue:7", 1),
            ("'", 0),
        ],
    )
    def test_search_sees_only_what_is_shown(self, busy, search, found):
        assert len(busy.listed(search=search, page_size=2)) == found

    def test_failures_group_by_task_and_cause(self, busy):
        busy.fail("order 9 of b@example.org timed out", task="b")
        largest, other = busy.store.jobs.failures()
        assert (largest.task, largest.count, largest.dead, other.count, other.dead) == ("b", 4, 4, 3, 0)
        assert largest.first_seen_s >= largest.last_seen_s and "order 9" in largest.error
        members = busy.listed(cause=largest.cause, page_size=3)
        assert sorted(members) == busy.store.jobs.ids(JobFilter(cause=largest.cause)) and len(members) == 4
        busy.store.admin.retry(members, "ops")
        assert [(group.count, group.dead) for group in busy.store.jobs.failures()] == [(4, 0), (3, 0)]
        busy.store.admin.cancel(members, "ops")
        assert [group.cause for group in busy.store.jobs.failures()] == [other.cause]

    @pytest.mark.parametrize("batch_size", [1, 10])
    def test_a_job_stays_in_its_failure_group_until_it_succeeds(self, driver, batch_size):
        jobs = [driver.fail("no route", state="failed") for _ in range(2)]
        driver.store.admin.retry(jobs, "ops")
        while driver.counts() != {"processed": 2}:
            claim = driver.claim(batch_size)
            (group,) = driver.store.jobs.failures()
            assert (
                group.count
                == len(driver.listed(cause=group.cause))
                == 2 - driver.counts().get("processed", 0)
            )
            driver.report(claim, quick_successes=ids(claim)) if claim.is_batch else driver.end(claim)
        assert driver.store.jobs.failures() == [] and driver.queue().top_failure is None

    def test_a_task_that_keeps_failing_alerts_whatever_its_neighbours_do(self, driver, monkeypatch):
        def alerts():
            return [each.message for each in judge(driver.store.snapshots.take(), AlertSettings()).alerts]

        def succeed(task):
            driver.add(task=task)
            driver.end(driver.claim())

        monkeypatch.setattr(failures, "RECENT_S", 0)
        for number in range(3):
            assert alerts() == []
            driver.fail("exit status 23", number, state="failed")
            succeed("b")
        (message,) = alerts()
        assert message.startswith("default: 3 jobs failed in a row; a: exit status 23")
        succeed("a")
        assert alerts() == []
        driver.fail("exit status 23", state="failed")  # The earlier ones no longer count.
        assert alerts() == []

    def test_an_alert_blames_the_task_that_it_names(self, driver):
        driver.add()
        driver.end(driver.claim())
        for number in range(20):
            driver.fail("storm", number, state="failed")
        driver.fail("once", state="failed", task="b")
        (alert,) = judge(driver.store.snapshots.take(), AlertSettings()).alerts
        assert (alert.task, "a: storm" in alert.message) == ("a", True)

    def test_a_new_storm_is_not_blamed_on_a_larger_one_that_is_over(self, driver):
        for number in range(10):
            driver.fail("old", number)
        sql = "UPDATE counters SET last_end_at = last_end_at - 600"
        driver.store.database.write(lambda tx: tx.run(sql), durable=False)
        for number in range(5):
            driver.fail("new", number, state="failed", task="b")
        alerts = judge(driver.store.snapshots.take(), AlertSettings()).alerts
        assert {each.rule: each.task for each in alerts} == {"dead_jobs": "a", "failure_rate": "b"}

    def test_many_kinds_of_failure_cost_a_snapshot_few_queries(self, driver, monkeypatch):
        for word in map("".join, product("ghjklm", repeat=2)):
            driver.fail(f"no user {word}", state="failed")
            driver.fail("down", state="failed", task="b", max_retry_delay=ord(word[0]))
        queries, kind = [], driver.store.database.read(type)
        values = kind.values
        monkeypatch.setattr(
            kind, "values", lambda tx, sql, **given: queries.append(sql) or values(tx, sql, **given)
        )
        assert driver.queue().failing_task.count == 36
        assert queries.count(failures._FAILED_SINCE) <= 10

    def test_a_quiet_queues_rate_covers_a_whole_minute(self, driver):
        driver.add()
        driver.end(driver.claim())
        assert 0.5 < 60 * judge(driver.store.snapshots.take(), AlertSettings()).queues[0].rate_out <= 1.05

    def test_a_failure_outlives_a_merge(self, driver):
        failed = driver.fail("no route", state="failed", coalesce=True)
        fresh = driver.add(coalesce=True, priority=9)
        driver.store.admin.retry([failed], "ops")
        (group,) = driver.store.jobs.failures()
        assert (group.error, driver.listed(cause=group.cause)) == ("no route", [fresh])

    def test_the_whole_log_is_searched(self, driver):
        for message in ("Élan failed 100%", *["went well"] * 300):
            driver.store.admin.log(LogEntry("ops", "run", message))
        assert [event.message for event in driver.store.events.newest(5, EventFilter("éLAN 0% run"))] == [
            "Élan failed 100%"
        ]
        assert driver.store.events.newest(5, EventFilter("well_")) == []

    def test_a_queue_names_both_its_commonest_failure_and_its_commonest_death(self, busy):
        busy.fail("poison", queue="mail")
        assert (busy.queue("mail").top_failure.count, busy.queue("mail").top_dead.error) == (3, "poison")

    def test_a_made_up_cursor_is_refused(self, driver):
        with pytest.raises(BadInput):
            driver.store.jobs.page(JobFilter(), 10, "1; DROP TABLE jobs")

    def test_actions_skip_jobs_in_other_states(self, busy):
        every, before, admin = busy.listed(), busy.counts(), busy.store.admin
        assert (
            admin.discard(every, "ops", "unqueue")
            == before["pending"] + before["scheduled"] + before["failed"]
        )
        assert admin.retry(every, "ops") == before["dead"] + before["cancelled"]
        assert admin.discard(every, "ops") == 10
        assert busy.counts() == {"processing": 1}


class TestWorkers:
    def test_a_brief_snapshot_is_judged_as_a_whole_one_is(self, driver):
        silent = [registration(name, stale_after=0) for name in "xy"]
        consumer = replace(registration("outside", queues=["other"]), supervisor=None)
        busy = replace(consumer, id="busy")
        driver.store.workers.beat([*silent, consumer])
        driver.store.workers.beat_for_consumer(WorkerReport(id="busy", active_jobs=1), busy)
        driver.add(queue="other")
        eventually(lambda: driver.store.snapshots.take().summary.stale == 2)
        whole, brief = (
            judge(driver.store.snapshots.take(is_brief=each), AlertSettings()) for each in (False, True)
        )
        assert brief.summary == whole.summary == Summary.of(whole.workers) == Summary(5, 3, 2, None)
        assert [worker.status for worker in brief.workers] == ["stale"]
        for each in (whole, brief):
            assert [(alert.rule, alert.firing_s is None) for alert in each.alerts][-1] == (
                "stale_workers",
                False,
            )
            assert {queue.name: queue.idle_workers for queue in each.queues} == {"default": 1, "other": None}

    def test_unregister_hides_a_row_until_its_next_beat(self, driver):
        assert [driver.store.admin.unregister(["w"], "ops") for _ in range(2)] == [1, 0]
        assert driver.store.snapshots.take().workers == []
        driver.store.workers.beat([registration("w")])
        assert driver.store.snapshots.take().summary.active == 1

    def test_jobs_are_reclaimed_only_from_a_worker_that_is_still_silent(self, driver):
        workers, hasty = driver.store.workers, registration("w", stale_after=0.01, orphan_after=0.01)
        job = driver.add()
        reports = [Report(worker="w", token=driver.claim().token, unstarted=[job])]
        workers.beat([hasty])
        (silent,) = eventually(workers.silent_holders)
        workers.drop_silent(0)
        workers.beat([hasty])
        assert not driver.store.dispatch.reclaim(silent, reports)
        assert driver.store.dispatch.reclaim(eventually(workers.silent_holders)[0], reports)
        assert (driver.job(job).state, driver.job(job).attempts) == ("pending", 0)
        workers.drop_silent(0)
        assert driver.store.snapshots.take().workers == []


def test_retention_keeps_the_counts_right(driver):
    driver.add_many([[n] for n in range(2500)])
    claim = driver.claim(2400)
    driver.report(claim, quick_successes=ids(claim))
    assert not driver.store.retention.purge_jobs(EngineSettings())
    assert [driver.store.retention.purge_jobs(EngineSettings(keep_processed=0)) for _ in range(2)] == [
        True,
        False,
    ]
    driver.store.database.tidy()
    eventually(lambda: not driver.store.database.vacuum_step())
    assert (driver.counts(), driver.queue().processed_total) == ({"pending": 100}, 2400)
    assert [driver.store.retention.take_vacuum_turn(seconds) for seconds in (600, 0, 600)] == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize("then", ["commit", "read", "raise"])
@pytest.mark.parametrize(
    "bad", ["INSERT INTO pauses VALUES (:name, NULL, 0)", "DELETE FROM absent WHERE a = :name"]
)
def test_a_statement_that_fails_late_undoes_its_transaction_and_spoils_no_other(driver, bad, then):
    def work(tx, last):
        tx.run_each("INSERT INTO pauses VALUES (:name, 'ops', 0)", [{"name": "a"}, {"name": "b"}])
        tx.run_each(last, [{"name": "c"}] * 2)
        tx.run_each("DELETE FROM pauses WHERE queue = :name", [{"name": "b"}])
        if then == "raise" and last == bad:
            raise NotFound("Given up.")
        return then == "read" and tx.rows("SELECT 1")

    for _ in range(2):
        with pytest.raises(QtopError):
            driver.store.database.write(partial(work, last=bad), durable=True)
        assert driver.store.snapshots.paused_queues() == set()
    driver.store.database.write(partial(work, last="DELETE FROM pauses WHERE queue = :name"), durable=True)
    assert driver.store.snapshots.paused_queues() == {"a"}


def test_failure_groups_keep_to_their_index_though_the_statistics_show_no_failure(postgres):
    with closing(Driver(postgres.new_database())) as driver:
        driver.add_many([[number] for number in range(2000)])
        postgres.sql(driver.target, "ANALYZE qtop.jobs")
        explain = f"EXPLAIN {failures._EXAMPLE}"
        plan = str(driver.store.database.read(lambda tx: tx.values(explain, cause=1, lane=1)))
    assert "jobs_by_cause " in plan and not re.search("jobs_by_cause_id|Sort|Aggregate", plan)

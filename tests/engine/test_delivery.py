"""Order, retries, coalescing, locks and batching, as a job's author sees them."""

from itertools import pairwise

from tests.support import eventually
from tests.support.fleet import is_running


def names(fleet, kind="start"):
    return [name for name, _ in fleet.journal(kind)]


def never_overlapped(fleet):
    return all(before[0] != after[0] for before, after in pairwise(fleet.journal()))


def test_jobs_run_by_priority_and_then_in_order_across_tasks_and_queues(fleet):
    expected = []
    for number in range(300):
        (fleet.tasks.job, fleet.tasks.mail, fleet.tasks.job, fleet.tasks.once)[number % 7 % 4].enqueue(number)
        expected.append(str(number))
    fleet.tasks.urgent.enqueue("urgent")
    fleet.work()
    fleet.until_counts(processed=301)
    assert names(fleet) == ["urgent", *expected]


def test_a_failing_job_is_retried_and_then_dead(fleet):
    fleet.work()
    job = fleet.until(fleet.tasks.job.enqueue("a", "raise", "no route"), "dead")
    assert (job.attempts, job.error, len(fleet.starts("a"))) == (4, "ValueError: no route", 4)
    assert job.output.startswith("Traceback") and "main.py" not in job.output
    assert fleet.queue().failed_total == 4
    fleet.act("retry", job.id)
    eventually(lambda: len(fleet.starts("a")) == 8)


def test_async_tasks_keywords_and_schedules(fleet):
    fleet.work()
    fleet.tasks.later.enqueue("async")
    fleet.tasks.add.enqueue(1, b=2, label="three")
    job = fleet.tasks.job.schedule(1, "scheduled")
    assert fleet.job(job).state == "scheduled"
    fleet.until_counts(processed=3)
    assert fleet.journal("sum") == [("three", "3")]
    assert names(fleet, "end") == ["async", "scheduled"]
    assert fleet.job(job).started_at >= fleet.job(job).due_at > fleet.job(job).created_at


def test_many_requests_become_two_runs_that_never_overlap(fleet):
    waiting = {fleet.tasks.coalescing.enqueue("a", "wait", "go") for _ in range(50)}
    fleet.work("--workers", 2)
    fleet.started("a")
    during = {fleet.tasks.coalescing.enqueue("a", "wait", "go") for _ in range(5)}
    fleet.until(fleet.tasks.noop.enqueue(), "processed")
    assert len(fleet.starts("a")) == 1
    fleet.open("go")
    fleet.until_counts(processed=3)
    assert [fleet.job(job).merged for job in (*waiting, *during)] == [49, 4]
    assert len(fleet.starts("a")) == 2 and never_overlapped(fleet)


def test_jobs_that_share_a_lock_never_overlap_across_supervisors(fleet):
    for name in ("one", "two"):
        fleet.work("--workers", 2, name=name)
    fleet.tasks.locked.enqueue_many([(number, "sleep", 0.005) for number in range(60)])
    fleet.until_counts(processed=60)
    assert never_overlapped(fleet)


def test_a_cancelled_job_keeps_its_lock_until_it_has_really_stopped(fleet):
    fleet.work("--workers", 2)
    stubborn, following = fleet.tasks.locked.enqueue_many([("a", "spawn"), ("b",)])
    child = eventually(lambda: fleet.journal("child"))[0][1]
    fleet.act("cancel", stubborn)
    fleet.started("b")
    assert not is_running(child) and not is_running(fleet.starts("a")[0])
    fleet.until(following, "processed")


def test_a_job_that_hangs_in_a_batch_holds_up_no_other(fleet):
    calls = [(f"j{number}",) for number in range(400)]
    calls[200] = ("hung", "wait", "go")
    ids = fleet.tasks.job.enqueue_many(calls)
    fleet.work("--workers", 2)
    fleet.until_counts(processed=399, processing=1)
    assert fleet.job(ids[200]).attempts == 1
    fleet.open("go")
    fleet.until_counts(processed=400)
    assert len(fleet.journal("start")) == 400
    assert sum(worker.processed for worker in fleet.workers()) == 400


def test_a_pause_stops_a_batched_drain(fleet):
    fleet.work()
    fleet.tasks.job.enqueue_many([(number, "sleep", 0.0005) for number in range(20_000)])
    eventually(lambda: fleet.counts()["processed"] > 50)
    fleet.act("pause", "default")
    at_the_pause = len(fleet.journal("start"))
    fleet.until(fleet.tasks.mail.enqueue("other queue"), "processed")
    assert len(fleet.journal("start")) - at_the_pause <= 101
    assert fleet.counts()["processed"] == len(fleet.journal("end"))


def test_a_killed_supervisor_repeats_no_more_than_the_stated_bound(local):
    local.tasks.job.enqueue_many([(number,) for number in range(60_000)])
    supervisor = local.work("--workers", 2)
    eventually(lambda: local.counts()["processed"] > 10_000)
    family = local.family(supervisor)
    supervisor.kill()
    eventually(lambda: not any(map(is_running, family)))
    assert len(local.journal("start")) - local.counts()["processed"] <= 2 * 2000


def test_workers_claim_only_tasks_and_queues_that_they_know(fleet):
    stranger = fleet.engine.task(name="stranger")(print).enqueue()
    mail = fleet.tasks.mail.enqueue("a")
    fleet.work("--queues", "default")
    fleet.until(fleet.tasks.noop.enqueue(), "processed")
    assert (fleet.job(stranger).state, fleet.job(mail).state) == ("pending", "pending")
    assert fleet.queue().evidence == "no worker knows task 'stranger', 1 pending"


def test_retention_runs_beside_workers_and_touches_nothing_else(fleet):
    fleet.configure(keep_processed=0.5, vacuum_every=1)
    fleet.tasks.mail.enqueue_many([(number,) for number in range(100)])
    fleet.tasks.once.enqueue("a", "raise", "kept")
    fleet.work("--workers", 2, "--queues", "default")
    fleet.tasks.noop.enqueue_many([(number,) for number in range(60_000)])
    fleet.until_counts(pending=100, dead=1, timeout=90)
    assert len(fleet.jobs()) == 101
    assert (fleet.queue().processed_total, fleet.queue().enqueued_total) == (60_000, 60_001)
    assert fleet.tasks.noop.enqueue() > 60_101


def test_dead_jobs_go_only_when_keep_dead_says_so(local):
    local.configure(keep_dead=0.5)
    local.work()
    local.tasks.once.enqueue("a", "raise", "gone soon")
    eventually(lambda: local.queue().failed_total == 1 and not local.counts())
    assert local.monitor.failures() == []

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from qtop.config import AlertSettings
from qtop.errors import NotFound, Refused, Unavailable, Unsupported
from qtop.model import JobFilter
from tests.sources.systems import fields, named, rules
from tests.support import eventually


@pytest.fixture
def monitor(bunqueue, watch):
    return watch(bunqueue.url)


def act(monitor, action, subjects):
    return monitor.perform(monitor.plan(action, subjects))


def test_sdk_workers_and_their_jobs_are_shown(bunqueue, monitor):
    done = bunqueue.push("app:mail", {"to": "a"}, name="send")
    dead = bunqueue.push("app:mail", {"fail": "smtp refused"}, maxAttempts=1)
    retrying = bunqueue.push("app:mail", {"fail": "try later"}, maxAttempts=3, backoff=600_000)
    running = bunqueue.push("app:mail", {"sleep": 100_000}, timeout=200_000)
    process = bunqueue.start_worker("app:mail")
    counters = ("active_jobs", "processed", "failed")
    eventually(lambda: fields(monitor.poll().workers[0], *counters) == (1, 1, 2))

    snapshot = monitor.poll()
    assert fields(snapshot.workers[0], "queues", "pid", "status") == (("app:mail",), process.pid, "active")
    [queue] = snapshot.queues
    assert fields(queue, "pending", "scheduled", "processing", "processed", "failed", "dead") == (
        0,
        1,
        1,
        1,
        None,
        1,
    )
    assert fields(queue.running[0], "id", "warn_after_s") == (running, 100)
    assert "smtp refused" in queue.evidence
    assert {job.id: (job.state, job.attempts, job.error) for job in monitor.jobs(JobFilter()).jobs} == {
        done: ("processed", 1, None),
        dead: ("dead", 1, "smtp refused"),
        retrying: ("scheduled", 1, "try later"),
        running: ("processing", 1, None),
    }
    assert fields(monitor.job(done), "task", "kwargs") == ("send", {"to": "a"})
    assert "smtp refused" in monitor.job(dead).output


def test_a_frozen_worker_turns_stale_and_stays_hidden_once_unregistered(start_bunqueue, watch):
    server = start_bunqueue(WORKER_TIMEOUT_MS=500)
    monitor, process = watch(server.url), server.start_worker("app:mail")
    process.send_signal(signal.SIGSTOP)
    [worker] = eventually(lambda: [each for each in monitor.poll().workers if each.status == "stale"])
    assert worker.last_seen_s >= 0.4
    plan = monitor.plan("unregister", [worker.id])
    assert "does not come back" in plan.consequence
    assert monitor.perform(plan).done == 1

    process.send_signal(signal.SIGCONT)
    server.push("app:mail")
    eventually(lambda: server.counts("app:mail")["completed"])
    assert monitor.poll().workers == []


def test_unregistering_never_removes_another_worker(bunqueue, monitor):
    plain, awkward = ["a:b", "a@b", "a%b", "a%2Fb", "a"], ["a/b", "a?b", "a#b", "a b", "é", "..", "%2E"]
    for worker_id in plain + awkward:
        bunqueue.post("/workers", workerId=worker_id)
    for worker_id in awkward:
        with pytest.raises(Unsupported, match="might remove another"):
            act(monitor, "unregister", [worker_id])
    assert len(bunqueue.workers()) == len(plain + awkward)
    assert fields(act(monitor, "unregister", [*plain, "unknown"]), "done", "skipped") == (5, 1)
    assert [worker["id"] for worker in bunqueue.workers()] == awkward


def test_rows_of_the_wrong_types_do_not_fail_a_poll(bunqueue, monitor):
    body = (
        rb'{"workerId": "odd", "name": "cut \ud83d", "queues": "mail", "concurrency": "4", "startedAt": "x"}'
    )
    bunqueue.http.post("/workers", content=body)
    bunqueue.post("/workers/odd/heartbeat", activeJobs="3", processed=-5, failed=None)
    bunqueue.post("/workers", queues=["..", 7, None])
    snapshot = monitor.poll()
    shown = fields(
        snapshot.workers[0], "name", "queues", "concurrency", "processed", "uptime_s", "hostname", "pid"
    )
    assert shown == ("cut \ufffd", ("mail",), 4, None, None, None, None)
    assert snapshot.summary.active_jobs == 3


def test_prioritized_and_paused_jobs_are_pending(bunqueue, monitor):
    ids = {bunqueue.push("mail", priority=priority) for priority in (0, 0, 0, 5, 9)}
    bunqueue.push("mail", delay=600_000)
    bunqueue.push("mail", dependsOn=[min(ids)])
    for action, paused in (("pause", True), ("resume", False)):
        assert [act(monitor, action, ["mail"]).done for _ in range(2)] == [1, 0]
        [queue] = monitor.poll().queues
        assert fields(queue, "paused", "pending", "scheduled") == (paused, 5, 1)
        assert queue.other_states == {"waiting-children": 1}
        assert queue.oldest_wait_s >= 0
        assert set(monitor.source.job_ids(JobFilter(states=("pending",)))) == ids


def test_a_job_that_waited_for_another_is_due_from_its_release(bunqueue, monitor):
    first = bunqueue.push("build")
    second = bunqueue.push("deploy", dependsOn=[first])
    bunqueue.get("/queues/build/jobs")
    eventually(lambda: monitor.job(first).running_s > 0.01)
    bunqueue.post(f"/jobs/{first}/ack")
    eventually(lambda: named(monitor.poll())["deploy"].pending)
    assert monitor.job(second).due_at > monitor.job(first).started_at


def test_a_retry_shows_at_once_in_groups_that_were_slow_to_read(bunqueue, monitor, monkeypatch):
    monkeypatch.setattr("qtop.sources.support.failures._QUICK_GROUPING_S", -1)
    monkeypatch.setattr("qtop.sources.support.failures._KEPT_TIMES_AS_LONG", 10**6)
    job_id = bunqueue.push_dead("mail", "smtp refused")
    assert len(monitor.failures()) == 1
    act(monitor, "retry", [job_id])
    assert monitor.failures() == []


def test_pausing_a_mistyped_queue_creates_nothing(bunqueue, monitor):
    bunqueue.push("mail")
    with pytest.raises(NotFound, match="Did you mean 'mail'"):
        act(monitor, "pause", ["mial"])
    assert bunqueue.get("/queues")["queues"] == ["mail"]


def test_retry_touches_exactly_the_chosen_dead_letters(bunqueue, monitor):
    refused = [
        bunqueue.push_dead(queue, f"smtp {550 + n} refused") for n, queue in enumerate(["a", "b", "b"])
    ]
    other = bunqueue.push_dead("b", "disk full")
    smtp, disk = monitor.failures()
    assert (smtp.count, sorted(smtp.queues), disk.error) == (3, ["a", "b"], "disk full")
    assert act(monitor, "retry", ["", "unknown"]).done == 0

    plan = monitor.plan("retry", JobFilter(cause=smtp.cause))
    latecomer = bunqueue.push_dead("b", "smtp 599 refused")
    assert monitor.perform(plan).done == 3
    assert {monitor.job(job_id).state for job_id in refused} == {"pending"}
    assert monitor.source.job_ids(JobFilter(states=("dead",))) == [latecomer, other]
    assert monitor.perform(plan).done == 0


def test_discard_is_not_offered_because_the_server_would_purge_them_all(monitor):
    with pytest.raises(Unsupported, match="Discard is not available on bunqueue"):
        monitor.plan("discard", ["any"])


def test_a_job_is_found_by_an_id_that_no_path_can_hold(bunqueue, monitor):
    job_id = bunqueue.push("mail", {"n": 1}, jobId="orders/7?x é")
    assert monitor.job(job_id).kwargs == {"n": 1}
    with pytest.raises(NotFound):
        monitor.job("orders/8")


def test_an_idle_registered_worker_beside_a_backlog_counts_as_idle(bunqueue, monitor):
    bunqueue.post("/workers", queues=["mail"])
    for _ in range(2):
        bunqueue.push("mail")
    assert named(monitor.poll())["mail"].idle_workers == 1
    bunqueue.get("/queues/mail/jobs")
    busy = named(monitor.poll())["mail"]
    assert (busy.idle_workers, busy.last_start_s) == (0, busy.running[0].running_s)


@pytest.mark.parametrize(
    ("sleep_ms", "options"),
    [(20, {}), (20, {"removeOnComplete": True}), (0, {"removeOnComplete": True})],
    ids=["kept", "removed", "removed and never seen running"],
)
def test_an_unregistered_consumer_that_drains_a_backlog_is_a_worker(
    bunqueue, watch, stack, sleep_ms, options
):
    bunqueue.push_many("mail", 1000, **options)
    taken, stop = [], threading.Event()

    def consume():
        while not stop.wait(0.05):
            taken.append(bunqueue.get("/queues/mail/jobs")["job"]["id"])
            time.sleep(sleep_ms / 1000)
            bunqueue.post(f"/jobs/{taken[-1]}/ack")

    assert rules(watch(bunqueue.url).poll()) == ["no_workers"]
    stack.enter_context(ThreadPoolExecutor()).submit(consume)
    stack.callback(stop.set)
    eventually(lambda: len(taken) > 1)
    first_poll = watch(bunqueue.url).poll()
    assert (first_poll.workers, first_poll.alerts) == ([], [])
    assert "served by an unlisted worker" in first_poll.queues[0].evidence


def test_work_that_ended_before_the_backlog_came_is_no_sign_of_a_worker(bunqueue, monitor):
    job_id = bunqueue.push("mail")
    bunqueue.get("/queues/mail/jobs")
    bunqueue.post(f"/jobs/{job_id}/ack")
    eventually(lambda: monitor.job(job_id).age_s > 0.01)
    bunqueue.push("mail")
    assert rules(monitor.poll()) == ["no_workers"]


def test_jobs_that_all_fail_and_await_a_retry_raise_an_alert(bunqueue, monitor):
    bunqueue.push_many("mail", 4, {"fail": "smtp refused"}, maxAttempts=3, backoff=600_000)
    bunqueue.start_worker("mail")
    eventually(lambda: bunqueue.counts("mail")["delayed"] == 4)
    assert "every recent attempt failed, 4 or more; default: smtp refused" in monitor.poll().message
    bunqueue.push("mail")
    eventually(lambda: bunqueue.counts("mail")["completed"])
    snapshot = monitor.poll()
    assert (snapshot.status, "4 awaiting retry" in snapshot.message) == ("ok", True)


def test_every_queue_with_work_gets_its_wait_and_running_times(bunqueue, monitor):
    names = [f"q{number}" for number in range(25)]
    for name in names:
        first, _ = bunqueue.push_many(name, 2)
        bunqueue.get(f"/queues/{name}/jobs")
    bunqueue.push("dependent", dependsOn=[first])
    queues = named(monitor.poll())
    assert all(queues[name].oldest_wait_s is not None and len(queues[name].running) == 1 for name in names)
    assert queues["dependent"].other_states == {"waiting-children": 1}


def test_past_the_request_budget_the_queues_take_turns(bunqueue, watch, monkeypatch):
    monkeypatch.setattr("qtop.sources.systems.bunqueue.evidence._REQUESTS_A_MINUTE", 1)
    for number in range(25):
        bunqueue.push(f"q{number}")
    monitor = watch(bunqueue.url)
    known = [sum(queue.oldest_wait_s is not None for queue in monitor.poll().queues) for _ in range(3)]
    assert known == [10, 20, 25]


def test_a_stuck_job_is_named_among_hundreds_that_run(bunqueue, monitor):
    monitor.settings.alerts = AlertSettings(stuck=0.01)
    oldest = bunqueue.push("mail")
    bunqueue.get("/queues/mail/jobs")
    eventually(lambda: monitor.job(oldest).running_s > 0.02)
    bunqueue.push_many("mail", 300, timeout=10**6)
    bunqueue.post("/queues/mail/jobs/pull-batch", count=300)
    bunqueue.post("/workers", queues=["mail"])
    [queue] = monitor.poll().queues
    assert (queue.processing, queue.verdict, queue.running[0].id) == (301, "stuck", oldest)


def test_delayed_jobs_created_earlier_do_not_hide_the_oldest_wait(bunqueue, monitor):
    delayed = bunqueue.push_many("mail", 8, delay=1500)
    eventually(lambda: monitor.job(delayed[-1]).age_s > -1.49)
    oldest = bunqueue.push("mail")
    eventually(lambda: bunqueue.counts("mail")["waiting"] == 9)
    assert monitor.job(oldest).age_s <= monitor.poll().queues[0].oldest_wait_s


def test_a_wrong_token_is_named(monitor, monkeypatch):
    monkeypatch.setenv("QTOP_TOKEN", "wrong")
    with pytest.raises(Refused, match="refused the token"):
        monitor.poll()


def test_it_backs_off_when_rate_limited_and_recovers(start_bunqueue, watch):
    monitor = watch(start_bunqueue(RATE_LIMIT_MAX_REQUESTS=12, RATE_LIMIT_WINDOW_MS=900).url)

    def fault():
        try:
            monitor.poll()
        except Unavailable as error:
            return str(error)

    assert "HTTP 429" in eventually(fault)
    eventually(lambda: fault() is None)

"""Incidents on real workers: the headline and a one-shot check name the cause."""

import json
import socket

import pytest

from qtop.model import WorkerReport
from tests.support import eventually


def assert_named(fleet, qtop, verdict, exit_code, *words):
    eventually(lambda: (queues := fleet.poll().queues) and queues[0].verdict == verdict, what=verdict)
    check = qtop("check")
    assert check.returncode == exit_code, check.stdout
    for text in (fleet.poll().message, check.stdout.splitlines()[0]):
        assert all(word in text for word in words), text


def test_a_misspelt_queue_comes_first_with_no_workers(fleet, qtop):
    fleet.work()
    qtop("queue", "--queue", "mial", "noop", "noop")
    assert_named(fleet, qtop, "no_workers", 2, "mial: no workers, 2 pending, oldest")
    assert qtop("check", "--queue", "mail").returncode == 0


def test_a_job_left_running_by_the_last_worker_is_critical(local, qtop):
    supervisor = local.work()
    local.tasks.job.enqueue("a", "wait", "never")
    local.started("a")
    supervisor.kill()
    assert_named(local, qtop, "no_workers", 2, "job 1 (job) was left running")
    assert qtop("check", "--ignore", "no_workers,stale_workers").returncode == 0


def test_a_worker_that_beats_but_never_claims(fleet, qtop):
    fleet.configure(alerts={"not_consuming": 0.5}, stale_after=30)
    fleet.monitor.report_worker(WorkerReport(id="idler", queues=["default"]), register=True)
    fleet.tasks.noop.enqueue()
    assert_named(fleet, qtop, "not_consuming", 2, "1 idle worker, yet nothing started")


def test_an_idle_worker_is_not_blamed_for_a_task_that_it_does_not_know(local):
    local.work(name="app")
    local.configure(alerts={"not_consuming": 0.1}, app="")
    local.work(name="commands")
    local.tasks.job.enqueue_many([(name, "wait", "never") for name in "ab"])
    eventually(lambda: local.workers("commands")[0].uptime_s > 3)
    assert (local.queue().workers, local.queue().idle_workers, local.poll().alerts) == (2, 0, [])


def test_a_paused_queue_is_named_at_once_and_warns_when_jobs_have_waited(local, qtop):
    local.work()
    local.act("pause", "mail")
    local.tasks.mail.enqueue("a")
    assert_named(local, qtop, "paused", 0, "mail: paused by", "1 pending")
    local.configure(alerts={"wait": 0.1})
    assert_named(local, qtop, "paused", 1, "mail: paused by")


def test_one_hung_job_among_fast_ones(local, qtop):
    local.work("--workers", 2)
    local.tasks.watched.enqueue_many([(n,) if n != 49 else (n, "wait", "never") for n in range(200)])
    assert_named(local, qtop, "stuck", 1, "job 50 (watched) has run")
    qtop("cancel", 50, "--yes")
    assert_named(local, qtop, "ok", 0, "2 workers")


def test_a_poison_job(local, qtop):
    local.work()
    local.tasks.job.enqueue("poison", "die")
    local.until(local.tasks.noop.enqueue(), "processed")
    assert_named(local, qtop, "failing", 2, "1 dead job; job: Worker lost: killed by SIGKILL")


def test_an_error_storm(fleet, qtop):
    fleet.configure(retry_delay=600)
    fleet.work()
    fleet.tasks.job.enqueue_many([(n, "raise", f"order {n}: gateway 503") for n in range(50)])
    fleet.until_counts(failed=50)
    assert_named(fleet, qtop, "failing", 1, "100% failing", "gateway 503")
    (group,) = json.loads(qtop("failures", "--json").stdout)
    assert qtop("discard", "--cause", group["cause"], "--yes").stdout == "Discarded 50 jobs.\n"


def test_a_backlog_that_outgrows_the_workers(local, qtop):
    local.work()
    eventually(lambda: local.tasks.job.enqueue("slow", "sleep", 0.3) and local.queue().verdict == "saturated")
    assert_named(local, qtop, "saturated", 0, "the only worker is busy", "mostly job")


def test_a_healthy_busy_system_raises_nothing(local):
    local.configure(alerts={"not_consuming": 2})
    local.work("--workers", 2)

    def is_long_enough():
        local.tasks.noop.enqueue_many([(n,) for n in range(100)])
        local.tasks.locked.enqueue("a")
        snapshot = local.poll()
        assert snapshot.alerts == [] and {queue.verdict for queue in snapshot.queues} == {"ok"}
        return snapshot.workers[0].uptime_s > 5

    eventually(is_long_enough)


@pytest.mark.parametrize(
    ("arguments", "exit_code", "words"),
    [
        (["--ignore", "everything"], 3, "QTOP UNKNOWN - Invalid value for '--ignore'"),
        (["--target", "absent.db"], 2, "QTOP CRITICAL - There is no store"),
        ([], 2, "QTOP CRITICAL - no store yet at /"),
    ],
)
def test_check_follows_the_plugin_conventions(qtop, arguments, exit_code, words):
    plain, as_json = qtop("check", *arguments), qtop("check", *arguments, "--json")
    assert (plain.returncode, as_json.returncode, plain.stderr + as_json.stderr) == (exit_code, exit_code, "")
    assert plain.stdout.startswith(words)
    assert json.loads(as_json.stdout)["status"] == words.split()[1].lower()


def test_check_enforces_its_own_timeout(qtop):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        result = qtop("check", "-t", 0.5, "--target", f"http://127.0.0.1:{silent.getsockname()[1]}")
    assert (result.returncode, result.stdout) == (2, "QTOP CRITICAL - The target gave no answer in 0.5 s.\n")

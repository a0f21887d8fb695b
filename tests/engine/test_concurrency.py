"""Many jobs at once in one worker, with each guarantee."""

import os
import re
import signal

import psutil
import pytest

from tests.support import eventually
from tests.support.concurrent_tasks import define
from tests.support.fleet import is_running, shell


def concurrently(fleet, concurrency=2000, commands=None, **settings):
    fleet.configure(
        commands, app="tests.support.concurrent_tasks:engine", concurrency=concurrency, **settings
    )
    tasks = define(fleet.engine).tasks
    return fleet.work(), tasks


def neighbours(fleet, tasks, count, task="waits"):
    ids = tasks[task].enqueue_many([(f"n{number}",) for number in range(count)])
    fleet.until_counts(processing=count)
    return ids


def attempts(fleet, task):
    return {(job.state, job.attempts) for job in fleet.jobs() if job.task == task}


def test_each_job_is_processing_with_its_own_output_progress_and_cancel(fleet):
    _, tasks = concurrently(fleet, 6)
    talkers = {
        f"{task}{n}": tasks[task].enqueue(f"{task}{n}", f"s3cret-{n}")
        for task in ("talks", "talks_plainly")
        for n in (1, 2)
    }
    doomed = [tasks["waits"].enqueue("doomed"), tasks["hidden"].enqueue("hidden")]
    last = tasks["waits"].enqueue("last")
    fleet.until_counts(processing=6, pending=1)
    (worker,) = fleet.workers()
    assert (worker.active_jobs, worker.concurrency, fleet.queue().idle_workers) == (6, 6, 0)
    for name, job in talkers.items():
        eventually(lambda job=job: fleet.job(job).output and fleet.job(job).progress)
        assert fleet.job(job).output.startswith(f"before {name} ***")
        assert fleet.job(job).progress == {"done": 3, "total": 10, "message": name}
    fleet.act("cancel", *doomed)
    fleet.until(last, "processing")
    eventually(lambda: sorted(fleet.journal("cleaned")) == [("doomed", "up"), ("hidden", "up")])
    eventually(lambda: fleet.queue().idle_workers == 1)
    fleet.open("go")
    fleet.until_counts(processed=5, cancelled=2)
    assert [fleet.job(job).output for job in talkers.values()] == [
        f"before {name} *** after {name}\n" for name in talkers
    ]
    assert [each.id for each in fleet.workers()] == [worker.id] and "s3cret" not in fleet.log()


def test_a_crash_among_hundreds_charges_only_the_job_that_crashes(fleet):
    _, tasks = concurrently(fleet)
    neighbours(fleet, tasks, 200)
    crasher = tasks["crashes"].enqueue()
    fleet.until(crasher, "processing")
    fleet.open("crash")
    eventually(lambda: any("it had 201 jobs" in event.message for event in fleet.events()))
    fleet.open("go")
    fleet.until_counts(60, processed=200, dead=1)
    assert attempts(fleet, "waits") == {("processed", 1)}
    assert (fleet.job(crasher).attempts, fleet.job(crasher).error) == (2, "Worker lost: exit status 3")


def test_the_death_of_a_supervisor_charges_none_of_its_many_jobs(local):
    supervisor, tasks = concurrently(local)
    neighbours(local, tasks, 20)
    supervisor.kill()
    supervisor.wait()
    eventually(lambda: len(local.journal("cleaned")) == 20)
    local.open("go")
    local.work()
    local.until_counts(processed=20)
    assert attempts(local, "waits") == {("processed", 1)}


def test_a_thread_that_will_not_stop_costs_its_worker_and_no_neighbour_an_attempt(local):
    _, tasks = concurrently(local)
    neighbours(local, tasks, 20)
    hung = local.until(tasks["hangs"].enqueue(), "dead")
    assert hung.error == "Timed out after 1s" and "in hangs" in hung.output
    assert not is_running(local.started("hanger")) and len(local.journal("cleaned")) == 20
    local.open("go")
    local.until_counts(processed=20, dead=1)
    assert attempts(local, "waits") == {("processed", 1)}


def test_a_job_in_mid_clean_up_keeps_its_time_when_a_neighbour_costs_the_worker(local):
    _, tasks = concurrently(local, kill_after=30)
    slow = local.until(tasks["cleans_up_slowly"].enqueue(), "processing").id
    local.until(tasks["waits"].enqueue("neighbour", "never"), "processing")
    local.act("cancel", slow)
    tasks["hangs"].enqueue()
    eventually(lambda: ("neighbour", "up") in local.journal("cleaned"))
    local.open("go")
    eventually(lambda: ("slow", "up") in local.journal("cleaned"))


def test_a_sigterm_for_one_worker_lets_its_jobs_end_in_their_own_way(local):
    _, tasks = concurrently(local)
    job = tasks["runs_a_script"].enqueue("a", "until [ -e go ]; do sleep 0.05; done; sleep 1.1; exit 1")
    eventually(lambda: local.journal("child"))
    os.kill(local.workers()[0].pid, signal.SIGTERM)
    eventually(lambda: len(local.workers()) == 2)
    local.open("go")
    assert local.until(job, "failed").attempts == 1


def test_a_job_that_blocks_the_loop_is_stopped_and_plain_jobs_go_on(local):
    _, tasks = concurrently(local)
    neighbours(local, tasks, 5)
    blocker = local.until(tasks["blocks"].enqueue(300), "processing").id
    local.started("blocker")
    local.until(tasks["runs_a_script"].enqueue("plain", "true"), "processed")
    unbegun = tasks["once_only"].enqueue("unbegun")
    eventually(
        lambda: any(
            f"job {blocker} (blocks) blocks the event loop" in each.message for each in local.events()
        )
    )
    assert local.until(unbegun, "pending").attempts == 0
    local.act("cancel", blocker)
    local.until(unbegun, "processing")
    overdue = local.until(tasks["blocks_too_long"].enqueue(300), "dead")
    assert overdue.error == "Timed out after 1s" and "time.sleep(seconds)" in overdue.output
    local.open("go")
    local.until_counts(processed=7, dead=1, cancelled=1)
    assert attempts(local, "waits") == {("processed", 1)} and not local.journal("cleaned")


def test_a_job_that_times_out_because_another_blocked_the_loop_loses_no_attempt(local):
    _, tasks = concurrently(local)
    local.act("pause", "default")
    brief, blocker = tasks["impatient"].enqueue("brief"), tasks["blocks"].enqueue(2.8)
    local.act("resume", "default")
    local.started("blocker")
    local.open("go")
    local.until_counts(processed=2)
    assert [local.job(job).attempts for job in (brief, blocker)] == [1, 1]
    assert len(local.starts("blocker")) == 1


def test_a_stop_ends_the_jobs_own_processes_and_tasks_and_no_others(local):
    _, tasks = concurrently(local)
    script = (
        'trap "sleep 0.2; echo cleaned up >> $JOURNAL; exit 1" TERM; until [ -e go ]; do sleep 0.05; done'
    )
    doomed, spared = (tasks["runs_a_script"].enqueue(name, script) for name in ("doomed", "spared"))
    children = eventually(lambda: len(found := dict(local.journal("child"))) == 2 and found)
    (worker,) = local.workers()
    local.act("cancel", doomed)
    eventually(lambda: local.job(doomed).runs[-1].ended_at)
    assert not is_running(children["doomed"]) and is_running(children["spared"])
    assert local.journal("cleaned") == [("up",)] and [each.id for each in local.workers()] == [worker.id]
    local.until(tasks["gathers"].enqueue(), "dead")
    assert local.journal("cleaned")[1:] == [("sibling", "up"), ("successor", "up")]
    local.open("go")
    assert local.until(spared, "processed").attempts == 1


@pytest.mark.parametrize("stop", ["cancel", "shutdown"])
def test_a_job_whose_program_is_stopped_goes_no_further_and_is_no_success(local, stop):
    supervisor, tasks = concurrently(local, grace=0)
    names = [f"{way}_two_steps" for way in ("takes", "awaits", "hidden_awaits", "delegates")]
    jobs = [tasks[name].enqueue() for name in (*names, "forks", "cleans_up_in_steps")]
    eventually(lambda: len(local.journal("start")) == 8)
    if stop == "cancel":
        local.act("cancel", *jobs)
    else:
        supervisor.terminate()
    eventually(lambda: all(local.job(job).runs[-1].ended_at for job in jobs))
    assert local.counts() == {"cancelled" if stop == "cancel" else "pending": 6}
    assert not local.journal("second")
    assert sorted(local.journal("cleaned")) == [("child", "up")] + [("step", "up")] * 4
    assert not is_running(local.started("fork")) and "would not stop" not in local.log()


def test_a_job_that_is_stopped_while_it_blocks_the_loop_goes_no_further(local):
    _, tasks = concurrently(local)
    for count, task in enumerate(
        ("blocks_on_two_steps", "hidden_blocks_on_two_steps", "blocks_in_a_child"), 1
    ):
        job = tasks[task].enqueue()
        eventually(lambda count=count: len(local.starts("blocker")) == count)
        local.act("cancel", job)
        eventually(lambda job=job: local.job(job).runs[-1].ended_at)
    assert not local.journal("second") and local.journal("cleaned") == [("blocker", "up")] * 2


def test_a_coroutine_whose_job_ended_while_the_loop_was_blocked_never_begins(local):
    _, tasks = concurrently(local)
    tasks["blocks_until"].enqueue("go")
    local.started("blocker")
    local.until(tasks["hidden_impatient"].enqueue("late"), "dead")
    local.open("go")
    local.until(tasks["waits"].enqueue("next"), "processed")
    assert local.journal("waiting") == [("next", "go")]


def test_a_lock_is_kept_until_what_a_trap_started_is_gone(local):
    _, tasks = concurrently(local)
    trap = "sleep 0.2; sleep 300 & echo start late $! >> $JOURNAL; exit 1"
    script = f"trap '{trap}' TERM; echo start script $$ >> $JOURNAL; while :; do sleep 0.05; done"
    job = tasks["awaits_a_script"].enqueue(script)
    local.started("script")
    following = tasks["awaits_a_script"].enqueue("true")
    local.act("cancel", job)
    late = local.started("late")
    local.until(following, "processed")
    assert not is_running(late)


def test_every_job_can_have_a_thread_and_no_thread_or_task_logs_a_secret(local):
    _, tasks = concurrently(local, 50)
    tasks["meets"].enqueue_many([(45,)] * 45)
    for name in ("prints_from_a_thread", "leaves_work", "leaves_a_program"):
        tasks[name].enqueue(f"hunter2-{name[-4:]}")
    local.until_counts(processed=48)
    assert local.until(tasks["collects"].enqueue(), "processed").output is None
    eventually(lambda: "program says" in local.log())
    speakers = set(re.findall(r"(\w+) says \*\*\*", local.log()))
    assert speakers == {"thread", "task", "callback", "executor", "program"} and "hunter2" not in local.log()
    (worker,) = local.workers()
    eventually(lambda: not psutil.Process(worker.pid).children())


def test_a_lock_is_kept_until_what_its_job_left_running_is_gone(local):
    _, tasks = concurrently(local)
    first = tasks["locked_script"].enqueue("first", 'sleep 300 & echo "stray first $!" >> "$JOURNAL"')
    second = tasks["locked_script"].enqueue(
        "second", 'ps -o stat= -p "$(grep stray "$JOURNAL" | cut -d" " -f3)" || true'
    )
    assert (local.until(second, "processed").output or "Z").startswith("Z")
    assert local.job(first).state == "processed"


def test_a_lock_is_kept_until_the_thread_of_a_cancelled_job_has_ended(local):
    _, tasks = concurrently(local)
    first, second = (tasks["delegates"].enqueue(name) for name in "ab")
    local.started("a")
    local.act("cancel", first)
    # These also give the cancel time to arrive.
    local.until(tasks["groups"].enqueue("fail"), "dead")
    local.until(tasks["groups"].enqueue("retry"), "scheduled")
    local.open("go")
    local.until(second, "processed")
    assert [line[:2] for line in local.journal()] == [
        ("start", "a"),
        ("end", "a"),
        ("start", "b"),
        ("end", "b"),
    ]


@pytest.mark.parametrize("grace", [30, 0.2])
def test_a_drain_lets_jobs_finish_or_gives_them_back(local, grace):
    supervisor, tasks = concurrently(local, grace=grace)
    neighbours(local, tasks, 50)
    supervisor.terminate()
    eventually(lambda: "Stopping" in local.log())
    tasks["waits"].enqueue("late")
    if grace > 1:
        local.open("go")
    assert supervisor.wait() == 0
    assert attempts(local, "waits") == ({("processed", 1), ("pending", 0)} if grace > 1 else {("pending", 0)})


def test_a_retiring_worker_finishes_its_jobs_while_the_next_takes_the_free_slots(local):
    supervisor, tasks = concurrently(local, 3)
    neighbours(local, tasks, 1)
    supervisor.send_signal(signal.SIGHUP)
    eventually(lambda: sorted(each.concurrency for each in local.workers()) == [1, 2])
    tasks["waits"].enqueue_many([("more",)] * 3)
    local.until_counts(processing=3, pending=1)
    local.open("go")
    local.until_counts(processed=4)
    assert not local.journal("cleaned")


def test_commands_get_a_worker_of_their_own(local):
    _, tasks = concurrently(local, 2, {"hello": shell("echo hello")})
    neighbours(local, tasks, 2)
    tasks["waits"].enqueue("third")
    command = local.until(local.engine.enqueue("hello"), "processed")
    assert (command.output, command.worker_name) == ("hello\n", "worker-solo-1")
    assert (
        local.counts() == {"processing": 2, "pending": 1, "processed": 1} and local.queue().idle_workers == 0
    )

"""The task queue verbs and their exact output."""

import json
import subprocess
import sys

import pytest

from tests.support import eventually


def test_queue_and_schedule_print_ids_that_either_remover_takes(local, qtop):
    assert qtop("queue", "sleep 1", "sleep 2").stdout == "Id: TQ:TaskQueue:1\nId: TQ:TaskQueue:2\n"
    assert qtop("schedule", 600, "sleep 3").stdout == "Id: TQ:TaskQueue-Scheduler:3\n"
    assert qtop("status", "--json").stdout == (
        '{"tasks":2,"futureTasks":1,"workers":0,"maxWorkers":1,"workerLifetime":"595s"}\n'
    )
    assert qtop("unqueue", "TQ:TaskQueue:1", "2").stdout == "2 tasks unqueued\n"
    assert qtop("unschedule", "TQ:TaskQueue-Scheduler:3").stdout == "1 tasks unscheduled\n"
    again = qtop("unqueue", 1)
    assert (again.returncode, again.stdout) == (1, "0 tasks unqueued\n")


def test_notes_say_when_a_request_merged_or_nobody_serves_it(local, qtop):
    local.configure({"restart": {"command": ["true"], "debounce": "1h"}})
    assert "No worker serves 'restart' in queue 'default'" in qtop("queue", "restart").stderr
    local.work()
    again = qtop("queue", "restart")
    assert (again.stdout, again.stderr) == (
        "Id: TQ:TaskQueue:1\n",
        "Merged with job 1, which was already waiting.\n",
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["queue", "sleep 1", "slep 1"], "No known processor for 'slep'. Did you mean 'sleep'?"),
        (["queue", "sleep", "5"], "Quote a task together with its arguments"),
        (["queue", "sleep soon"], "'soon' is not a duration"),
        (["queue", "sleep '5"], "no closing quotation"),
        (["queue", " "], "A task is empty"),
        (["schedule", "sleep 1", "600"], "is not a duration"),
        (["unqueue", "first"], "is not a job id"),
        (["job", "9"], "There is no job 9"),
        (["pause", "defualt", "--yes"], "Did you mean 'default'?"),
        (["retry"], "either ids, or filters"),
        (["discard", "--search", "", "--yes"], "A filter is empty"),
        (["wokers"], "Did you mean 'workers'?"),
        (["jobs", "--state", "lost"], "'lost' is not one of"),
        (["missing.db"], "There is no store at"),
        (["localhost:6780"], "Did you mean http://localhost:6780?"),
        (["deploy@app1:/srv/jobs.db"], "Did you mean ssh://deploy@app1/srv/jobs.db?"),
        (["jobs", "jobs.db"], "A target goes after --target"),
        (["schedule", "600"], "Name a task"),
        (["@prod"], "No context named 'prod'"),
    ],
)
def test_a_mistake_is_brief_and_changes_nothing(local, qtop, arguments, cause):
    result = qtop(*arguments)
    assert result.returncode and result.stdout == "" and result.stderr.count("\n") <= 2
    assert cause in result.stderr
    assert not local.counts()


def test_tasks_can_be_checked_before_the_configured_store_exists(qtop, home):
    (home / "config.toml").write_text('target = "new.db"\n[tasks.restart]\ncommand = "true"')
    assert "restart" in qtop("tasks").stdout and not (home / "new.db").exists()
    assert "There is no store" in qtop("tasks", "--target", "typo.db").stderr


def test_a_request_says_when_it_made_a_new_store(qtop):
    notes = [qtop("queue", "sleep 1", "--target", "typo.db").stderr for _ in range(2)]
    assert ["Created a new store" in note for note in notes] == [True, False]


@pytest.mark.parametrize("line", ["discard 1 <&-", "status >&-", "--json >/dev/full", "jobs | true"])
def test_a_closed_or_full_stream_is_no_traceback(local, line):
    local.tasks.noop.enqueue()
    result = subprocess.run(
        f"{sys.executable} -m qtop_tui {line}", shell=True, capture_output=True, text=True
    )
    assert "Traceback" not in result.stderr and "Exception" not in result.stderr
    assert local.counts() == {"pending": 1}


def test_python_tasks_are_published_and_take_typed_arguments(local, qtop):
    supervisor = local.work()
    supervisor.terminate()
    supervisor.wait()
    assert "add" in [task["name"] for task in json.loads(qtop("tasks", "--json").stdout)]
    assert "must be a JSON int" in qtop("queue", "add one 2").stderr
    qtop("queue", "add 1 2.5")
    assert qtop("run").returncode == 0
    assert local.journal("sum") == [("-", "3.5")]


def test_run_does_what_was_due_at_its_start_and_is_silent(fleet, qtop):
    fleet.tasks.job.enqueue("slow", "sleep", 0.3)
    fleet.tasks.job.schedule(0, "due")
    fleet.tasks.job.schedule(600, "future")
    fleet.tasks.mail.enqueue("paused")
    fleet.act("pause", "mail")
    result = qtop("run")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert [name for name, _ in fleet.journal("end")] == ["slow", "due"]
    assert fleet.workers() == []


def test_run_names_failures_and_what_it_could_not_run(local, qtop):
    job = local.tasks.job.enqueue("a", "raise", "no route")
    local.engine.task(name="stranger")(print).enqueue()
    result = qtop("run")
    assert result.returncode == 1
    assert f"job {job} (job) failed" in result.stderr and "ValueError: no route" in result.stderr
    assert "1 job not run: No known processor for 'stranger'." in result.stderr
    assert len(local.starts("a")) == 1


def test_status_shows_the_supervisors_own_limits(local, qtop):
    local.work("--workers", 2, "--lifetime", "10m")
    eventually(lambda: len(local.workers()) == 2)
    figures = json.loads(qtop("status", "--json").stdout)
    assert figures == {"tasks": 0, "futureTasks": 0, "workers": 2, "maxWorkers": 2, "workerLifetime": "600s"}


def test_a_negative_delay_means_now_and_a_date_is_refused(local, qtop):
    assert [qtop("schedule", delay, f"sleep {n}").returncode for n, delay in enumerate(["-0.01", "-5m"])] == [
        0,
        0,
    ]
    assert "looks like a date" in qtop("schedule", "20270104", "sleep 0").stderr
    assert "--queu" in qtop("schedule", "5", "sleep 0", "--queu", "mail").stderr
    assert local.counts() == {"pending": 2}

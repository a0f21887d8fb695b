"""Looking and acting from the command line."""

import json
import os
import signal
import subprocess
import sys

import httpx
import pytest

from qtop.model import STATES, JobRequest, WorkerReport
from tests.support import QTOP, eventually
from tests.support.fleet import is_running
from tests.support.server import ServerProcess

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m\u202e[/oops]\nsecond line"


def rows(qtop, *arguments):
    return json.loads(qtop(*arguments, "--json").stdout)


def test_counts_match_lists_and_a_pause_outlives_a_restart(fleet, qtop):
    fleet.configure(retry_delay=600)
    supervisor = fleet.work("--queues", "default")
    fleet.tasks.noop.enqueue()
    fleet.tasks.job.enqueue("failed", "raise")
    fleet.tasks.once.enqueue("dead", "raise")
    fleet.tasks.job.enqueue("processing", "wait", "go")
    fleet.tasks.job.schedule(600, "scheduled")
    fleet.act("cancel", fleet.tasks.mail.enqueue_many([("cancelled",), ("pending",)])[0])
    fleet.until_counts(**dict.fromkeys(STATES, 1))
    assert {state: len(rows(qtop, "jobs", "--state", state)) for state in STATES} == fleet.counts()
    assert qtop("pause", "mail", "--yes", env={"SUDO_USER": "oncall"}).stdout == "Paused queue mail.\n"
    fleet.open("go")
    supervisor.terminate()
    supervisor.wait()
    fleet.work()
    (mail,) = [queue for queue in rows(qtop, "queues") if queue["name"] == "mail"]
    assert (mail["verdict"], mail["pending"]) == ("paused", 1)
    assert mail["paused_by"].startswith("oncall@") and mail["paused_at"]
    qtop("resume", "mail")
    fleet.started("pending")


def test_secrets_are_masked_everywhere_until_revealed(local, qtop):
    local.configure(
        {
            "sync": {
                "command": ["sh", "-c", 'echo "$2"; exit 1', "sh"],
                "args": ["--password", ".+"],
                "retries": 0,
            }
        }
    )
    local.work()
    login = local.tasks.login.enqueue("ann", "named-secret")
    local.tasks.once.enqueue({"db": [{"api_key": "nested-secret"}]}, "raise", "no")
    local.engine.enqueue("sync", "--password", "flag-secret")
    local.until_counts(dead=3)
    commands = [
        [],
        ["jobs"],
        ["job", 1],
        ["job", 2],
        ["job", 3],
        ["failures"],
        ["log"],
        ["queues"],
        ["check"],
    ]
    shown = local.log() + "".join(
        qtop(*command, *form).stdout for command in commands for form in ([], ["--json"])
    )
    assert "-secret" not in shown and "ann" in shown
    assert rows(qtop, "jobs", "--search", "named-secret") == []
    assert rows(qtop, "job", login, "--reveal")["args"] == ["ann", "named-secret"]
    assert local.journal("password") == [("ann", "named-secret")]


def test_a_password_in_the_target_is_never_shown(qtop):
    for form in ([], ["--json"], ["check"]):
        result = qtop(*form, "--target", "postgresql://app:hunter2@127.0.0.1:1/jobs")
        assert result.returncode and "app:***@" in result.stdout + result.stderr
        assert "hunter2" not in result.stdout + result.stderr


def test_hostile_text_never_reaches_the_terminal(local, qtop):
    local.work(name="odd\x1b[31m")
    local.until(local.tasks.once.enqueue("x" * 1_000_000, "raise", HOSTILE), "dead")
    local.engine.task(name=HOSTILE, queue=HOSTILE)(print).enqueue(HOSTILE)
    for command in ([], ["jobs"], ["job", 1], ["failures"], ["status"], ["check"]):
        for form in ([], ["--json"]):
            output = qtop(*command, *form).stdout
            assert output and output.replace("\n", "").isprintable()
    assert rows(qtop, "jobs")[0]["args"] == [HOSTILE]
    assert len(qtop("jobs", "--json").stdout) < 5000
    assert qtop("check").stdout.splitlines()[0].count("|") == 1


@pytest.mark.parametrize("how", ["flag", "context"])
def test_read_only_refuses_every_change(local, qtop, home, how):
    job = local.tasks.job.enqueue("a")
    with (home / "config.toml").open("a") as settings:
        settings.write(f'\n[contexts.safe]\ntarget = "{local.target}"\nread_only = true\n')
    guard = ["--read-only"] if how == "flag" else ["--target", "@safe"]
    changes = [["queue", "sleep 1"], ["schedule", 1, "sleep 1"], ["work"], ["run"], ["start-worker"]]
    changes += [
        [verb, job, "--yes"] for verb in ("unqueue", "unschedule", "retry", "cancel", "discard", "unregister")
    ]
    changes += [[verb, "default", "--yes"] for verb in ("pause", "resume")]
    for change in changes:
        result = qtop(*change, *guard)
        assert result.returncode == 1 and "is open read-only" in result.stderr, change
    assert local.counts() == {"pending": 1} and local.monitor.past.events() == []


def test_a_bulk_action_takes_exactly_the_jobs_it_asked_about(local):
    local.work()
    local.tasks.once.enqueue_many([(number, "raise") for number in range(400)])
    local.until_counts(dead=400)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([QTOP, "discard", "--state", "dead"], text=True, **pipes) as asking:
        assert "deleted for good" in asking.stderr.readline()
        late = local.tasks.once.enqueue_many([(number, "raise") for number in range(5)])
        local.until_counts(dead=405)
        assert asking.communicate("y\n")[0] == "Discarded 400 jobs.\n"
    assert sorted(job.id for job in local.jobs()) == late
    assert local.events()[0].message.startswith("400 jobs: 1, 2, 3")


def test_nothing_is_destroyed_unasked_or_in_a_dry_run(local, qtop):
    job = local.tasks.job.enqueue("keep me")
    assert "pass --yes" in qtop("cancel", job).stderr
    assert qtop("discard", job, input="n\n").returncode == 1
    preview = qtop("discard", "--queue", "default", "--dry-run", "--yes").stdout
    assert preview.startswith("Would discard job 1.") and "keep me" in preview
    assert "job 1 is pending" in qtop("retry", job).stderr
    assert "so it would be left" in qtop("retry", job, "--dry-run").stdout
    assert local.counts() == {"pending": 1}


def test_every_view_agrees_on_dead_workers_and_clean_exits_leave_no_row(local, qtop, tmp_path):
    local.work("--workers", 2, name="doomed")
    eventually(lambda: len(local.workers()) == 2)
    local.supervisors[0].kill()
    local.work("--workers", 2, "--lifetime", 0.01, name="churn")
    seen = set()
    eventually(lambda: seen.update(worker.id for worker in local.workers("churn")) or len(seen) >= 10, 60)
    eventually(lambda: local.poll().summary.stale == 2)
    snapshot = rows(qtop)
    assert (snapshot["status"], snapshot["message"]) == ("warning", "2 stale workers")
    assert snapshot["summary"] == {"total": 4, "active": 2, "stale": 2, "active_jobs": 0}
    check = qtop("check")
    assert check.returncode == 1 and "'stale'=2" in check.stdout
    with ServerProcess(tmp_path, env={"QTOP_TOKEN": "sesame"}) as server:
        metrics = httpx.get(f"{server.url}/metrics", headers={"Authorization": "Bearer sesame"}).text
    assert 'qtop_workers{status="stale"} 2.0' in metrics and 'qtop_alerts{severity="warning"} 1.0' in metrics
    assert qtop("check", "--ignore", "stale_workers").returncode == 0
    stale = local.workers("doomed")[0]
    assert qtop("unregister", stale.id, "--yes").stdout == f"Unregistered worker {stale.name} ({stale.id}).\n"
    assert len(rows(qtop, "workers")) == 3


def test_one_command_clears_every_stale_worker(local, qtop):
    for name in "abc":
        local.monitor.report_worker(WorkerReport(id=name), register=True)
    eventually(lambda: local.poll().summary.stale == 3)
    local.configure(stale_after=600, orphan_after=600)
    local.monitor.report_worker(WorkerReport(id="live"), register=True)
    assert qtop("unregister", "--stale", "--yes").stdout == "Unregistered 3 workers.\n"
    assert [worker.id for worker in local.workers()] == ["live"]
    assert qtop("unregister", "--stale").stdout == "No worker is stale.\n"
    assert [qtop("unregister", *words).returncode for words in ([], ["live", "--stale"])] == [2, 2]


def test_a_repeated_option_is_joined_or_refused_in_every_command(local, qtop):
    local.tasks.job.enqueue_many([("red fox",), ("red hen",), ("grey fox",)])
    assert [job["id"] for job in rows(qtop, "jobs", "--search", "red", "--search", "fox")] == [1]
    assert len(rows(qtop, "jobs", "--limit", 2, "--limit", 2)) == 2
    for words in (
        ["discard", "--yes", "--queue", "mail", "--queue", "default"],
        ["--target", local.target, "status", "--target", "other.db"],
        ["--json", "--interval", 500, "--interval", 900],
        ["work", "--workers", 1, "--workers", 2],
    ):
        result = qtop(*words)
        assert result.returncode == 2 and "only once" in result.stderr, words
    assert qtop("check", "-t", 1, "-t", 2).returncode == 3
    assert local.counts() == {"pending": 3}


def test_running_is_another_word_for_processing(local, qtop):
    local.work()
    local.tasks.job.enqueue_many([(name, "wait", "never") for name in "ab"])
    local.started("a")
    assert [job["id"] for job in rows(qtop, "jobs", "--state", "Running,dead")] == [1]
    assert qtop("cancel", "--state", "running", "--yes").stdout == "Cancelled job 1.\n"


def test_the_whole_log_is_searched_but_not_what_is_masked(local, qtop):
    def log(actor, queue):
        local.engine.task(name=queue, queue=queue)(print).enqueue()
        local.monitor.perform(local.monitor.plan("pause", [queue]), actor=actor)

    log("ann", "hunter2")
    log("bob", "password=hunter2")
    for number in range(3):
        log("cy", f"filler{number}")
    assert [event["actor"] for event in rows(qtop, "log", "--search", "HUNTER2", "--limit", 1)] == ["ann"]
    assert qtop("log", "--search", "bob hunter2").stdout == "No log entry matches.\n"


def test_stalled_readers_do_not_hold_the_write_ahead_log(local, tmp_path):
    local.tasks.mail.enqueue_many([(number,) for number in range(5000)])
    with (
        subprocess.Popen([QTOP, "jobs", "--limit", "0"], stdout=subprocess.PIPE) as listing,
        subprocess.Popen(
            [QTOP, "--json", "--watch", "--interval", "60000"], stdout=subprocess.PIPE
        ) as watcher,
    ):
        listing.stdout.readline(), watcher.stdout.readline()
        watcher.send_signal(signal.SIGSTOP)
        try:
            local.work("--queues", "default")
            for _ in range(10):
                local.tasks.noop.enqueue_many([("x" * 1000,)] * 5000)
            local.until_counts(processed=50_000, pending=5000, timeout=60)
            assert (
                (tmp_path / "jobs.db-wal").stat().st_size
                < 64_000_000
                < (tmp_path / "jobs.db").stat().st_size * 2
            )
        finally:
            watcher.kill(), listing.kill()


def test_watch_goes_on_through_failed_polls(tmp_path, qtop):
    target = tmp_path / "late.db"
    with subprocess.Popen(
        [QTOP, target, "--json", "--watch", "--interval", "1"], stdout=subprocess.PIPE
    ) as watcher:
        first = json.loads(watcher.stdout.readline())
        qtop("queue", "sleep 1", "--target", target)
        later = eventually(lambda: (line := json.loads(watcher.stdout.readline())).get("alerts") and line)
        watcher.stdout.close()
    assert first["status"] == "critical" and "no store" in first["error"]
    assert later["alerts"][0]["rule"] == "no_workers" and later["alerts"][0]["since"]


def test_a_failed_poll_is_json_with_a_silent_stderr(qtop):
    result = qtop("absent.db", "--json")
    assert (result.returncode, result.stderr, json.loads(result.stdout)["status"]) == (1, "", "critical")


@pytest.mark.parametrize("command", [[], ["--json"], ["workers"], ["check"], ["queue", "sleep 1"]])
def test_headless_commands_import_nothing_heavy(local, qtop, command):
    imports = qtop(*command, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "apsw" in loaded and not loaded & {"textual", "rich", "httpx", "psycopg", "asyncio"}


def test_the_demo_runs_real_workers_and_leaves_nothing(qtop, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    output = qtop("demo", env={"TMPDIR": str(scratch)}).stdout
    pids = [line.split()[1].split(":")[1] for line in output.splitlines() if " active " in line]
    assert len(pids) >= 4
    eventually(lambda: not any(map(is_running, pids)))
    assert list(scratch.iterdir()) == []


def test_bash_completes_commands_and_values(qtop):
    script = (
        qtop("completion", "bash").stdout
        + '\nCOMP_WORDS=(qtop "$@"); COMP_CWORD=$#; _qtop_completion qtop; echo "${COMPREPLY[@]}"'
    )
    path = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}  # noqa: PTH120

    def completed(*words):
        return subprocess.check_output(
            ["bash", "-c", script, "bash", *words], env=os.environ | path, text=True
        ).split()

    assert completed("un") == ["unqueue", "unschedule", "unregister"]
    assert completed("jobs", "--state", "de") == ["dead"]


def test_a_list_of_many_pages_is_one_table_or_one_array(local, qtop):
    local.monitor.enqueue([JobRequest("sleep", ["0"])] * 2100)
    assert [job["id"] for job in rows(qtop, "jobs", "--limit", "0")] == [*range(2100, 0, -1)]
    title, *lines = qtop("jobs", "--state", "pending", "--limit", "0").stdout.splitlines()
    assert title.startswith("Id ") and [int(line.split()[0]) for line in lines] == [*range(1, 2101)]
    assert len(rows(qtop, "jobs", "--limit", "1500")) == 1500 and rows(qtop, "jobs", "--state", "dead") == []

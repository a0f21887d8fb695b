"""Processes: starting, stopping, replacing and never leaving any behind."""

import os
import signal
import subprocess
from collections import Counter

import pytest

from qtop.model import WorkerReport
from tests.support import QTOP, ROOT, eventually
from tests.support.fleet import is_running


def test_sigterm_lets_the_job_finish_and_claims_no_more(fleet):
    supervisor = fleet.work()
    running, waiting = fleet.tasks.job.enqueue_many([("a", "wait", "go"), ("b",)])
    fleet.started("a")
    supervisor.terminate()
    eventually(lambda: "Stopping" in fleet.log())
    beaten_at = fleet.workers()[0].uptime_s
    eventually(lambda: (worker := fleet.workers()[0]).uptime_s - worker.last_seen_s > beaten_at + 0.5)
    fleet.open("go")
    assert supervisor.wait() == 0
    assert (fleet.job(running).state, fleet.job(waiting).state) == ("processed", "pending")
    assert fleet.workers() == []


def test_after_the_grace_the_job_returns_at_no_cost(fleet):
    fleet.configure(grace=0.2)
    supervisor = fleet.work("--workers", 2)
    job, once = fleet.tasks.job.enqueue("a", "wait", "go"), fleet.tasks.once.enqueue("b", "wait", "go")
    fleet.started("a"), fleet.started("b")
    supervisor.terminate()
    assert supervisor.wait() == 0
    assert (fleet.job(job).state, fleet.job(job).attempts) == ("pending", 0)
    assert fleet.job(once).state == "dead"


def test_a_job_that_kills_workers_dies_alone(fleet):
    calls = [(f"j{number}",) for number in range(600)]
    calls[300] = ("poison", "die")
    ids = fleet.tasks.job.enqueue_many(calls)
    fleet.work()
    fleet.until_counts(processed=599, dead=1)
    poison = fleet.job(ids[300])
    assert (poison.attempts, poison.error) == (4, "Worker lost: killed by SIGKILL")
    assert {job.attempts for job in fleet.jobs("processed")} == {1}
    assert Counter(Counter(name for name, _ in fleet.journal("start")).values()) == {1: 599, 4: 1}
    assert [event.action for event in fleet.monitor.past.events()].count("lost") == 4


def test_killing_the_supervisor_ends_every_process_and_only_one_successor_runs(fleet):
    first = fleet.work("--workers", 2)
    fleet.tasks.once.enqueue("a", "spawn")
    eventually(lambda: fleet.journal("child"))
    family = fleet.family(first)
    first.kill()
    rivals = [fleet.work("--workers", 2, wait=False) for _ in range(2)]
    eventually(lambda: not any(map(is_running, family)))
    (loser,) = eventually(lambda: [rival for rival in rivals if rival.poll() is not None])
    assert loser.returncode == 0
    eventually(lambda: sum(is_running(worker.pid) for worker in fleet.workers()) == 2)
    assert fleet.log().count("Started") == 2


def test_a_second_start_is_silent(local, qtop):
    local.work()
    result = qtop("work")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_workers_retire_between_jobs_and_raise_no_alert(fleet):
    fleet.work("--workers", 2, "--lifetime", 1)
    fleet.tasks.job.enqueue("long", "sleep", 4)
    fleet.tasks.job.enqueue_many([(f"j{number}", "sleep", 0.005) for number in range(500)])

    def is_done():
        snapshot = fleet.poll()
        assert snapshot.alerts == [] and snapshot.summary.total <= 2
        return snapshot.queues[0].processed == 501

    eventually(is_done, 40)
    assert len(fleet.journal("start")) == len(fleet.journal("end")) == 501
    assert len({pid for _, pid in fleet.journal("start")}) > 2


@pytest.mark.parametrize("ending", ["timeout", "cancel", "worker killed"])
def test_the_end_of_a_job_ends_its_whole_process_group(fleet, ending):
    fleet.work()
    job = (fleet.tasks.brief if ending == "timeout" else fleet.tasks.once).enqueue("a", "spawn")
    child = eventually(lambda: fleet.journal("child"))[0][1]
    if ending == "cancel":
        assert fleet.act("cancel", job).done == 1
    elif ending == "worker killed":
        os.kill(fleet.started("a"), signal.SIGKILL)
    eventually(lambda: not is_running(child))
    ended = fleet.until(job, "cancelled" if ending == "cancel" else "dead")
    errors = {"timeout": "Timed out after 0.5s", "worker killed": "Worker lost: killed by SIGKILL"}
    assert ended.error == errors.get(ending)
    fleet.until(fleet.tasks.job.enqueue("next"), "processed")


def test_a_timeout_shows_where_the_job_hung(local):
    local.work()
    assert "wait_for" in local.until(local.tasks.brief.enqueue("a", "wait", "never"), "dead").output


def test_sighup_reloads_settings_and_keeps_them_if_they_are_broken(local, home, qtop):
    supervisor = local.work()
    local.configure(workers=2, tasks={"hello": {"command": ["echo", "hi"]}})
    supervisor.send_signal(signal.SIGHUP)
    assert local.until(local.engine.enqueue("hello"), "processed").output == "hi\n"
    eventually(lambda: len(local.workers()) == 2)
    (home / "config.toml").write_text("[engine]\nwrokers = 1")
    supervisor.send_signal(signal.SIGHUP)
    eventually(lambda: "Did you mean 'workers'? The settings stay" in local.log())
    local.until(local.engine.enqueue("hello"), "processed")


def test_replacements_load_current_code_and_outlast_a_bad_deploy(local, tmp_path):
    def deploy(body):
        head = "from qtop import Engine\nengine = Engine()\n@engine.task\ndef job(name):"
        (tmp_path / "shop.py").write_text(f"{head} {body}\n")

    deploy("print('first', name)")
    local.work("shop:engine", "--lifetime", 0.3, env={"PYTHONDONTWRITEBYTECODE": "1"})
    local.until(local.tasks.job.enqueue("a"), "processed")
    deploy("(")
    eventually(lambda: "Cannot load shop:engine: SyntaxError" in local.log())
    job = local.tasks.job.enqueue("b")
    eventually(lambda: local.queue().verdict == "no_workers")
    deploy("print('second', name)")
    local.until(job, "processed")
    assert "first a" in local.log() and "second b" in local.log()
    assert local.log().count("Cannot load") == 1


@pytest.mark.parametrize(
    ("app", "cause"),
    [
        ("absent:engine", "No module named 'absent'"),
        ("shop:engin", "no Engine named 'engin'. Did you mean 'engine'?"),
        ("broken:engine", "ZeroDivisionError: division by zero"),
    ],
)
def test_an_app_that_cannot_load_is_one_line(qtop, tmp_path, app, cause):
    (tmp_path / "shop.py").write_text("from qtop import Engine\nengine = Engine('jobs.db')")
    (tmp_path / "broken.py").write_text("1 / 0")
    result = qtop("work", app)
    assert result.returncode == 1
    assert cause in result.stderr and result.stderr.count("\n") == 1


def test_workers_that_cannot_start_are_an_error(qtop, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os\nif 'QTOP_WORKER' in os.environ: os._exit(9)")
    result = qtop("work", env={"PYTHONPATH": str(tmp_path)})
    assert result.returncode == 1 and "ended as it loaded its tasks: exit status 9" in result.stderr


def test_workers_use_the_store_that_the_app_names_unless_told_otherwise(qtop, tmp_path):
    (tmp_path / "shop.py").write_text("from qtop import Engine\nengine = Engine('named.db')")
    assert qtop("work", "shop.py", "--temporary").returncode == 0
    assert qtop("work", "shop", "--temporary", "--target", "told.db").returncode == 0
    assert sorted(path.name for path in tmp_path.rglob("*.db")) == ["named.db", "told.db"]


def test_the_log_file_takes_the_log_and_the_jobs_output(local, tmp_path):
    local.work("--log-file", "work.out")
    local.until(local.tasks.once.enqueue("a", "raise", "bad \x1b[31m token=abc123"), "dead")
    text = eventually(lambda: "dead" in (text := (tmp_path / "work.out").read_text()) and text)
    assert "ValueError: bad \ufffd[31m token=***" in text
    assert local.log() == ""
    assert (tmp_path / "work.out").stat().st_mode & 0o077 == 0


def test_settings_that_others_can_write_are_refused(qtop, home):
    (home / "config.toml").chmod(0o666)
    result = qtop("work")
    assert result.returncode == 1 and "chmod go-w" in result.stderr


def test_the_token_never_reaches_a_job(local):
    local.work(env={"QTOP_TOKEN": "sesame"})
    local.until(local.tasks.job.enqueue("a", "show", "QTOP_TOKEN"), "processed")
    assert local.journal("shown") == [("a", "None")]


def test_a_worker_starts_on_demand_but_never_past_the_maximum(local, qtop):
    local.configure(workers=2)
    local.tasks.job.enqueue_many([(name, "wait", "go") for name in "abc"])
    results = [qtop("start-worker", "--temporary") for _ in range(3)]
    pids = [worker.pid for worker in local.workers()]
    local.open("go")
    assert [result.returncode for result in results] == [0, 0, 1]
    assert len(pids) == 2
    local.until_counts(processed=3)
    eventually(lambda: not local.workers() and not any(map(is_running, pids)))


def test_the_maximum_counts_hidden_workers_but_no_outsiders(local):
    local.configure(heartbeat=20, stale_after=30, orphan_after=30)
    local.monitor.report_worker(WorkerReport(id="outsider"), register=True)
    supervisor = local.work()
    local.act("unregister", local.workers("worker")[0].id)
    assert local.act("start_worker").done == 0
    supervisor.terminate()
    supervisor.wait()
    assert local.act("start_temporary_worker").done == 1
    eventually(lambda: not local.workers("temporary"))


def test_supervisors_for_different_queues_need_no_names(local):
    for queue in ("mail", "default"):
        local.supervisors.append(
            subprocess.Popen([QTOP, "work", "--queues", queue], stderr=subprocess.DEVNULL)
        )
    eventually(lambda: {worker.name for worker in local.workers()} == {"mail-1", "default-1"})


def test_the_example_cron_line_starts_one_supervisor(local, tmp_path):
    line = (ROOT / "examples/qtop.cron").read_text().splitlines()[-1].split()[6:]
    command = [QTOP, *line[1:-1], tmp_path / "qtop.log"]
    bare = {
        name: os.environ[name] for name in ("QTOP_CONFIG", "QTOP_TARGET", "PYTHONPATH", "XDG_CONFIG_HOME")
    }
    local.supervisors.append(subprocess.Popen(command, env=bare))
    eventually(local.workers)
    again = subprocess.run(command, env=bare, capture_output=True)
    assert (again.returncode, again.stdout + again.stderr, len(local.workers())) == (0, b"", 1)


def test_an_extra_worker_stays_for_one_lifetime(local):
    local.configure(lifetime=1)
    assert local.act("start_worker").done == 1
    (worker,) = local.workers()
    eventually(lambda: not is_running(worker.pid) and not local.workers())

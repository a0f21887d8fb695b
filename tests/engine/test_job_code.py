"""Things that ordinary task code does."""

import functools
import os
import signal
import subprocess
from typing import Optional

import psutil
import pytest

from qtop import QtopError
from tests.support import QTOP, eventually
from tests.support.fleet import is_running
from tests.support.terminal import Terminal


def test_a_jobs_own_child_never_becomes_a_second_worker(local):
    local.work()
    local.until(local.tasks.once.enqueue("a", "fork"), "processed")
    assert local.journal("forked") == [("a", "3")] and len(local.journal("end")) == 1


def test_a_stopped_async_task_cleans_up_and_shows_where_it_waited(local):
    local.work()
    job = local.until(local.tasks.patient.enqueue(), "dead")
    assert "await asyncio.sleep(300)" in job.output and local.journal("cleaned")


def test_a_worker_that_a_thread_keeps_from_exiting_is_replaced(local):
    local.work()
    local.until(local.tasks.job.enqueue("a", "leave a thread"), "processed")
    os.kill(local.started("a"), signal.SIGTERM)
    eventually(lambda: not is_running(local.starts("a")[0]))
    local.until(local.tasks.noop.enqueue(), "processed")


def test_printing_to_a_closed_pipe_does_not_fail_a_job(local):
    supervisor = subprocess.Popen([QTOP, "work"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    local.supervisors.append(supervisor)
    supervisor.stdout.close()
    assert local.until(local.tasks.once.enqueue("a", "print"), "processed").attempts == 1


def test_closing_the_terminal_stops_the_supervisor_after_its_job(local):
    with Terminal(QTOP, "work") as terminal:
        job = local.tasks.once.enqueue("a", "wait", "go")
        local.started("a")
        terminal.hang_up()
        eventually(lambda: local.events()[0].action == "stop")
        local.open("go")
        assert terminal.process.wait() == 0
    assert local.job(job).state == "processed"


def test_a_job_learns_its_store_but_not_the_password(postgres, local, tmp_path):
    url = postgres.new_database()
    local.work("--target", url.replace("postgres@", "postgres:hunter2@"), wait=False)
    local.engine.close()
    local.engine.target = type(local.engine)(url).target
    local.tasks.job.enqueue("a", "show", "QTOP_TARGET")
    assert eventually(lambda: local.journal("shown")) == [("a", url)]


def test_an_app_may_read_its_target_and_parse_its_arguments(postgres, qtop, tmp_path):
    url = postgres.new_database()
    postgres.sql(url, "CREATE ROLE app_reader LOGIN SUPERUSER PASSWORD 'sesame'")
    code = "import argparse, os, qtop; argparse.ArgumentParser().parse_args()"
    (tmp_path / "shop.py").write_text(f"{code}\nengine = qtop.Engine(os.environ['QTOP_TARGET'])")
    result = qtop(
        "work", "shop", "--temporary", env={"QTOP_TARGET": url.replace("postgres@", "app_reader:sesame@")}
    )
    assert result.returncode == 0 and "Using postgresql://app_reader:***@" in result.stderr


def test_access_options_apply_to_the_store_that_the_app_names(postgres, qtop, tmp_path):
    (tmp_path / "shop.py").write_text(
        f"from qtop import Engine\nengine = Engine({postgres.new_database()!r})"
    )
    result = qtop("work", "shop", "--temporary", "--ca-file", "ca.pem")
    assert result.returncode == 1 and "SSL" in result.stderr


def test_a_passing_run_leaves_a_live_supervisors_tasks_published(local, qtop):
    local.work()
    qtop("run")
    local.configure(app="")
    qtop("run")
    assert qtop("queue", "noop").returncode == 0


def test_a_decorator_may_supply_an_argument(local):
    def with_database(function):
        return functools.wraps(function)(lambda *args: function("database", *args))

    @local.engine.task
    @with_database
    def connect(database, password): ...

    assert local.job(connect.enqueue("hunter2")).args == ["***"]


def test_older_annotations_still_type_a_request_by_name(local):
    @local.engine.task
    def resize(width: Optional[int]): ...  # noqa: UP045

    assert local.job(local.engine.enqueue("resize", "5")).args == [5]


def test_arguments_too_deep_for_a_supervisor_are_refused(local):
    deep = functools.reduce(lambda inner, _: [inner], range(500), [])
    for attempt in (local.tasks.job.enqueue, lambda value: local.tasks.job.enqueue_many([[value]])):
        with pytest.raises(QtopError, match="nested 100 levels"):
            attempt(deep)
    assert local.tasks.job.enqueue([[number] for number in range(500)])


def test_a_job_that_swallows_its_stop_has_not_succeeded(local):
    local.work()
    assert local.until(local.tasks.brief.enqueue("a", "swallow", "never"), "dead").error.startswith(
        "Timed out"
    )


def test_exit_0_is_success_and_a_jobs_chdir_moves_no_command(local, tmp_path):
    local.configure({"where": {"command": ["pwd"]}})
    local.work()
    local.until(local.tasks.once.enqueue("a", "exit", 0), "processed")
    local.until(local.tasks.once.enqueue("b", "exit", 2), "dead")
    assert local.until(local.engine.enqueue("where"), "processed").output == f"{tmp_path}\n"


def test_a_stalled_reader_of_the_log_stops_no_heartbeat(local):
    with subprocess.Popen(
        [QTOP, "work", "--workers", "2"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as supervisor:
        local.supervisors.append(supervisor)
        local.tasks.once.enqueue("a", "print", "x" * 200_000)
        local.started("a")
        for name in "bc":
            local.until(local.tasks.once.enqueue(name, "raise"), "dead")
        supervisor.kill()


def test_suspending_the_supervisor_suspends_its_jobs(local):
    supervisor = local.work()
    job = local.tasks.once.enqueue("a", "wait", "go")
    worker = psutil.Process(local.started("a"))
    supervisor.send_signal(signal.SIGTSTP)
    eventually(lambda: worker.status() == psutil.Process(supervisor.pid).status() == psutil.STATUS_STOPPED)
    local.open("go")
    supervisor.send_signal(signal.SIGCONT)
    assert local.until(job, "processed").attempts == 1


def test_a_worker_that_is_slow_to_load_is_not_idle(local, tmp_path):
    (tmp_path / "slow.py").write_text("from tests.support.tasks import engine, wait_for\nwait_for('loaded')")
    local.open("loaded")
    local.configure(alerts={"not_consuming": 0.1}, app="slow:engine")
    supervisor = local.work()
    (first,) = local.workers()
    (tmp_path / "loaded").unlink()
    supervisor.send_signal(signal.SIGHUP)
    eventually(lambda: local.workers()[0].id != first.id)
    local.tasks.noop.enqueue()
    eventually(lambda: local.workers()[0].uptime_s > 2.5)
    assert local.poll().alerts == []

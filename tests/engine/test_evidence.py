"""What a job printed survives however it ends, and failures are grouped by their causes."""

import os
import signal

import pytest

from tests.support import eventually
from tests.support.fleet import shell


@pytest.mark.parametrize("way", ["cancel", "shutdown", "worker killed", "host lost"])
@pytest.mark.parametrize("kind", ["command", "python"])
def test_output_is_kept_however_the_job_ends(fleet, way, kind):
    fleet.configure({"mount": shell("echo waiting for NFS; sleep 300", retries=0)}, grace=0)
    supervisor = fleet.work()
    job = fleet.engine.enqueue(
        *(["mount"] if kind == "command" else ["once", "a", "print and hang", "waiting for NFS"])
    )
    eventually(lambda: fleet.job(job).output)
    if way == "cancel":
        fleet.act("cancel", job)
    elif way == "shutdown":
        supervisor.terminate()
    elif way == "worker killed":
        os.kill(fleet.workers()[0].pid, signal.SIGKILL)
    else:
        supervisor.kill()
        fleet.work()
    fleet.until(job, "cancelled" if way == "cancel" else "dead")
    eventually(lambda: not any(worker.active_jobs for worker in fleet.workers()))
    assert fleet.job(job).output.startswith("waiting for NFS\n")


def test_the_last_words_before_a_crash_are_kept_and_masked(local):
    local.deploy("""import ctypes
@engine.task(retries=0)
def job(password):
    print("calling libfoo with", password, end="")
    ctypes.string_at(0)
""")
    local.work("shop")
    job = local.until(local.import_shop().job.enqueue("hunter2-secret"), "dead")
    assert job.error == "Worker lost: killed by SIGSEGV"
    assert job.output.startswith("calling libfoo with ***\nFatal") and 'shop.py", line' in job.output


def test_a_job_that_hangs_in_c_shows_where(local):
    local.deploy("@engine.task(retries=0, timeout=0.3, kill_after=0.3)\ndef spin(): sum(range(10**13))")
    local.work("shop")
    assert "in spin" in local.until(local.import_shop().spin.enqueue(), "dead").output


def test_errors_that_wrap_others_are_grouped_by_what_they_wrap(local, qtop):
    local.deploy("""@engine.task(retries=0)
def job(way, number):
    inner = [ValueError("bad row"), ConnectionError("db down")][number]
    if way == 0:
        raise ExceptionGroup("unhandled errors in a TaskGroup", [inner])
    if way == 1:
        raise RuntimeError("sync failed") from inner
    assert number
    assert not number
""")
    local.import_shop().job.enqueue_many([(way, number) for way in range(3) for number in range(2)] * 2)
    qtop("run", "shop")
    assert [group.count for group in local.monitor.failures()] == [2] * 6


def test_an_app_that_hangs_as_it_loads_is_named(local):
    (local.folder / "sitecustomize.py").write_text(
        "import qtop.engine.supervisor.pool as pool; pool._SLOW_LOAD_S = 1"
    )
    local.deploy("")
    supervisor = local.work("shop", env={"PYTHONPATH": str(local.folder)})
    local.deploy("import time; time.sleep(300)")
    supervisor.send_signal(signal.SIGHUP)
    eventually(lambda: "the app has been loading for over" in local.poll().message)
    assert local.poll().status == "critical"


def test_each_job_of_a_batch_keeps_its_own_prints(local):
    jobs = local.tasks.job.enqueue_many([(f"j{n}", "print" if n % 3 == 0 else "return") for n in range(60)])
    local.work()
    local.until_counts(processed=60)
    assert [local.job(job).output for job in jobs] == [f"j{n}\n" if n % 3 == 0 else None for n in range(60)]


@pytest.mark.parametrize("said", ["Cleaning up", "Cleaning up >&2", "Backup failed, cleaning up >&2"])
def test_an_exit_trap_hides_no_error(local, said):
    script = f"""trap 'echo {said}' EXIT; echo starting; echo "$1" >&2; exit 1"""
    local.configure({"backup": shell(script, args=True, retries=0)})
    local.work()
    errors = ["rsync: connection refused", "tar: No space left on device"]
    for error in errors:
        local.engine.enqueue("backup", error)
    local.until_counts(dead=2)
    assert sorted(group.error for group in local.monitor.failures()) == [
        f"exit status 1: {e}" for e in errors
    ]


def test_one_outage_is_one_group_whatever_the_arguments(local):
    local.deploy("""@engine.task(retries=0)
def fetch(host):
    raise OSError(f"cannot resolve {host}: Temporary failure in name resolution")
""")
    local.import_shop().fetch.enqueue_many([("alpha",), ("beta-shop",), ("gamma.example.org",)])
    local.work("shop")
    local.until_counts(dead=3)
    assert [group.count for group in local.monitor.failures()] == [3]


def test_a_progress_line_reads_as_on_a_terminal(local):
    script = r"""for n in $(seq 300); do printf '\rcopied %s%%' $n >&2; done
        printf '\r\033[Kdisk full\n' >&2; exit 1"""
    local.configure({"copy": shell(script, retries=0)})
    local.work()
    job = local.until(local.engine.enqueue("copy"), "dead")
    assert (job.error, job.output) == ("exit status 1: disk full", "disk full\n")


def test_a_failure_reaches_the_apps_logging_with_its_traceback(local):
    local.deploy("""import logging

class Reporter(logging.Handler):
    def emit(self, record):
        open("reported", "a").write(f"{record.levelname} {record.exc_info[0].__name__}\\n")

logging.basicConfig(handlers=[logging.FileHandler("app.log"), Reporter()])

@engine.task(retries=0, timeout=0.1)
def slow():
    __import__("time").sleep(300)

@engine.task(retries=0)
def login(password):
    raise PermissionError(f"{password} was refused")
""")
    local.work("shop")
    shop = local.import_shop()
    local.until(shop.login.enqueue("hunter2-secret"), "dead")
    local.until(shop.slow.enqueue(), "dead")
    assert (local.folder / "reported").read_text() == "ERROR PermissionError\nERROR Interrupted\n"
    logged = (local.folder / "app.log").read_text()
    assert "job 1 (login) failed\nTraceback" in logged and "PermissionError: *** was refused" in logged


def test_secrets_that_only_the_worker_knows_are_never_stored_or_logged(local):
    command = ["sh", "-c", 'echo "bad $2 and $DB_PASSWORD"; exit 1', "sh", "--password", "fixed-secret"]
    local.configure({"dump": {"command": command, "retries": 0}})
    local.work(env={"DB_PASSWORD": "inherited-secret"})
    jobs = [local.engine.enqueue("dump"), local.tasks.once.enqueue("a", "print", "got inherited-secret")]
    local.until_counts(dead=1, processed=1)
    assert [local.monitor.job(str(job), reveal=True).output for job in jobs] == [
        "bad *** and ***\n",
        "got ***\n",
    ]
    assert "got ***" in local.log() and "-secret" not in local.log()


def test_a_variable_at_the_start_of_a_script_hides_only_its_value(local):
    local.configure({"dump": shell("PGPASSWORD=hunter2xyz ls /srv/backups/nightly hunter2xyz", retries=0)})
    local.work()
    output = local.until(local.engine.enqueue("dump"), "dead").output
    assert "/srv/backups/nightly" in output and "hunter2" not in output


@pytest.mark.parametrize(
    "task",
    [{"command": ["echo", "--password"], "args": True}, {"command": ["echo"], "args": ["(?P<token>.+)"]}],
)
def test_a_commands_argument_can_be_a_secret(local, qtop, task):
    local.configure({"set": task})
    local.engine.enqueue("set", "Ar99secretQ")
    qtop("run")
    for command in (["jobs"], ["job", "1"], ["log"]):
        shown = qtop(*command).stdout
        assert "***" in shown and "Ar99" not in shown


def test_a_task_that_always_fails_ends_dead_however_often_it_is_requested(local):
    local.configure({"reload": shell("exit 1", debounce=0.3, retries=2)})
    local.work()
    eventually(lambda: local.engine.enqueue("reload") and local.counts()["dead"])


def test_a_broken_deploy_is_named_and_costs_one_worker(local):
    local.deploy("@engine.task\ndef noop(): pass")
    supervisor = local.work("shop", "--workers", 3)
    eventually(lambda: len(local.workers()) == 3 and local.queue().idle_workers == 3)
    local.deploy("import nosuchmodule")
    supervisor.send_signal(signal.SIGHUP)
    eventually(lambda: "No module named 'nosuchmodule'" in local.poll().message)
    local.until(local.engine.enqueue("sleep", 0), "processed")
    assert (local.poll().status, len(local.workers())) == ("critical", 2)
    assert local.monitor.past.events(search="nosuchmodule")
    old = {worker.id for worker in local.workers()}
    local.deploy("")
    eventually(
        lambda: local.poll().status == "ok" and len({worker.id for worker in local.workers()} - old) == 3
    )


def test_failed_jobs_stay_in_their_group_while_they_wait_for_a_busy_worker(fleet):
    fleet.configure(retry_delay=0.5)
    fleet.tasks.job.enqueue_many(
        [*((number, "raise", "no route") for number in range(4)), ("busy", "wait", "go")]
    )
    fleet.work()
    fleet.started("busy")
    fleet.until_counts(pending=4, processing=1)
    assert [group.count for group in fleet.monitor.failures()] == [4]
    assert "no route" in fleet.poll().message


def test_a_successor_names_the_crash_and_clears_its_rows(fleet):
    fleet.configure(stale_after=30, orphan_after=60)
    crashed = fleet.work("--workers", 2)
    job = fleet.tasks.locked.enqueue("a", "wait", "go")
    fleet.started("a")
    old = {worker.id for worker in fleet.workers()}
    crashed.kill()
    fleet.work()
    eventually(lambda: len(fleet.starts("a")) == 2 and not old & {worker.id for worker in fleet.workers()})
    fleet.open("go")
    fleet.until(job, "processed")
    (crash,) = [event for event in fleet.events() if event.action == "crash"]
    assert f":{crashed.pid}:" in crash.message and fleet.poll().status == "ok"


def test_a_clean_stop_is_no_crash(fleet):
    stopped = fleet.work()
    stopped.terminate()
    stopped.wait()
    fleet.work()
    fleet.until(fleet.tasks.noop.enqueue(), "processed")
    assert [event.action for event in fleet.events()] == ["start", "stop", "start"]


def test_scheduled_jobs_that_nobody_would_run_are_a_warning(fleet):
    fleet.tasks.noop.schedule("1h")
    assert [(alert.rule, alert.severity) for alert in fleet.poll().alerts] == [("no_workers", "warning")]
    fleet.work()
    eventually(lambda: fleet.poll().status == "ok")
    fleet.engine.task(name="stranger")(print).schedule("1h")
    assert "stranger" in fleet.poll().alerts[0].message


def test_a_crash_shows_its_own_stack_among_many_threads(local, qtop):
    local.deploy("""import ctypes, threading, time
def wait(depth): return wait(depth - 1) if depth else time.sleep(300)
@engine.task(retries=0)
def crashing_job():
    for _ in range(40):
        threading.Thread(target=wait, args=[10], daemon=True).start()
    ctypes.string_at(0)
""")
    job = local.import_shop().crashing_job.enqueue()
    qtop("run", "shop")
    assert "crashing_job" in local.job(job).output


def test_a_hang_in_c_shows_where_after_a_job_has_touched_sigterm(local):
    local.deploy("""import signal
@engine.task
def touch(): signal.signal(signal.SIGTERM, signal.signal(signal.SIGTERM, signal.SIG_IGN))
@engine.task(retries=0, timeout=0.5, kill_after=0.2)
def hanging_job(): sum(range(10**14))
""")
    shop = local.import_shop()
    local.work("shop")
    local.until(shop.touch.enqueue(), "processed")
    assert "hanging_job" in local.until(shop.hanging_job.enqueue(), "dead").output


def test_a_scripts_failed_steps_are_not_grouped_by_its_progress(local, qtop):
    script = "echo Starting backup >&2; [ $1 = 1 ] && echo dump failed >&2 || echo upload failed >&2; exit 1"
    local.configure({"backup": shell(script, args=True, retries=0)})
    qtop("queue", "backup 1", "backup 2")
    qtop("run")
    assert sorted(group.error for group in local.monitor.failures()) == [
        f"exit status 1: {step} failed (after: Starting backup)" for step in ("dump", "upload")
    ]

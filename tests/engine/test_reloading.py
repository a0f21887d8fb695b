"""Workers are replaced without stalling the others, even when the new code does not load."""

import signal
import subprocess

from tests.engine.test_setups import release
from tests.support import QTOP, eventually
from tests.support.fleet import shell

HANGS = """import os
from tests.support.tasks import mark, wait_for
mark("load", "app", os.getpid())
wait_for("go")
"""


def start(local, workers, *arguments):
    local.deploy("")
    supervisor = local.work("shop", "--workers", workers, *arguments)
    eventually(lambda: any(queue.idle_workers == workers for queue in local.poll().queues))
    return supervisor


def loaded_workers(local):
    loading = {int(pid) for _, pid in local.journal("load")}
    return {worker.pid for worker in local.workers()} - loading


def test_a_reload_does_not_wait_for_a_job_that_is_slow_to_stop(local):
    script = "trap 'echo start term $$ >> $JOURNAL' TERM; while :; do sleep 0.1; done"
    local.configure({"stubborn": shell(script, timeout=0.3, kill_after=300, retries=0)})
    supervisor = start(local, 2)
    local.engine.enqueue("stubborn")
    local.started("term")
    supervisor.send_signal(signal.SIGHUP)
    eventually(lambda: "Reloaded" in local.log())
    assert local.until(local.engine.enqueue("sleep", 0), "processed").attempts == 1


def test_a_second_reload_loads_again_and_costs_no_second_worker(local):
    supervisor = start(local, 2)
    local.deploy(HANGS)
    supervisor.send_signal(signal.SIGHUP)
    eventually(lambda: len(local.journal("load")) == 1)
    (kept,) = loaded_workers(local)
    supervisor.send_signal(signal.SIGHUP)
    eventually(lambda: len(local.journal("load")) == 2)
    assert loaded_workers(local) == {kept}


def test_an_import_that_hangs_leaves_the_other_workers_at_work(local):
    start(local, 2, "--lifetime", 1.5)
    local.deploy(HANGS)
    eventually(lambda: local.journal("load") and all(worker.uptime_s > 3 for worker in local.workers()))
    assert len(local.journal("load")) == 1
    local.until(local.engine.enqueue("sleep", 0), "processed")


def test_a_temporary_supervisor_ends_well_after_a_failed_reload(local):
    local.configure({"wait": shell("echo start a $$ >> $JOURNAL; until [ -e go ]; do sleep 0.05; done")})
    local.deploy("")
    job = local.engine.enqueue("wait")
    supervisor = local.work("shop", "--workers", 2, "--temporary")
    local.started("a")
    local.deploy("import nosuchmodule")
    supervisor.send_signal(signal.SIGHUP)
    eventually(lambda: "nosuchmodule" in local.log())
    local.open("go")
    assert (supervisor.wait(20), local.job(job).state) == (0, "processed")


def test_a_release_is_followed_past_a_circular_link_and_broken_settings(local, home):
    current = local.folder / "current"
    release(local, 1)
    local.supervisors.append(supervisor := subprocess.Popen([QTOP, "work", "shop.tasks:engine"], cwd=current))
    eventually(local.workers)
    current.unlink()
    current.symlink_to(current)
    (home / "config.toml").write_text("[engine]\nwrokers = 1")
    supervisor.send_signal(signal.SIGHUP)
    eventually(lambda: local.monitor.past.events(search="wrokers"))
    release(local, 2)
    supervisor.send_signal(signal.SIGHUP)
    eventually(lambda: local.until(local.engine.enqueue("version"), "processed").output == "release 2\n")

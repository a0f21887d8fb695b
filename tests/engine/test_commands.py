"""Command tasks: what an ops engineer defines in the settings."""

import os
import pwd
from concurrent.futures import ThreadPoolExecutor

import pytest

from qtop import QtopError
from qtop.config import CommandTask
from qtop.engine.permissions import may_run
from qtop.stores.records import NewJobs
from tests.support import ROOT, eventually
from tests.support.fleet import shell


def test_a_hundred_requests_become_one_restart(fleet):
    fleet.configure({"apache_restart": shell('echo "start restart $$" >> "$JOURNAL"', debounce="3s")})
    with ThreadPoolExecutor(4) as requesters:
        (job,) = set(requesters.map(fleet.engine.enqueue, ["apache_restart"] * 100))
    fleet.work()
    assert fleet.until(job, "processed").merged == 99
    assert len(fleet.starts("restart")) == 1
    assert "(apache_restart) processed" in fleet.events()[0].message


def test_a_non_zero_exit_fails_and_keeps_the_tail(local):
    local.configure({"noisy": shell("seq 100000; echo disk full >&2; exit 3", retries=0)})
    local.work()
    job = local.until(local.engine.enqueue("noisy"), "dead")
    assert job.error == "exit status 3: disk full"
    assert job.output.endswith("100000\ndisk full\n") and len(job.output) == 32 * 1024


def test_arguments_never_meet_a_shell(local):
    local.configure({"say": {"command": "printf '[%s]'", "args": True}})
    local.work()
    job = local.until(local.engine.enqueue("say", "$(id); `id`", "two words", 7), "processed")
    assert job.output == "[$(id); `id`][two words][7]"


@pytest.mark.parametrize(
    ("rule", "args", "cause"),
    [
        (False, ["x"], "takes no arguments"),
        (True, ["--force"], "starts with '-'"),
        (True, [["x"]], "must be text"),
        (["[a-z.-]+"], ["example.com\n"], "must match"),
        (["[a-z.-]+"], ["-rf"], "starts with '-'"),
        (["[a-z]+"], ["a", "b"], "takes 1 argument, not 2"),
    ],
)
def test_arguments_are_checked_at_enqueue(local, rule, args, cause):
    local.configure({"say": {"command": ["echo"], "args": rule}})
    with pytest.raises(QtopError, match=cause):
        local.engine.enqueue("say", *args)
    assert not local.counts()


def test_the_worker_checks_arguments_again(local):
    local.configure({"say": {"command": ["echo"], "args": ["--(soft|hard)"], "retries": 0}})
    local.work()
    options = local.engine.store.workers.published_tasks()["say"].options
    good, bad = local.engine.store.enqueue.add([NewJobs(options, ['["--soft"]', '["--other"]'])])[0].ids
    assert "must match" in local.until(bad, "dead").error
    assert local.until(good, "processed").output == "--soft\n"


def test_a_missing_program_names_itself(local):
    local.configure({"lost": {"command": ["/no/such/program"], "retries": 0}})
    local.work()
    error = local.until(local.engine.enqueue("lost"), "dead").error
    assert error == "Cannot run /no/such/program: No such file or directory"


def test_a_timeout_keeps_the_output_so_far(local):
    local.configure({"slow": shell("echo step one; sleep 60", timeout=0.5, retries=0)})
    local.work()
    job = local.until(local.engine.enqueue("slow"), "dead")
    assert job.error == "Timed out after 0.5s" and job.output.startswith("step one\n")


def test_a_background_process_does_not_hold_the_job_open(local):
    local.configure({"start": shell("sleep 60 & echo started")})
    local.work()
    assert local.until(local.engine.enqueue("start"), "processed", 10).output.splitlines() == [
        "started",
        "qtop ended what this left running: sleep",
    ]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can switch user")
def test_a_command_runs_as_its_user_without_the_workers_environment(local):
    local.configure(
        {
            "who": shell(
                'id -u; id -G; echo "$USER/$JOURNAL"; flock /tmp -c "echo locked" >/dev/stderr', user="nobody"
            )
        }
    )
    local.work()
    nobody = pwd.getpwnam("nobody")
    output = local.until(local.engine.enqueue("who"), "processed").output
    assert output.split() == [str(nobody.pw_uid), str(nobody.pw_gid), "nobody/", "locked"]


def test_only_its_user_or_the_stores_owner_takes_a_command(local, monkeypatch):
    target, nobody = local.engine.target, pwd.getpwnam("nobody")
    tasks = [CommandTask(command=["true"], user=user) for user in (None, "nobody", "root")]
    assert may_run(tasks[0], target)
    monkeypatch.setattr(os, "geteuid", lambda: nobody.pw_uid)
    assert [may_run(task, target) for task in tasks] == [False, True, False]
    with pytest.raises(QtopError, match="who owns the store"):
        local.act("start_worker")


def test_the_example_settings_publish_their_tasks(local, home, qtop):
    (home / "config.toml").write_text((ROOT / "examples/config.toml").read_text())
    local.work()
    tasks = eventually(lambda: {task.name: task for task in local.monitor.tasks() if task.kind == "command"})
    assert tasks["apache_restart"].lock == tasks["build_apache_conf"].lock == "httpd"

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from qtop.errors import Refused, Unavailable
from qtop.model import JobFilter
from tests.sources.systems import cpanel_task, fields, rules, write_cpanel
from tests.support import outside_data

_REWRITER = """
import pathlib, sys, time
files = {path: path.read_bytes() for path in pathlib.Path(sys.argv[1]).glob("servers_*")}
print(flush=True)
while True:
    for path, data in files.items():
        with path.open("wb", buffering=0) as file:
            time.sleep(0.0005)
            file.write(data[:100])
            time.sleep(0.0005)
            file.write(data[100:])
"""


@pytest.mark.parametrize("sample", ["01-empty", "02-waiting", "03-busy", "04-paused", "07-due"])
def test_samples_match_the_librarys_own_account(watch, sample):
    folder = outside_data(f"sources/cpanel/{sample}")
    theirs, monitor = json.loads((folder / "expected.json").read_text()), watch(f"cpanel:{folder}")
    [queue] = monitor.poll().queues
    assert (queue.name, queue.paused) == ("servers", theirs["paused"])
    theirs["pending"] = theirs["waiting"] + theirs["deferred"]
    for state in ("pending", "processing", "scheduled"):
        assert monitor.source.job_ids(JobFilter(states=(state,))) == theirs[state]
        assert getattr(queue, state) == len(theirs[state])
    assert fields(queue, "processed", "failed", "dead") == (None, None, None)


def test_files_that_are_being_rewritten_never_look_empty(tmp_path, watch, stack):
    waiting, scheduled = [cpanel_task(n) for n in range(5)], [(60, cpanel_task(9))]
    monitor = watch(write_cpanel(tmp_path, scheduled, waiting_queue=waiting))
    writer = stack.enter_context(
        subprocess.Popen([sys.executable, "-c", _REWRITER, tmp_path], stdout=subprocess.PIPE)
    )
    stack.callback(writer.kill)
    writer.stdout.readline()
    assert {fields(monitor.poll().queues[0], "pending", "scheduled") for _ in range(200)} == {(5, 1)}


def test_a_promoted_task_counts_once_and_has_not_waited_since_it_was_scheduled(tmp_path, watch):
    task = cpanel_task(1, age_s=7200, _uuid="TQ:TaskQueue-Scheduler:1")
    monitor = watch(write_cpanel(tmp_path, [(-1, task)], waiting_queue=[task]))
    [queue] = monitor.poll().queues
    assert (queue.pending, queue.scheduled) == (1, 0)
    assert queue.oldest_wait_s < 30
    assert monitor.job("1").id == task["_uuid"]


def test_rewriting_the_file_does_not_restart_a_promoted_tasks_wait(tmp_path, watch):
    task = cpanel_task(1, _uuid="TQ:TaskQueue-Scheduler:1")
    monitor = watch(write_cpanel(tmp_path, deferral_queue=[task]))
    os.utime(tmp_path / "servers_queue.json", (time.time() - 900,) * 2)
    monitor.poll()
    write_cpanel(tmp_path, deferral_queue=[task])
    assert "oldest 15m, held by a conflicting task" in monitor.poll().message


def test_older_jobs_with_long_timeouts_do_not_hide_a_stuck_one(tmp_path, watch):
    patient = [cpanel_task(n, _started=int(time.time()) - 1000) for n in range(6)]
    stuck = cpanel_task(9, _started=int(time.time()) - 500, _child_timeout=-1)
    assert (
        "TQ:TaskQueue:9" in watch(write_cpanel(tmp_path, processing_queue=[*patient, stuck])).poll().message
    )


def test_old_tasks_raise_alerts_from_one_reading(tmp_path, watch):
    running = cpanel_task(1, _started=str(int(time.time()) - 2000), _pid="77")
    target = write_cpanel(tmp_path, processing_queue=[running], waiting_queue=[cpanel_task(2, age_s=900)])
    assert rules(watch(target).poll()) == ["stuck", "wait"]


def test_an_overdue_schedule_counts_as_waiting(tmp_path, watch):
    assert rules(watch(write_cpanel(tmp_path, [(-900, cpanel_task(1))])).poll()) == ["wait"]


@pytest.mark.parametrize(
    ("flag", "paused"), [("0", False), ("", False), ("1", True), (1, True), (True, True)]
)
def test_the_pause_flag_is_read_as_perl_would(tmp_path, watch, flag, paused):
    assert watch(write_cpanel(tmp_path, paused=flag)).poll().queues[0].paused is paused


def test_without_a_schedule_file_the_scheduled_count_is_unknown(tmp_path, watch):
    monitor = watch(write_cpanel(tmp_path))
    (tmp_path / "servers_sched.json").unlink()
    assert fields(monitor.poll().queues[0], "pending", "scheduled") == (0, None)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [("", "stayed empty"), ('["TaskQueue", 3, {', "not whole JSON"), ("{}", "not a cPanel")],
)
def test_a_broken_file_is_not_an_empty_queue(tmp_path, watch, monkeypatch, contents, cause):
    monkeypatch.setattr("qtop.sources.systems.cpanel._REWRITE_PATIENCE_S", 0.05)
    monitor = watch(write_cpanel(tmp_path))
    (tmp_path / "servers_queue.json").write_text(contents)
    with pytest.raises(Unavailable, match=cause):
        monitor.poll()


def test_a_pipe_in_the_files_place_does_not_hang(tmp_path, watch):
    os.mkfifo(tmp_path / "servers_queue.json")
    with pytest.raises(Unavailable, match="not a cPanel"):
        watch(f"cpanel:{tmp_path}").poll()


def test_a_missing_permission_is_named(tmp_path, watch, monkeypatch):
    def deny(path):  # File modes do not stop root, whom tests may run as.
        raise PermissionError

    monitor = watch(write_cpanel(tmp_path))
    monkeypatch.setattr(Path, "read_bytes", deny)
    with pytest.raises(Refused, match="Run qtop as its owner"):
        monitor.poll()

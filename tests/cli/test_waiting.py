"""qtop queue --wait, and scheduling at a time."""

import json
import signal
import subprocess
from contextlib import contextmanager
from datetime import datetime
from functools import partial

from tests.support import QTOP, eventually
from tests.support.fleet import shell
from tests.support.server import ServerProcess

GATED = shell("echo begun; until [ -e go ]; do sleep 0.05; done; echo ended")


@contextmanager
def waiting(task):
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    # Tests that were started in the background pass on an ignored SIGINT.
    default_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        [QTOP, "queue", "--wait", task], text=True, preexec_fn=default_sigint, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_it_waits_through_retries_and_exits_with_the_commands_status(fleet, qtop):
    fleet.configure({"deploy": shell('echo "to $1"; exit "$1"', args=True, retries=1)})
    fleet.work()
    good = qtop("queue", "--wait", "deploy 0")
    assert (good.returncode, good.stdout, good.stderr) == (0, "to 0\n", "Id: TQ:TaskQueue:1\n")
    bad = qtop("queue", "--wait", "deploy 7", "deploy 0")
    assert (bad.returncode, bad.stdout) == (7, "to 7\nto 7\nto 0\n")
    assert bad.stderr.endswith("Job 2 is dead: exit status 7: to 7\n")
    raised = qtop("queue", "--wait", "--json", "once x raise")
    assert (raised.returncode, json.loads(raised.stdout)[0]["state"]) == (1, "dead")


def test_it_can_be_left_and_it_follows_the_job_that_it_joined(local, qtop):
    local.configure({"deploy": GATED})
    timed_out = qtop("queue", "--wait", "--timeout", "0.2", "--json", "deploy")
    assert (timed_out.returncode, json.loads(timed_out.stdout)[0]["state"]) == (1, "pending")
    assert "No worker serves 'deploy'" in timed_out.stderr and "Job 1 goes on" in timed_out.stderr
    with waiting("deploy") as impatient, waiting("deploy") as patient:
        eventually(lambda: local.job(1).merged == 2)
        local.work()
        assert impatient.stdout.readline() == "begun\n"
        impatient.send_signal(signal.SIGINT)
        assert "Stopped waiting. Job 1 goes on" in impatient.stderr.read() and impatient.wait() == 130
        local.open("go")
        assert (patient.stdout.read(), patient.wait()) == ("begun\nended\n", 0)


def test_over_http_it_needs_a_token_that_may_read(local, qtop, home, tmp_path):
    local.configure({"deploy": shell("echo done")})
    (tmp_path / "enqueue.token").write_text("only-enqueue")
    with (home / "config.toml").open("a") as settings:
        settings.write('[server]\nenqueue_token_file = "../enqueue.token"\nenqueue_tasks = ["deploy"]')
    local.work()
    with ServerProcess(tmp_path, env={"QTOP_TOKEN": "sesame"}) as server:
        command = "queue", "--wait", "deploy", "--target", server.url
        assert "Nothing was queued" in qtop(*command, env={"QTOP_TOKEN": "only-enqueue"}).stderr
        result = qtop(*command, env={"QTOP_TOKEN": "sesame"})
    assert (result.returncode, result.stdout, len(local.jobs())) == (0, "done\n", 1)


def test_scheduling_at_a_time(local, qtop):
    year = datetime.now().year + 1
    (receipt,) = json.loads(
        qtop("schedule", f"{year}-01-02 02:30", "sleep 1", "--json", env={"TZ": "Asia/Tokyo"}).stdout
    )
    assert local.job(receipt["id"]).due_at == f"{year}-01-01T17:30:00.000Z"
    assert qtop("schedule", "02:30", "sleep 1", env={"TZ": "UTC"}).stdout == "Id: TQ:TaskQueue-Scheduler:2\n"
    assert local.job(2).due_at.endswith("T02:30:00.000Z")
    assert "has passed" in qtop("schedule", "2020-01-01T00:00", "sleep 1").stderr
    assert "is not a time" in qtop("schedule", "25:00", "sleep 1").stderr
    assert len(local.jobs()) == 2

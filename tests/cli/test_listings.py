"""What listings say, and how they fit a terminal or a pipe."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import closing

import apsw
import pytest

from qtop.model import Job
from qtop_tui.cli.tables import print_jobs
from tests.stores.released.sample import FOLDER
from tests.support import QTOP


@pytest.mark.parametrize("job_id", ["7", "0f8e5e33-b18c-419e-b154-238d8cfe330a", f"thumbs:{'0f8e-' * 7}a"])
def test_jobs_fit_a_narrow_terminal_with_their_whole_ids(capsys, monkeypatch, job_id):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setattr("qtop_tui.cli.output.coloured", lambda text, state: text)
    job = Job(id=job_id, task="resize", args=["x" * 90], queue="thumbs", state="processing", error="no " * 50)
    print_jobs([[job], [job]])
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) == 80
    assert all(part in lines[2] for part in (f"{job_id} ", "processing", "resize", "no no"))


def test_a_schedule_can_be_checked_before_it_is_served(home, qtop):
    (home / "config.toml").write_text('[tasks.dump]\ncommand = "true"\ncron = "30 2 * * *"')
    listed = qtop("tasks")
    assert "02:30" in listed.stdout.partition("(")[2].partition(")")[0]
    assert "will not happen until `qtop work`" in listed.stderr
    assert json.loads(qtop("tasks", "--json").stdout)[0]["next_run_at"] is None
    assert "`qtop queue dump` runs it" in qtop("run-now", "dump").stderr


def test_a_misspelt_queue_is_named(qtop):
    qtop("queue", "sleep 0")
    for command in (["jobs", "--queue", "defualt"], ["retry", "--search", "queue:defualt"]):
        result = qtop(*command)
        assert (result.returncode, result.stdout) == (0, "No jobs match.\n")
        assert "Did you mean 'default'?" in result.stderr


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_reader_that_leaves_is_no_error(options):
    reading, writing = os.pipe()
    os.close(reading)
    result = subprocess.run([QTOP, "tasks", *options], stdout=writing, stderr=subprocess.PIPE, timeout=60)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, b"")


def test_output_that_release_0_1_did_not_keep_is_not_called_empty(qtop, tmp_path):
    env = {"QTOP_TARGET": str(shutil.copy(FOLDER / "v1-sqlite.db", tmp_path))}
    with closing(apsw.Connection(env["QTOP_TARGET"])) as store:
        ((job,),) = store.execute("SELECT min(id) FROM jobs WHERE error IS NOT NULL")
        store.execute("UPDATE jobs SET attempts = 2 WHERE id = ?", (job,))
    qtop("migrate", env=env)
    assert "No earlier output was kept" in qtop("output", job, env=env).stderr
    assert "No output was kept" in qtop("output", job, "--attempt", 1, env=env).stderr

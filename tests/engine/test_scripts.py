"""Follow-ups, and a command's folder and environment."""

import os
import pwd
import random
from contextlib import suppress
from pathlib import Path

import pytest

from qtop.engine.env_file import read_env_file
from qtop.errors import BadInput, Refused
from tests.support import eventually
from tests.support.fleet import shell


def test_follow_ups_follow_only_the_last_attempt(fleet, qtop):
    follow_ups = {"on_success": ["upload", "add 1 2.5"], "on_failure": "page 'backup failed'", "retries": 1}
    fleet.configure(
        {
            "backup": shell('exit "$1"', args=True, **follow_ups),
            "upload": shell("true"),
            "page": shell('echo "$1"', args=True),
        }
    )
    fleet.work()
    good, bad = fleet.engine.enqueue("backup", 0), fleet.engine.enqueue("backup", 1)
    fleet.until_counts(processed=4, dead=1)
    jobs = {job.task: job for job in fleet.jobs() if job.parent}
    assert {task: (job.parent, job.queued_by, job.args) for task, job in jobs.items()} == {
        "upload": (good, "on_success", []),
        "add": (good, "on_success", [1, 2.5]),
        "page": (bad, "on_failure", ["backup failed"]),
    }
    assert f"job {bad}, on failure" in qtop("job", jobs["page"].id).stdout


def test_a_job_that_dies_with_its_host_is_followed_up_too(local):
    local.configure({"lone": shell("sleep 300", retries=0, on_failure=["sleep 0"])}, app="")
    doomed, job = local.work(), local.engine.enqueue("lone")
    local.until(job, "processing")
    doomed.kill()
    doomed.wait()
    local.work()
    local.until_counts(dead=1, processed=1)
    assert local.jobs("processed")[0].parent == job


def test_a_follow_up_that_is_no_task_stops_the_start_or_is_logged(local, qtop):
    local.configure({"a": shell("true", on_failure=["pgae"]), "page": shell("true")})
    assert "Task 'a': on_failure: No known processor for 'pgae'. Did you mean 'page'?" in qtop("run").stderr
    local.configure({"a": shell("true", on_success=["gone"]), "gone": shell("true")})
    job = local.engine.enqueue("a")
    local.configure({"a": shell("true")})
    assert qtop("run").returncode == 0
    (event,) = [each for each in local.events() if each.level == "critical"]
    assert event.message.startswith(f"job {job}: its follow-up was not queued: No known processor for 'gone'")


def test_a_command_has_its_folder_and_environment_and_shows_no_secret(local, qtop, tmp_path):
    (tmp_path / "site").mkdir()
    (file := tmp_path / "shop.env").write_text("A=file\nB=file\nDB_PASSWORD=first-s3cret\n")
    script = 'echo "$(basename "$(pwd -P)") $A $B $PORT $DB_PASSWORD $API_TOKEN$PING"'
    script += "; until [ -e go ]; do sleep 0.05; done"
    env = {"B": "own", "PORT": 5432, "API_TOKEN": "t0ken-in-settings"}
    local.configure({"show": shell(script, cwd="../site", env=env, env_file="../shop.env", retries=0)})
    local.work()
    job = local.engine.enqueue("show")
    eventually(lambda: local.job(job).output)
    assert local.job(job).output == "site file own 5432 *** ***\n"
    local.open("site/go")
    local.until(job, "processed")
    file.write_text("A=changed\nDB_PASSWORD=second-s3cret\nPING=https://ping.example/xq9f8w7e6r5t4y3u2i1o")
    assert (
        local.until(local.engine.enqueue("show"), "processed").output
        == "site changed own 5432 *** ***https://ping.example/***\n"
    )
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("jobs.db*") if path.is_file())
    assert b"s3cret" not in stored and b"t0ken" not in stored and "t0ken" not in qtop("config").stdout
    file.chmod(0o666)
    assert "Other users can change" in local.until(local.engine.enqueue("show"), "dead").error
    assert "chmod go-w" in qtop("run").stderr
    file.chmod(0o600)
    (tmp_path / "site").rename(tmp_path / "moved")
    assert local.until(local.engine.enqueue("show"), "dead").error.startswith("Cannot enter ")


def test_listing_the_tasks_warns_of_those_that_would_fail(local, qtop):
    tasks = {
        "a": {"command": ["./backup --full"], "cwd": "/nowhere", "on_failure": ["pgae"]},
        "page": {"command": ["echo", ">", "x"], "env_file": "/absent.env"},
        "fine": {"command": ["./sh"], "cwd": "/bin"},
    }
    local.configure(tasks)
    warnings = qtop("tasks").stderr.splitlines()
    expected = (
        "Did you mean 'page'?",
        "cannot enter",
        "no program",
        "Cannot read /absent.env",
        "'>' is a plain",
    )
    assert [part in line for part, line in zip(expected, warnings, strict=True)] == [True] * 5


@pytest.fixture
def read(tmp_path):
    def written(data, user=None):
        (tmp_path / "env").write_bytes(data.encode() if isinstance(data, str) else data)
        return read_env_file(tmp_path / "env", user, {"PATH": "/bin"})

    return written


def test_env_files_as_people_write_them(read):
    typed = "\ufeffexport A = 1 # one\r\n\r\n# B=2\r\nC='x${y}#z'\r\nD=\"a\r\nb\"\r\n"
    typed += "PATH=${PATH}:/${A}\r\nE=pa$$#w\r\nF="
    assert read(typed) == {"A": "1", "C": "x${y}#z", "D": "a\nb", "PATH": "/bin:/1", "E": "pa$$#w", "F": ""}


@pytest.mark.parametrize(
    ("typed", "complaint"),
    [
        ("A=1\n\nB='s3cret\n", "line 3: each line must be NAME=value"),
        ("s3cret\n", "line 1: each line must be"),
        ("A: s3cret\n", "line 1: each line must be"),
        ("A=“s3cret”", "typographic quotes"),
        ("\u200bA=s3cret", "a name may hold only"),
        ("PATH=$PATH:/s3cret", r"write \${PATH}"),
        ("B=1\nA=$B/s3cret", r"line 2: write \${B}"),
        ('A="$(cat s3cret)"', "no shell reads"),
        ("export A=s3cret B=2", "no shell reads"),
        ("A=s3cret\\ b", "no shell reads"),
        ("A=~/s3cret", "no shell reads"),
        ("A=x${s3cret}", "uses a variable that is not set"),
        ("A=s3cret".encode("utf-16"), "not UTF-8"),
        ("A=s3cret".encode("utf-16-le"), "not UTF-8"),
        pytest.param("A=s3cret\n" + "A=${A}${A}\n" * 60, "line 18: once expanded", id="doubling"),
        pytest.param("A=" + "x" * 2**20, "larger than 1 MiB", id="large"),
    ],
)
def test_a_bad_env_file_names_the_cause_and_no_value(read, typed, complaint):
    with pytest.raises(BadInput, match=complaint) as raised:
        read(typed)
    assert "s3cret" not in str(raised.value).partition("/env")[2]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_any_env_file_is_read_or_refused(read):
    chance, pieces = random.Random(1), [*"A=\n\r'\"\\$}# ~", "\nA=", "\nB=", "${", "${A}", ":-", "export "]
    for _ in range(300):
        with suppress(BadInput):
            variables = read("A=" + "".join(chance.choices(pieces, k=chance.randrange(8))))
            assert "A" in variables and all(name.isascii() and "=" not in name for name in variables)


def test_a_tasks_user_may_own_its_env_file_but_not_point_at_anothers(tmp_path):
    nobody, folder = pwd.getpwnam("nobody").pw_uid, tmp_path / "shop"
    folder.mkdir()
    for file in (folder / "own", tmp_path / "roots"):
        file.write_text("A=1")
    (folder / "link").symlink_to(tmp_path / "roots")
    for path in (folder, folder / "own"):
        os.chown(path, nobody, -1)
    assert read_env_file(folder / "own", "nobody", {}) == {"A": "1"}
    for name, user in (("own", None), ("link", "nobody")):
        with pytest.raises(Refused, match="Other users can change"):
            read_env_file(Path(folder, name), user, {})

"""One operator's session through a SQLite file, PostgreSQL, HTTP and SSH, with the same results."""

import contextlib
import json
import re
import shlex
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from qtop import Engine
from qtop.model import HistoryFilter
from tests.support import QTOP, eventually
from tests.support.server import ServerProcess, attach
from tests.support.sshd import Sshd

SETTINGS = """
[tasks.restart]
command = ["true"]

[tasks.broken]
command = ["sh", "-c", "echo no such host >&2; exit 3", "broken"]
args = ['\\S+']
retries = 0
queue = "dns"
"""
BEFORE_WORK = [
    "queue restart restart 'broken password=hunter22' 'broken b.example'",
    "schedule 600 'sleep 1'",
    "queue restrat",
    "queue 'restart now'",
    "status --json",
    "tasks",
    "pause dns --yes",
    "queues --json",
    "resume dsn",
    "resume dns",
    "cancel --queue dns --dry-run",
    "unschedule TQ:TaskQueue-Scheduler:4 99",
]
AFTER_WORK = [
    "workers --json",
    "check",
    "failures --json",
    "jobs --state dead --search example --json",
    "job 2 --json",
    "job 2 --reveal --json",
    "job 99",
    "output 2",
    "output 2 --attempt 2",
    "jobs --search 'task:brok worker:crew since:1h' --json",
    "tasks --json",
]
AT_THE_END = [
    "retry 3",
    "discard --state dead --read-only --yes",
    "discard --state dead --yes",
    "jobs --json",
    "log --since 1h --search 'crew-1 job' --json",
    "log --search @ --json",
]
_VARYING = re.compile(r".*_(s|at)|at|rate_.*|worker|pid|actor|paused_by|evidence|recent|latest")


def steady(value):
    """Without what differs from run to run: times, process ids and who acted."""
    if isinstance(value, dict):
        return {key: item is None if _VARYING.fullmatch(key) else steady(item) for key, item in value.items()}
    if isinstance(value, list):
        return [steady(item) for item in value]
    if isinstance(value, str):
        return re.sub(r"\b[\d.]+m?s\b|\S+:\d+:[0-9a-f]+|process \d+", "_", " ".join(value.split()))
    return value


@pytest.fixture
def routes(tmp_path, home, postgres, monkeypatch):
    """For each route: the target for commands, and the store for workers."""
    (home / "config.toml").write_text(SETTINGS)
    monkeypatch.setenv("QTOP_TOKEN", "t0ken")
    files = {name: str(tmp_path / f"{name}.db") for name in ("sqlite", "http", "ssh")}
    database = postgres.new_database()
    for store in (*files.values(), database):  # Or only some routes would report a new store.
        Engine(store).store.close()
    with Sshd(tmp_path) as sshd, ServerProcess(tmp_path, "--target", files["http"]) as server:
        (sshd.home / "config.toml").write_text(SETTINGS)
        monkeypatch.setenv("PATH", sshd.path)
        yield {
            "sqlite": (files["sqlite"], files["sqlite"]),
            "postgres": (database, database),
            "http": (server.url, files["http"]),
            "ssh": (sshd.url + files["ssh"], files["ssh"]),
        }


@contextlib.contextmanager
def working(store):
    command = [QTOP, "work", "--target", store, "--workers", "1", "--name", "crew"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as supervisor:
        try:
            yield
        finally:
            supervisor.terminate()


def has_settled(monitor):
    snapshot = monitor.poll()
    is_idle = (snapshot.summary.active, snapshot.summary.active_jobs) == (1, 0)
    return is_idle and (snapshot.workers[0].processed, snapshot.workers[0].failed) == (1, 2)


def processed_in_history(monitor):
    rows = monitor.past.history(HistoryFilter(task="restart", since=time.time() - 600)).rows
    trend = monitor.past.trends("queue", ["default", "dns"], 60, 10)["default"]
    return [sum(row.processed or 0 for row in each) for each in (rows, trend)]


def run_session(qtop, target, store):
    transcript = {}

    def run(lines):
        for line in lines:
            result = qtop(*shlex.split(line), "--target", target)
            printed = json.loads(result.stdout) if "--json" in line and result.stdout else result.stdout
            transcript[line] = (result.returncode, printed, result.stderr.replace(target, "TARGET"))

    run(BEFORE_WORK)
    with working(store), attach(target) as monitor:
        eventually(lambda: has_settled(monitor))
        eventually(lambda: any(task.run_p50_s for task in monitor.tasks()))
        eventually(lambda: [span for span in monitor.past.alert_spans() if span.rule == "dead_jobs"])
        assert processed_in_history(monitor) == [1, 1]
        run(AFTER_WORK)
    run(AT_THE_END)
    return transcript


def test_every_route_gives_the_same_results(routes, qtop):
    with ThreadPoolExecutor() as pool:
        sessions = dict(
            zip(routes, pool.map(lambda ends: run_session(qtop, *ends), routes.values()), strict=True)
        )

    local = sessions["sqlite"]
    for line, result in local.items():
        for route, transcript in sessions.items():
            assert steady(list(transcript[line])) == steady(list(result)), f"{route}: qtop {line}"

    failed = [line.split()[0] for line, (status, _, _) in local.items() if status]
    assert failed == ["queue", "queue", "resume", "unschedule", "check", "job", "output", "discard"]
    assert re.findall(r"\d+", local[BEFORE_WORK[0]][1]) == ["1", "1", "2", "3"]
    assert local["output 2"][1] == "no such host\n"
    assert local["job 2 --json"][1]["args"] == ["password=***"]
    assert local["job 2 --reveal --json"][1]["args"] == ["password=hunter22"]
    assert {job["id"]: job["state"] for job in local["jobs --json"][1]} == {1: "processed", 3: "pending"}
    for route, way in (("http", r"HTTP from 127\.0\.0\.1"), ("ssh", r"ssh as \S+ from 127\.0\.0\.1")):
        assert re.fullmatch(rf"\S+@\S+ \({way}\)", sessions[route]["log --search @ --json"][1][-1]["actor"])

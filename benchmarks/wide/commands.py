"""Every command that ends by itself, as a whole process."""

import shlex

from benchmarks import seeding
from benchmarks.wide.shapes import JOBS, LISTS, NO_MATCH, SNAPSHOTS, WORKERS, cases_by_shape
from tests.support import QTOP, program

# In order: those that change the store come last.
_CASES = (
    ("", SNAPSHOTS),
    ("--json", SNAPSHOTS),
    ("status", SNAPSHOTS),
    ("check", SNAPSHOTS),
    ("queues", SNAPSHOTS),
    ("workers", WORKERS),
    ("workers --json", WORKERS),
    ("jobs", LISTS),
    ("jobs --state pending", LISTS),
    ("jobs --state dead --limit 0", JOBS),
    ("jobs --state pending --limit 0 --json", LISTS),
    (f"jobs --search {NO_MATCH}", LISTS),
    ("job 1", JOBS),
    ("output 1", JOBS),
    ("history", SNAPSHOTS),
    ("history --since 30d --json", SNAPSHOTS),
    ("jobs --search 'since:1h worker:none'", LISTS),
    ("failures", LISTS),
    ("tasks", SNAPSHOTS),
    ("watch --once", SNAPSHOTS),
    ("ack dead_jobs", SNAPSHOTS),
    ("help", JOBS),
    ("config show", JOBS),
    ("completion bash", JOBS),
    ("backup --force copy.db", JOBS),
    ("queue 'sleep 0'", SNAPSHOTS),
    ("schedule 600 'sleep 0'", JOBS),
    ("pause default --yes", JOBS),
    ("resume default", JOBS),
    ("start-worker --dry-run", JOBS),
    (f"unregister {seeding.worker_id(0)} --yes", WORKERS),
    ("retry --state dead --search user --dry-run", JOBS),
    ("retry --state dead --yes", LISTS),
    ("unqueue RETRIED", JOBS),
    ("unschedule SCHEDULED", JOBS),
    ("run-now --state scheduled --dry-run", JOBS),
    ("cancel --state scheduled --yes", JOBS),
    ("discard --state processed --yes", JOBS),
    ("log", JOBS),
)
_NAGIOS_VERDICTS = (0, 1, 2)


def commands(sandbox, kind, n):
    sandbox.configure(notify={"nobody": {"command": [program("true")]}})
    ids = {"RETRIED": n + 1, "SCHEDULED": 3 * n + 1}
    for shape, target, lines in cases_by_shape(sandbox, kind, n, _CASES):
        for line in lines:
            if line.startswith("backup") and kind != "sqlite":
                continue
            words = [ids.get(word, word) for word in shlex.split(line)]
            statuses = _NAGIOS_VERDICTS if line in ("check", "watch --once") else (0,)
            cost = sandbox.meter(QTOP, *words, env={"QTOP_TARGET": target}, statuses=statuses)
            yield f"`{f'qtop {line}'.strip()}`; {shape}", cost

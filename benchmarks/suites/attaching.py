"""What it costs to watch other systems: on a crowded Redis, on a large table, and under many events."""

import itertools
import subprocess
import time
from statistics import mean

import psutil

from benchmarks import seeding
from benchmarks.report import Row
from benchmarks.sandbox import kill, monitor_of
from benchmarks.suites.monitors import json_ms, monitors
from tests.support import QTOP, bullmq, celery_app
from tests.support.dramatiq import Dramatiq
from tests.support.postgres import Postgres
from tests.support.sidekiq import Sidekiq
from tests.support.sql_apps import App

_MILLION = 1_000_000
_POLLS = 10
_EVENTS_PER_S = 1000
_FILLED_AFTER_S, _HEARD_FOR_S = 40, 70  # By the first, qtop has forgotten its first tasks and failures.

_ON_REDIS = {
    "Celery": lambda server: celery_app.push_items(server.client, "mail", 10),
    "Sidekiq": lambda server: Sidekiq(server).ruby("10.times { |n| Note.perform_async(n) }"),
    "BullMQ": lambda server: bullmq.with_pending(server, 10),
    "Dramatiq": lambda server: Dramatiq(server).python("for n in range(10): note.send(n)"),
    "RQ": lambda server: seeding.add_rq_jobs(server, 10),
}
# Copies of a system's one job: 1% waiting, 1% dead, and the rest processed.
_STATE = "CASE n % 100 WHEN 0 THEN '{}' WHEN 1 THEN '{}' ELSE '{}' END"
_ENDED = "CASE WHEN n % 100 > 0 THEN now() - interval '1 hour' END"
_COPIES = {
    "pgboss": f"""INSERT INTO pgboss.job (name, data, state, started_on, completed_on)
        SELECT name, data, ({_STATE.format("created", "failed", "completed")})::pgboss.job_state,
            {_ENDED}, {_ENDED}
        FROM (SELECT * FROM pgboss.job WHERE name = 'mail') AS job""",
    "django": f"""INSERT INTO django_tasks_database_dbtaskresult (id, status, started_at, finished_at,
            enqueued_at, args_kwargs, priority, task_path, worker_ids, queue_name, backend_name, run_after,
            exception_class_path, traceback)
        SELECT gen_random_uuid(), {_STATE.format("READY", "FAILED", "SUCCESSFUL")}, {_ENDED}, {_ENDED},
            now() - interval '2 hours', args_kwargs, priority, task_path, worker_ids, queue_name,
            backend_name, run_after, '', ''
        FROM django_tasks_database_dbtaskresult""",
}


def attaching(sandbox, rounds):
    yield from _crowded_redis(sandbox, rounds)
    yield from _large_table(sandbox, "pgboss", "pg-boss", at_most_ms=50)
    yield from _large_table(sandbox, "django", "Django Tasks")  # It has no index of its running jobs.
    yield from monitors(sandbox, rounds)
    yield _many_events(sandbox)


def _crowded_redis(sandbox, rounds):
    slowest_ms = []
    for name, add_jobs in _ON_REDIS.items():
        server = sandbox.new_redis()
        add_jobs(server)
        for start in range(0, _MILLION, 100_000):
            fill = "for n = ARGV[1], ARGV[1] + 99999 do redis.call('SET', 'cache:user:' .. n, n) end"
            server.client.eval(fill, 0, start)
        server.client.config_set("slowlog-log-slower-than", 1000)
        server.client.config_set("slowlog-max-len", 100_000)
        server.client.slowlog_reset()
        times_ms = [json_ms(sandbox, server.url) for _ in range(rounds)]
        slowest_ms += [each["duration"] / 1000 for each in server.client.slowlog_get(-1)]
        server.client.flushall()
        yield Row(f"`qtop --json redis://`, among a million other keys: {name}", "ms", times_ms, at_most=1000)
    yield Row("… the slowest command of all", "ms", [max(slowest_ms, default=1)], at_most=10)


def _large_table(sandbox, kind, name, at_most_ms=None):
    url = sandbox.postgres.new_database()
    with App(kind, url, sandbox.new_folder()) as app:
        app.add({"to": "a@example.com"})
    Postgres.sql(url, f"{_COPIES[kind]}, generate_series(1, {_MILLION}) AS n")
    Postgres.sql(url, "VACUUM ANALYZE")
    times_ms = []
    with monitor_of(url) as monitor:
        for _ in range(_POLLS + 1):
            began = time.perf_counter()
            snapshot = monitor.poll()
            times_ms.append((time.perf_counter() - began) * 1000)
            time.sleep(monitor.interval_ms() / 1000)
    assert snapshot.queues[0].dead == _MILLION // 100
    yield Row(
        f"{name}, 1,000,000 jobs: a steady poll, on average", "ms", [mean(times_ms[1:])], at_most=at_most_ms
    )
    yield Row("… the first poll", "ms", times_ms[:1])


def _many_events(sandbox):
    server, numbers = sandbox.new_redis(), itertools.count()
    celery_app.bind(server.client, "mail")
    watching = sandbox.start(QTOP, "--json", "--watch", server.url, stdout=subprocess.DEVNULL)
    memory_mb, began = [], time.monotonic()
    for second in range(_HEARD_FOR_S):
        for number in itertools.islice(numbers, _EVENTS_PER_S // 3):
            task = {"hostname": "w", "uuid": str(number), "name": "shop.charge", "exception": "OSError()"}
            for kind in ("received", "started", "failed" if number % 2 else "succeeded"):
                event = celery_app.envelope(task | {"type": f"task-{kind}"})
                server.client.publish(f"/0.celeryev/task.{kind}", event)
        time.sleep(max(0, began + second + 1 - time.monotonic()))
        memory_mb.append(psutil.Process(watching.pid).memory_info().rss / 1e6)
    assert watching.poll() is None
    kill(watching)
    earlier = {f"after {_FILLED_AFTER_S} s": [memory_mb[_FILLED_AFTER_S]]}
    work = f"Celery at 1,000 events a second: memory after {_HEARD_FOR_S} s"
    return Row(work, "MB", memory_mb[-1:], earlier, times_worse=1.05)

"""Ways to open a source, and to write what cPanel and Spirion would."""

import json
import time
from datetime import UTC, datetime, timedelta

import psycopg

from qtop.config import Settings
from qtop.monitor import Monitor
from qtop.targets import resolve_target
from tests.support import eventually


def monitor_of(target, **options):
    return Monitor(resolve_target(str(target), Settings(), **options), Settings())


def named(snapshot):
    return {queue.name: queue for queue in snapshot.queues}


def fields(struct, *names):
    return tuple(getattr(struct, name) for name in names)


def rules(snapshot):
    return [alert.rule for alert in snapshot.alerts]


def ago(seconds):
    """As RQ spells a time."""
    return f"{datetime.now(UTC) - timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%S.%fZ}"


def cpanel_task(number, age_s=0, **overrides):
    queued = int(time.time() - age_s)
    task = {"_uuid": f"TQ:TaskQueue:{number}", "_command": "restartsrv", "_args": [f"service{number}"]}
    return task | {"_timestamp": queued, "_started": None, "_pid": None, "_child_timeout": 3600} | overrides


def write_cpanel(folder, scheduled=(), **queue):
    lists = {"waiting_queue": [], "processing_queue": [], "deferral_queue": []}
    contents = lists | {"paused": 0, "max_running": 2} | queue
    (folder / "servers_queue.json").write_text(json.dumps(["TaskQueue", 3, contents]))
    schedule = [{"time": int(time.time() + due_in_s), "task": task} for due_in_s, task in scheduled]
    (folder / "servers_sched.json").write_text(json.dumps(["TaskScheduler", 2, {"waiting_queue": schedule}]))
    return f"cpanel:{folder}"


class Spirion:
    def __init__(self, postgres):
        self.url = postgres.new_database()
        self.target = self.url.replace("postgresql:", "spirion:")

    def sql(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(statement)

    def add(self, scan, counts):
        """Rows for a scan, by status code. Its table is created if need be."""
        table = psycopg.sql.Identifier(f"search_queue_{scan}").as_string()
        self.sql(f"CREATE UNLOGGED TABLE IF NOT EXISTS {table} (id serial, status smallint)")
        for status, count in counts.items():
            self.sql(f"INSERT INTO {table} (status) SELECT {status} FROM generate_series(1, {count})")


def act(monitor, action, subjects):
    return monitor.perform(monitor.plan(action, subjects)).done


def polled_until(monitor, check):
    """The first snapshot that passes."""
    return eventually(lambda: check(snapshot := monitor.poll()) and snapshot, 60)


def age_polls(monitor, seconds):
    """As if its polls so far had been made that much earlier."""
    polls = monitor.recent_polls
    polls.held_since = {job: at - seconds for job, at in polls.held_since.items()}
    for queue in polls.queues.values():
        for sample in queue.samples:
            sample.at -= seconds

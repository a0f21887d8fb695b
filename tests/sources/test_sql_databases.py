"""Finding a SQL queue in a database, and what happens when that database is wrong, slow or restarted."""

import os
import re
import sqlite3
import time
from contextlib import closing

import httpx
import pytest

from qtop.config import Settings
from qtop.errors import BadInput, NotFound, Refused, Unavailable
from qtop.model import JobFilter, JobRequest
from qtop.sources.systems.sql import cache
from qtop.sources.systems.sql.database import QueryTimedOut
from qtop.sources.systems.sql.postgres import Postgres as Reader
from qtop.stores import open_store
from qtop.targets import resolve_target
from tests.sources.systems import named, rules
from tests.support.postgres import Postgres
from tests.support.server import ServerProcess
from tests.support.sql_queues import Schema, ago, reader_of, schema_of

# Just what qtop reads, so that these tests need no sample data.
_OBAN = """
    CREATE TYPE state AS ENUM
        ('available', 'scheduled', 'retryable', 'executing', 'completed', 'discarded', 'cancelled');
    CREATE TABLE oban_jobs (
        id serial, state state, queue text, worker text, args jsonb, errors jsonb[], attempted_by text[],
        attempt int, max_attempts int, priority int, inserted_at timestamp, scheduled_at timestamp,
        attempted_at timestamp, completed_at timestamp, discarded_at timestamp, cancelled_at timestamp)
"""


@pytest.fixture
def oban(postgres):
    tables = Schema("oban", postgres.new_database(), _OBAN)
    tables.add("pending")
    return tables


def has_store(url):
    return bool(Postgres.sql(url, "SELECT 1 FROM pg_namespace WHERE nspname = 'qtop'"))


def test_a_system_is_found_in_any_schema_and_under_any_prefix(postgres, watch):
    url = postgres.new_database()
    monitor = watch(url)
    with pytest.raises(NotFound, match=r"`qtop work` creates one.* pg-boss, .* or GoodJob"):
        monitor.poll()
    prefixed = schema_of("solidqueue").replace("solid_queue_", "shop_solid_queue_")
    Postgres.sql(url, f'CREATE SCHEMA "Back office"; SET search_path = "Back office"; {prefixed}')
    assert monitor.poll().kind == watch(f"{url}?schema=public").poll().kind == "solidqueue"
    with pytest.raises(NotFound, match=r"schema 'typo'.* It is at solidqueue.*Back%20office"):
        watch(f"{url}?schema=typo").poll()

    Schema("solidqueue", url).add("pending")
    Schema("river", url)
    with pytest.raises(BadInput, match="several") as raised:
        watch(url).poll()
    offered = re.findall(r"\w+\+postgresql:[^,]+", str(raised.value))
    snapshots = [watch(target).poll() for target in offered]
    assert [(each.kind, len(each.queues)) for each in snapshots] == [
        ("river", 0),
        ("solidqueue", 0),
        ("solidqueue", 1),
    ]
    assert watch(f"{url}?prefix=shop_").poll().queues == []
    with pytest.raises(BadInput, match="several"):
        watch(f"solidqueue+{url}").poll()


def test_a_store_comes_first_and_enqueueing_makes_one(oban, watch):
    assert watch(oban.place).poll().kind == "oban"
    watch(oban.place).enqueue([JobRequest("sleep", [0])])
    assert (watch(oban.place).poll().kind, watch(oban.target).poll().kind) == ("postgres", "oban")


def test_serve_makes_no_store_beside_another_system(oban, tmp_path):
    token = "ours" * 8
    with ServerProcess(tmp_path, "--target", oban.place, env={"QTOP_TOKEN": token}) as server:
        reply = httpx.get(
            f"{server.url}/metrics", headers={"Authorization": f"Bearer {token}"}, trust_env=False
        )
    assert 'qtop_jobs{queue="mail",state="pending"} 1.0' in reply.text
    assert not has_store(oban.place)


def test_a_sqlite_file_is_recognised_and_left_as_it_was(tmp_path, watch):
    path = tmp_path / "queue.sqlite3"
    Schema("solidqueue", path).add("pending")
    before = path.read_bytes()
    assert named(watch(path).poll())["mail"].pending == 1
    assert (path.read_bytes(), list(tmp_path.glob("queue.sqlite3-*"))) == (before, [])
    with pytest.raises(BadInput, match="another program's"):
        open_store(resolve_target(str(path), Settings()), Settings().engine, create=True)


@pytest.fixture
def host_zone():
    with pytest.MonkeyPatch.context() as patch:
        yield lambda zone: (patch.setenv("TZ", zone), time.tzset())
    time.tzset()


@pytest.mark.parametrize(
    ("host", "hours", "waited_s", "written_s", "alerts"),
    [
        ("UTC0", -5, 0, 0, []),
        ("UTC0", 2, 3600, 3600, ["wait"]),
        ("UTC0", 5.75, 600, 600, ["wait"]),
        ("EET-2", 2, 3600, 0, ["wait"]),  # Another table has been written since.
        ("EET-2", 0, 1800, 0, ["wait"]),
        ("EST5", 0, 0, 0, []),
        ("UTC0", 2, 1000, 0, ["store"]),
    ],
)
def test_the_zone_of_djangos_times_in_sqlite_is_worked_out(
    tmp_path, watch, host_zone, host, hours, waited_s, written_s, alerts
):
    host_zone(host)
    table, path = "django_tasks_database_dbtaskresult", tmp_path / "db.sqlite3"
    columns = "id, status, queue_name, task_path, args_kwargs, traceback, return_value, priority, run_after"
    tables = Schema("django", path, f"CREATE TABLE {table} ({columns}, enqueued_at, started_at, finished_at)")
    row = {"id": "1" * 32, "status": "READY", "queue_name": "mail", "run_after": "9999-01-01"}
    written_at = time.time() - written_s
    tables.insert(table, **row, enqueued_at=ago(waited_s - hours * 3600))
    os.utime(path, (written_at, written_at))
    monitor = watch(path)
    snapshot = monitor.poll()
    assert rules(snapshot) == alerts
    if alerts != ["store"]:
        [job] = watch(path).jobs(JobFilter()).jobs
        assert (named(snapshot)["mail"].oldest_wait_s, job.age_s) == pytest.approx((waited_s,) * 2, abs=60)
    tables.insert(table, **row | {"id": "2" * 32}, enqueued_at=ago(-hours * 3600))
    assert named(monitor.poll())["mail"].oldest_wait_s == pytest.approx(waited_s, abs=60)


def test_a_wrong_sqlite_file_names_the_cause(tmp_path, watch):
    with closing(sqlite3.connect(tmp_path / "app.db")) as connection:
        connection.execute("CREATE TABLE users (name)")
    (tmp_path / "notes.txt").write_text("Not a database. " * 100)
    for target, cause in {
        "{}/app.db": "not a qtop store.* Django Tasks or Solid Queue",
        "django+sqlite:{}/app.db": "Found no Django Tasks .* django_tasks_database_dbtaskresult",
        "django+sqlite:{}/typo.db": "no SQLite file at .*typo.db",
        "django+sqlite:{}/notes.txt": "not a SQLite file",
        "django+sqlite://{}/app.db": "straight after the colon",
    }.items():
        with pytest.raises((BadInput, NotFound), match=cause):
            watch(target.format(tmp_path)).poll()
    assert not (tmp_path / "typo.db").exists()


def test_a_wrong_database_schema_or_permission_names_the_cause(oban, watch):
    reader = reader_of(oban.place)
    with pytest.raises(Unavailable, match='_typo" does not exist'):
        watch(f"{oban.target}_typo").poll()
    with pytest.raises(NotFound, match=r"Found no River .* river_job.* It found oban\+"):
        watch(f"river+{oban.place}").poll()
    with pytest.raises(
        NotFound, match=r"schema 'jobs'.* It is at oban\+postgresql:.*schema=public"
    ) as raised:
        watch(f"oban+{reader}?schema=jobs").poll()
    assert "only-reads" not in str(raised.value)
    oban.sql("ALTER TABLE oban_jobs ENABLE ROW LEVEL SECURITY")
    with pytest.raises(Refused, match=r"row-level security(?!.*GRANT)"):
        watch(reader).poll()
    oban.sql("ALTER TABLE oban_jobs DISABLE ROW LEVEL SECURITY; REVOKE ALL ON oban_jobs FROM sql_reader")
    with pytest.raises(Refused, match="permission denied for table oban_jobs") as raised:
        watch(reader).poll()
    oban.sql(str(raised.value).partition("To watch Oban: ")[2])
    assert named(watch(reader).poll())["mail"].pending == 1


def test_queries_are_read_only_and_limited_and_outlive_their_connection(oban):
    with closing(Reader(resolve_target(oban.target, Settings()), oban.place)) as database:
        with pytest.raises(Refused, match="read-only"):
            database.select("DELETE FROM oban_jobs RETURNING id")
        with pytest.raises(QueryTimedOut):
            database.select("SELECT pg_sleep(60)", 0.05)
        [(pid,)] = database.select("SELECT pg_backend_pid()")
        assert oban.sql(f"SELECT state FROM pg_stat_activity WHERE pid = {pid}") == [("idle",)]
        oban.sql(f"SELECT pg_terminate_backend({pid}, 60000)")
        assert database.select("SELECT count(*) AS jobs FROM oban_jobs")[0].jobs == 1


def test_choosing_ids_and_grouping_hold_little_of_large_payloads(oban, watch, monkeypatch):
    monkeypatch.setattr("qtop.sources.systems.sql.failures._KEPT_EXAMPLE_CHARACTERS", 10**5)
    monkeypatch.setattr("qtop.sources.systems.sql.failures._EXAMPLES_AT_ONCE", 5)
    oban.sql(
        """INSERT INTO oban_jobs (state, queue, worker, args)
        SELECT 'discarded', 'mail', 'Send' || n, to_jsonb(repeat('x ', 50000))
        FROM generate_series(1, 100) n"""
    )
    select, characters = Reader.select, []

    def measured(*arguments):
        characters.append(len(repr(rows := select(*arguments))))
        return rows

    monkeypatch.setattr(Reader, "select", measured)
    monitor = watch(oban.target)
    assert len(monitor.job_ids(JobFilter(("dead",)))) == len(monitor.failures()) == 100
    assert max(characters) < 10**6


def test_only_a_large_table_has_its_costly_counts_kept(oban, watch, monkeypatch):
    monkeypatch.setattr(cache, "_COSTLY_S", 0)
    monkeypatch.setattr("qtop.sources.systems.sql.counts.SELDOM", 10**6)
    monitor, seen = watch(oban.target), []
    for many_jobs in (100, 100, 1):
        monkeypatch.setattr(cache, "_MANY_JOBS", many_jobs)
        oban.add("processed")
        seen.append(named(monitor.poll())["mail"].processed)
    assert seen == [1, 2, 2]


def test_a_count_that_takes_too_long_is_unknown_and_said_to_be(oban, watch, monkeypatch):
    select = Reader.select

    def slow_for_dead_jobs(database, query, limit_s=15):
        return select(
            database, *(("SELECT pg_sleep(60)", 0.01) if "'discarded'" in query else (query, limit_s))
        )

    monkeypatch.setattr(Reader, "select", slow_for_dead_jobs)
    snapshot = watch(oban.target).poll()
    assert (named(snapshot)["mail"].pending, named(snapshot)["mail"].dead, rules(snapshot)) == (
        1,
        None,
        ["store"],
    )

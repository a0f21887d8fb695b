"""Other programs and people touch the store, and no acknowledged job is lost or miscounted."""

import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import pytest

from qtop import Engine, QtopError
from tests.support import QTOP, eventually
from tests.support.driver import Driver
from tests.support.fleet import Fleet, shell
from tests.support.postgres import Postgres

READS_WITH_SQLITE3 = """
import fcntl, sqlite3, subprocess, sys
from qtop import Engine, QtopError
if sys.argv[2] == "no":
    del fcntl.F_OFD_SETLKW
engine = Engine(sys.argv[1])

def enqueue():
    try:
        print(engine.enqueue("sleep", 0), flush=True)
    except QtopError as error:
        print(error, file=sys.stderr)

for _ in range(3):
    enqueue()
    connection = sqlite3.connect(sys.argv[1])
    connection.execute("SELECT count(*) FROM jobs").fetchall()
    connection.close()
    enqueue()
    subprocess.run([sys.argv[3], "queue", "sleep 0", "--target", sys.argv[1]], stderr=subprocess.DEVNULL)
    enqueue()
"""


def sql(fleet, statement):
    if "://" in fleet.target:
        return Postgres.sql(fleet.target, f"SET search_path = qtop; {statement}")
    shell_of_sqlite = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])"
    return subprocess.run([sys.executable, "-c", shell_of_sqlite, fleet.target, statement], check=True)


@pytest.mark.parametrize("has_description_locks", ["yes", "no"])
def test_a_producer_may_also_read_the_store_with_sqlite3(tmp_path, has_description_locks):
    store = tmp_path / "jobs.db"
    command = [sys.executable, "-c", READS_WITH_SQLITE3, store, has_description_locks, QTOP]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    acknowledged = [int(line.rpartition(":")[2]) for line in result.stdout.splitlines()]
    with closing(sqlite3.connect(store)) as connection:
        stored = {job for (job,) in connection.execute("SELECT id FROM jobs")}
    assert len(set(acknowledged)) == len(acknowledged) and set(acknowledged) <= stored
    assert (
        len(acknowledged) == 12 if has_description_locks == "yes" else "deleted or replaced" in result.stderr
    )


@pytest.mark.parametrize("removed", ["jobs.db", "jobs.db*", "jobs.db-wal", "jobs.db-shm"])
@pytest.mark.parametrize("way", ["one", "many"])
def test_no_id_is_given_for_a_deleted_store(local, qtop, removed, way):
    def enqueue():
        return local.tasks.noop.enqueue() if way == "one" else local.tasks.noop.enqueue_many([()])[0]

    local.tasks.mail.enqueue("other-lane"), enqueue()
    for file in local.folder.glob(removed):
        file.unlink()
    with pytest.raises(QtopError, match="deleted or replaced while in use"):
        enqueue()
    jobs = [enqueue() for _ in range(3)]
    assert qtop("run").returncode == 0
    assert [(local.job(job).task, local.job(job).state) for job in jobs] == [("noop", "processed")] * 3
    assert ("other-lane" in dict(local.journal("start"))) == (removed[-1] in "lm")


def test_no_id_is_given_for_a_store_whose_folder_was_moved(tmp_path):
    folder = tmp_path / "data"
    folder.mkdir()
    with Engine(folder / "jobs.db") as engine:
        task = engine.task(name="job")(print)
        task.enqueue()
        os.utime(folder, (1, 1))
        task.enqueue()
        folder.rename(tmp_path / "old")
        folder.mkdir()
        with pytest.raises(QtopError, match="deleted or replaced"):
            task.enqueue()


def test_ids_are_not_reused_after_jobs_are_deleted_by_hand(fleet):
    last = max(fleet.tasks.noop.enqueue() for _ in range(5))
    sql(fleet, "DELETE FROM jobs")
    assert fleet.tasks.noop.enqueue() > last


def test_arguments_that_were_spoilt_by_hand_fail_their_job_alone(fleet, qtop):
    jobs = fleet.tasks.once.enqueue_many([("a",), ("b",)])
    sql(fleet, f"UPDATE jobs SET payload = '[oops' WHERE id = {jobs[0]}")
    qtop("run")
    assert [fleet.job(job).state for job in jobs] == ["dead", "processed"]
    assert [qtop(command).returncode for command in ("queues", "jobs", "failures", "check")] == [0, 0, 0, 2]


def test_a_new_connection_to_a_store_that_was_in_use_says_that_it_was_deleted(local):
    local.tasks.noop.enqueue()
    store = local.engine.store
    store.snapshots.paused_queues()
    store.database.disconnect()
    (local.folder / "jobs.db").unlink()
    with pytest.raises(QtopError, match="deleted or replaced"):
        store.snapshots.paused_queues()


def test_a_supervisor_moves_on_to_the_store_that_replaces_a_deleted_one(local):
    local.work()
    local.until(local.tasks.noop.enqueue(), "processed")
    (local.folder / "jobs.db").unlink()
    with pytest.raises(QtopError, match="deleted or replaced"):
        local.tasks.noop.enqueue()
    local.until(local.tasks.job.enqueue("after"), "processed")
    assert "deleted or replaced" in local.log() and "disk is full" not in local.log()


@pytest.mark.parametrize(
    ("statement", "left"),
    [
        ("DELETE FROM jobs", {}),
        ("DELETE FROM jobs WHERE id IN (1, 4)", {"dead": 1, "pending": 1, "scheduled": 1}),
        ("UPDATE jobs SET state = 9 WHERE state IN (0, 2)", {"dead": 2, "cancelled": 3}),
    ],
)
def test_jobs_changed_by_hand_break_no_view_and_the_counts_are_corrected(fleet, qtop, statement, left):
    fleet.tasks.once.enqueue_many([("a", "raise", "no")] * 2)
    qtop("run")
    fleet.tasks.mail.enqueue_many([("b",), ("c",)]), fleet.tasks.mail.schedule("1h", "d")
    sql(fleet, statement)
    for command in ("queues", "failures", "jobs", "status"):
        assert qtop(command).returncode == 0
    for name in ("one", "two"):
        fleet.work("--queues", "default", name=name, wait=False)
    eventually(lambda: len(fleet.workers()) == 2 and fleet.counts() == left)
    assert sum(group.count for group in fleet.monitor.failures()) == left.get("dead", 0)
    assert [event.action for event in fleet.monitor.past.events()].count("recount") == 1


def test_a_writer_notices_a_newer_version(fleet):
    fleet.tasks.noop.enqueue()
    sql(
        fleet,
        "UPDATE meta SET version = 99" + ("" if "://" in fleet.target else "; PRAGMA user_version = 99"),
    )
    for attempt in (fleet.tasks.noop.enqueue, lambda: fleet.tasks.noop.enqueue_many([()]), fleet.poll):
        with pytest.raises(QtopError, match=r"version 99.*Upgrade qtop"):
            attempt()


class TestPostgres:
    @pytest.mark.parametrize(
        ("scope", "is_fault"), [("DATABASE", True), ("ROLE postgres IN DATABASE", False)]
    )
    def test_a_database_that_is_set_read_only_is_a_fault(self, postgres, qtop, scope, is_fault):
        url = postgres.new_database()
        Driver(url).close()
        postgres.sql(url, f"ALTER {scope} {url.rpartition('/')[2]} SET default_transaction_read_only = on")
        assert ("CRITICAL - the store is unwritable" in qtop("check", "--target", url).stdout) == is_fault

    def test_promotion_waits_for_a_due_row_that_is_locked(self, postgres):
        with closing(Driver(postgres.new_database())) as driver, psycopg.connect(driver.target) as other:
            driver.add(delay_s=0)
            other.execute("SELECT FROM qtop.jobs FOR UPDATE")
            assert driver.store.dispatch.promote_due() > 0

    def test_a_store_that_is_made_anew_gives_no_job_another_task(self, postgres, tmp_path, monkeypatch):
        with closing(Fleet(postgres.new_database(), tmp_path, monkeypatch)) as fleet:
            fleet.tasks.noop.enqueue()
            sql(fleet, "DROP SCHEMA qtop CASCADE")
            with Engine() as other:
                other.enqueue("sleep", 1)
            assert fleet.job(fleet.tasks.noop.enqueue()).task == "noop"

    def test_a_latin1_database_takes_any_result(self, postgres, tmp_path, monkeypatch):
        url = postgres.new_database("ENCODING 'LATIN1' TEMPLATE template0")
        with closing(Fleet(url, tmp_path, monkeypatch)) as fleet:
            fleet.configure({"tick": shell(r"printf '\342\234\223\n'; exit 1", retries=0)})
            fleet.work()
            assert fleet.until(fleet.engine.enqueue("tick"), "dead").output == "\\u2713\n"
            with pytest.raises(QtopError, match="Use a UTF8 database"):
                fleet.tasks.job.enqueue("✓")
            fleet.until(fleet.tasks.job.enqueue("é"), "processed")

    def test_producers_race_on_a_database_that_defaults_to_serializable(self, postgres):
        url = postgres.new_database()
        postgres.sql(
            url, f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_isolation = serializable"
        )

        def produce(_):
            with Engine(url) as engine:
                task = engine.task(name="job")(print)
                return [task.enqueue() for _ in range(30)]

        with ThreadPoolExecutor(4) as producers:
            assert len({job for jobs in producers.map(produce, range(4)) for job in jobs}) == 120

    def test_writers_find_the_primary_again(self, tmp_path, monkeypatch):
        with ExitStack() as stack:
            primary = Postgres()
            stack.callback(primary.destroy)
            standby = Postgres(standby_of=primary)
            stack.callback(standby.destroy)
            url = f"postgresql://postgres@127.0.0.1:{primary.port},127.0.0.1:{standby.port}/postgres"
            fleet = stack.enter_context(closing(Fleet(url, tmp_path, monkeypatch)))
            fleet.work()
            primary.stop("fast")
            eventually(lambda: "keeps trying" in fleet.log())
            with pytest.raises(QtopError):
                fleet.poll()
            primary.start()
            fleet.until(fleet.tasks.noop.enqueue(), "processed")

    @pytest.mark.parametrize("sync", ["full", "normal"])
    def test_a_crash_of_the_server_never_starts_a_locked_job_twice(self, tmp_path, monkeypatch, sync):
        with ExitStack() as stack:
            server = Postgres("wal_writer_delay=10s")
            stack.callback(server.destroy)
            fleet = stack.enter_context(closing(Fleet(server.url(), tmp_path, monkeypatch)))
            fleet.configure(sync=sync, stale_after=30, orphan_after=60)
            fleet.work("--workers", 3)
            jobs = [
                fleet.tasks.locked.enqueue("locked", "wait", "go"),
                fleet.tasks.coalescing.enqueue("equal", "wait", "go"),
            ]
            fleet.started("locked"), fleet.started("equal")
            server.stop("immediate")
            server.start()
            fleet.until(fleet.tasks.noop.enqueue(), "processed")
            fleet.open("go")
            assert [fleet.until(job, "processed").attempts for job in jobs] == [1, 1]
            assert len(fleet.journal("start")) == 2


@pytest.mark.parametrize("program", ["cp", "mv"])
def test_a_backup_put_over_a_store_in_use_is_not_mixed_with_its_log(local, qtop, program):
    first = local.tasks.noop.enqueue()
    qtop("backup", str(local.folder / "backup.db"))
    local.tasks.noop.enqueue()
    subprocess.run([program, local.folder / "backup.db", local.target], check=True)
    for _ in range(3):
        with pytest.raises(QtopError, match="replaced"):
            local.tasks.noop.enqueue()
    check = qtop("check")
    assert check.returncode > 1 and "jobs.db-wal" in check.stdout
    for side_file in ("jobs.db-wal", "jobs.db-shm"):
        (local.folder / side_file).unlink()
    jobs = [first, local.tasks.noop.enqueue()]
    qtop("run")
    assert sorted(int(job.id) for job in local.jobs("processed")) == jobs

"""Stores of earlier schema versions, and the earlier qtop that may still be using them."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import apsw
import psutil
import pytest

import qtop.stores
from qtop import Engine
from qtop.config import EngineSettings
from qtop.engine.tasks import options_for
from qtop.stores.read.tasks import task_info
from qtop.stores.versions import SCHEMA_VERSION, migration_script
from tests.stores.released.sample import FOLDER, contents
from tests.support import QTOP, ROOT, eventually
from tests.support.driver import Driver, ids, opened
from tests.support.installing import installed
from tests.support.postgres import Postgres

RELEASED_VERSIONS = sorted(int(path.name[1:].partition("-")[0]) for path in FOLDER.glob("v*-sqlite.db"))
COMMIT_OF_0_1 = "5f80c1f"
POSTGRES_SHAPE = """SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default,
        collation_name, is_identity) FROM information_schema.columns WHERE table_schema = 'qtop'
    UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'qtop'
    UNION ALL SELECT concat_ws(' ', relname, relkind, reloptions) FROM pg_class
        WHERE relnamespace = 'qtop'::regnamespace ORDER BY 1"""
SHOP = """
import sys
from qtop import Engine, QtopError
engine = Engine()

@engine.task(retries=1, retry_delay=0)
def refund(order_id, cents):
    if order_id == "hang":
        import os, time
        while not os.path.exists("go"): time.sleep(0.02)
    print("refunded", order_id, cents)

if __name__ == "__main__":
    for line in sys.stdin:
        try:
            print(eval(line), flush=True)
        except QtopError as error:
            print("error", flush=True)
"""


def is_sqlite(target):
    return "://" not in target


def sql(target, statement):
    if not is_sqlite(target):
        return Postgres.sql(target, statement)
    with closing(apsw.Connection(target)) as connection:
        connection.set_busy_timeout(30_000)
        return connection.execute(statement.replace("qtop.", "")).fetchall()


def version_of(target):
    return sql(target, "PRAGMA user_version" if is_sqlite(target) else "SELECT version FROM qtop.meta")[0][0]


def load_sample(target, version=1):
    if is_sqlite(target):
        shutil.copy(FOLDER / f"v{version}-sqlite.db", target)
    else:
        sql(target, (FOLDER / f"v{version}-postgres.sql").read_text())


def includes(found, kept):
    """Later releases may show more, but nothing less and nothing different."""
    if isinstance(kept, dict):
        return isinstance(found, dict) and all(
            key in found and includes(found[key], kept[key]) for key in kept
        )
    if isinstance(kept, list):
        return len(found) == len(kept) and all(map(includes, found, kept))
    return found == kept


@pytest.fixture(scope="module")
def old_bin():
    """Release 0.1 itself, in an environment of its own."""
    script = f"""git -C "$0" archive --prefix=old/ {COMMIT_OF_0_1} | tar -x &&
        python3 -m venv env && env/bin/pip install './old[postgres]' """
    return installed("qtop-0.1", ["sh", "-c", script, str(ROOT)]) / "env/bin"


def test_replaying_the_migrations_gives_the_fresh_schema(store_target, request):
    folder = Path(qtop.stores.__file__).with_name("sqlite" if is_sqlite(store_target) else "postgres")
    assert [int(path.name[:4]) for path in sorted(folder.glob("migrations/*"))] == [
        *range(1, SCHEMA_VERSION + 1)
    ]
    replay = migration_script(folder / "migrations", 0)
    opened(store_target, create=True).close()
    if is_sqlite(store_target):
        shape = "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY name"
        found = [sql(store_target, shape), sql(":memory:", f"{replay} {shape}")]
        fresh, replayed = ([re.sub(r"--.*|\s", "", text) for (text,) in each] for each in found)
    else:
        other = request.getfixturevalue("postgres").new_database()
        sql(other, f"CREATE SCHEMA qtop; SET search_path = qtop; {replay}")
        fresh, replayed = sql(store_target, POSTGRES_SHAPE), sql(other, POSTGRES_SHAPE)
    assert replayed == fresh and len(fresh) > 10


@pytest.mark.parametrize("version", RELEASED_VERSIONS)
def test_a_released_store_opens_whole_and_its_work_goes_on(version, store_target):
    load_sample(store_target, version)
    kept = FOLDER / f"v{version}-{'sqlite' if is_sqlite(store_target) else 'postgres'}.json"
    with closing(opened(store_target, create=True)) as store:
        assert includes(contents(store), kept := json.loads(kept.read_text()))
        assert not store.recount.correct("test")
        store.tasks.add_facts([task := task_info(options_for("a", "python", EngineSettings(), {}), None)])
        assert task.last_failure_at
    with closing(Driver(store_target)) as driver:
        assert driver.add(7, coalesce=True, lock="x") == 9
        assert [ids(driver.claim()) for _ in range(2)] == [[9], []]
        assert driver.add() == 1 + max(job["id"] for job in kept["jobs"] + kept.get("later jobs", []) if job)
        driver.store.admin.retry([4], "ops")
        while claim := driver.claim():
            driver.end(claim)
        assert driver.job(4).state == "processed" and len(driver.store.jobs.failures()) == 1


def test_looking_changes_nothing_and_names_the_step(store_target, qtop):
    load_sample(store_target)
    for command in (["queues"], ["--json"], ["check"], ["jobs"], ["retry", "4"], ["migrate", "--read-only"]):
        result = qtop(*command, "--target", store_target)
        assert result.returncode and re.search("`qtop migrate`|read-only", result.stdout + result.stderr), (
            command
        )
    if is_sqlite(store_target):
        assert qtop("backup", "copy.db", "--target", store_target).returncode == 0
    assert version_of(store_target) == 1


@pytest.mark.parametrize(
    "command", [["migrate"], ["queue", "sleep 0"], ["work", "--temporary"], ["run"], None]
)
def test_these_migrate(store_target, qtop, command):
    load_sample(store_target)
    sql(store_target, "DELETE FROM qtop.workers; DELETE FROM qtop.jobs WHERE state IN (3, 4)")
    if command:
        assert "Traceback" not in qtop(*command, "--target", store_target).stderr
    else:
        with Engine(store_target) as engine:
            engine.enqueue("sleep", 0)
    assert "already" in qtop("migrate", "--target", store_target).stdout


def test_migrate_makes_no_store(store_target, qtop, tmp_path):
    assert "There is no" in qtop("migrate", "--target", store_target).stderr
    assert not list(tmp_path.glob("jobs.db*"))


def test_a_watching_role_keeps_its_grants(postgres, qtop):
    url = postgres.new_database()
    load_sample(url)
    sql(url, "CREATE ROLE old_watcher LOGIN PASSWORD 'sesame'; GRANT USAGE ON SCHEMA qtop TO old_watcher")
    sql(url, "GRANT SELECT ON ALL TABLES IN SCHEMA qtop TO old_watcher")
    watcher = url.replace("postgres@", "old_watcher:sesame@")
    assert "role that owns its tables" in qtop("migrate", "--target", watcher).stderr
    qtop("migrate", "--target", url)
    assert [
        qtop(command, "--target", watcher).returncode for command in ("queues", "jobs", "log", "tasks")
    ] == [0] * 4


def test_a_million_jobs_survive_kill_9_in_the_middle(store_target, qtop):
    load_sample(store_target)
    sql(
        store_target,
        """WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000000)
        INSERT INTO qtop.jobs (lane, state, at, created, payload) SELECT 1, 2, 1, 1, '[]' FROM n""",
    )
    (before,) = sql(store_target, "SELECT count(*), sum(id) FROM qtop.jobs")
    # The real migration, held just before its commit.
    held = """if True:
        import os, signal, sys
        import qtop.stores.postgres.session as postgres, qtop.stores.sqlite.opening as sqlite
        from qtop_tui.cli import main
        def stop(sql):
            if sql.strip() == "COMMIT":
                os.kill(os.getpid(), signal.SIGSTOP)
            return True
        connect, script = sqlite.connect, postgres.Session.script
        def traced(*args, **options):
            connection = connect(*args, **options)
            connection.exec_trace = lambda cursor, sql, bindings: stop(sql)
            return connection
        sqlite.connect = traced
        postgres.Session.script = lambda session, sql: stop(sql) and script(session, sql)
        main()"""
    with subprocess.Popen([sys.executable, "-c", held, "migrate", "--target", store_target]) as migration:
        eventually(lambda: psutil.Process(migration.pid).status() == psutil.STATUS_STOPPED, 60)
        migration.kill()
    assert version_of(store_target) == 1 and sql(store_target, "SELECT count(twin) FROM qtop.jobs")
    assert "from schema version 1 to" in qtop("migrate", "--target", store_target).stdout
    assert sql(store_target, "SELECT count(*), sum(id) FROM qtop.jobs") == [before]


def test_an_upgrade_under_a_real_0_1_producer_and_supervisor(
    store_target, old_bin, qtop, home, tmp_path, monkeypatch
):
    monkeypatch.setenv("QTOP_TARGET", store_target)
    (home / "config.toml").write_text(
        "[engine]\nworkers = 1\nheartbeat = 0.25\nstale_after = 2\norphan_after = 2"
    )
    (tmp_path / "shop.py").write_text(SHOP)
    with ExitStack() as stack:

        def start(*command, **options):
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, text=True, **options))
            stack.callback(process.kill)
            return process

        def ask(expression):
            print(expression, file=producer.stdin, flush=True)
            return producer.stdout.readline().strip()

        def states(command=QTOP):
            listed = subprocess.run([command, "jobs", "--json"], capture_output=True, check=True).stdout
            return [job["state"] for job in json.loads(listed)[::-1]]

        producer = start(old_bin / "python", "shop.py", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert [ask("refund.enqueue('hang', 1)"), ask("refund.enqueue(cents=5000, order_id=7)")] == ["1", "2"]
        supervisor = start(old_bin / "qtop", "work", "shop")
        eventually(lambda: states(old_bin / "qtop") == ["processing", "pending"])
        for command in (["migrate"], ["work", "shop"], ["queue", "sleep 0"]):
            assert "an older qtop is still running worker shop-1" in qtop(*command).stderr
        assert ask("refund.enqueue(8, 100)") == "3"
        os.kill(supervisor.pid, signal.SIGKILL)
        eventually(lambda: qtop("migrate").returncode == 0)
        for call in (
            "enqueue(9, 1)",
            "enqueue_many([(9, 1)])",
            "schedule(1, 9, 1)",
            "engine.enqueue('sleep', 0)",
        ):
            assert ask(f"refund.{call}") == "error"
        assert (
            "Upgrade qtop"
            in subprocess.run([old_bin / "qtop", "work"], capture_output=True, text=True).stderr
        )
        (tmp_path / "go").touch()
        start(QTOP, "work", "shop")
        eventually(lambda: states() == ["processed"] * 3)
    assert json.loads(qtop("job", 2, "--json").stdout)["output"] == "refunded 7 5000\n"

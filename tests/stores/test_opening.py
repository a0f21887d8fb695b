"""Creating, refusing, sharing and copying stores."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from qtop import Engine
from qtop.errors import NotFound, QtopError, Refused, Unsupported
from qtop.stores.sqlite.host import is_network_mount
from tests.support import QTOP, eventually
from tests.support.driver import Driver, opened


def test_several_processes_may_create_a_store_at_once(store_target):
    command = [QTOP, "queue", "sleep 0", "--target", store_target]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) for _ in range(6)]
    results = [racer.communicate() for racer in racers]
    assert len({output for output, _ in results if output}) == 6, results


def test_looking_creates_nothing(store_target, tmp_path):
    with closing(opened(store_target)) as store:
        for attempt in (
            store.snapshots.take,
            lambda: store.admin.pause(["a"], "ops"),
            store.snapshots.take,
        ):
            with pytest.raises(NotFound, match=r"There is no .*store"):
                attempt()
    assert not list(tmp_path.glob("jobs.db*"))


def test_a_newer_schema_is_refused(store_target):
    with closing(Driver(store_target)) as driver:
        is_file = store_target.endswith(".db")
        bump = "PRAGMA user_version = 99" if is_file else "UPDATE meta SET version = 99"
        driver.store.database.write(lambda tx: tx.run(bump), durable=False)
    for create in (False, True):
        with pytest.raises(Unsupported, match=r"version 99.*Upgrade qtop"):
            opened(store_target, create=create).snapshots.take()


def test_a_forked_child_can_enqueue(store_target):
    script = """if True:
        import multiprocessing, sys
        from qtop import Engine
        engine = Engine(sys.argv[1])
        def add(_): return engine.enqueue("sleep", 0)
        first = add(0)
        with multiprocessing.get_context("fork").Pool(3) as pool:
            print(len({first, *pool.map(add, range(60)), add(0)}))"""
    assert subprocess.check_output([sys.executable, "-c", script, store_target], text=True) == "62\n"


class TestSqlite:
    def test_the_store_and_its_side_files_are_private(self, local, tmp_path):
        local.work()
        paths = [*tmp_path.glob("jobs.db*"), *tmp_path.glob("jobs.db-run/*.fifo")]
        assert len(paths) == 5
        assert [path for path in paths if path.stat().st_mode & 0o077] == []

    def test_a_killed_supervisors_fifo_is_cleared_away(self, local, tmp_path):
        for name in ("one", "two", "three"):
            supervisor = local.work(name=name)
            local.until(local.tasks.noop.enqueue(), "processed")
            supervisor.kill()
            supervisor.wait()
        assert len(list(tmp_path.glob("jobs.db-run/*.fifo"))) == 1

    def test_the_default_store_is_empty_until_it_exists(self, qtop, home):
        assert "No workers." in qtop().stdout
        assert not (home / "data").exists()
        qtop("queue", "sleep 0")
        assert "1 pending" in qtop().stdout

    @pytest.mark.parametrize("kind", ["text", "foreign", "folder"])
    def test_another_file_is_refused_and_left_alone(self, tmp_path, kind):
        path = tmp_path / "other.db"
        if kind == "foreign":
            apsw.Connection(str(path)).execute("CREATE TABLE customers (name)")
        else:
            path.mkdir() if kind == "folder" else path.write_text("name,email\n" * 200)
        before = kind != "folder" and path.read_bytes()
        with pytest.raises(QtopError, match=r"not a qtop store|is a folder"):
            Engine(path).enqueue("sleep", 1)
        assert (kind != "folder" and path.read_bytes()) == before

    def test_network_file_systems_are_recognised(self):
        mounts = "/dev/a / ext4 rw 0 0\nnas:/x /mnt/my\\040nas nfs4 rw 0 0\n"
        mounts += "/dev/b /mnt/my\\040nas/local xfs rw 0 0"
        folders = ("/mnt/my nas/jobs", "/mnt/my nas/local", "/var")
        assert [is_network_mount(Path(folder), mounts) for folder in folders] == [True, False, False]

    def test_a_watcher_follows_a_replaced_store(self, tmp_path):
        path = str(tmp_path / "jobs.db")
        with closing(Driver(path)) as driver, closing(opened(path)) as watcher:
            driver.add(queue="old")
            watcher.snapshots.take()
            for file in tmp_path.glob("jobs.db*"):
                file.unlink()
            with closing(Driver(path)) as successor:
                successor.add(queue="new")
                assert {queue.name for queue in watcher.snapshots.take().queues if queue.pending} == {"new"}

    @pytest.mark.skipif(os.geteuid() != 0, reason="only root can switch user")
    def test_a_user_who_may_only_read_can_watch(self):
        script = """if True:
            import os, sys
            from qtop.errors import Refused
            from tests.support.driver import opened
            import qtop.stores.sqlite.database
            store = opened(sys.argv[1])
            snapshots, admin = store.snapshots, store.admin  # That user may be unable to import them.
            os.setuid(65534)
            print(snapshots.take().queues[0].pending, store.database.fault())
            try: admin.pause(["default"], "nobody")
            except Refused: print("refused")"""
        with tempfile.TemporaryDirectory() as folder:
            with closing(Driver(f"{folder}/jobs.db")) as driver:
                driver.add()
            for path in (Path(folder), *Path(folder).iterdir()):
                path.chmod(0o755)
            output = subprocess.check_output([sys.executable, "-c", script, f"{folder}/jobs.db"], text=True)
        assert output == "1 None\nrefused\n"

    def test_a_backup_taken_under_load_restores(self, local, qtop, tmp_path):
        local.tasks.noop.enqueue_many([(number,) for number in range(20_000)])
        local.work()
        assert qtop("backup", "copy.db").stdout == "Copied 20,000 jobs to copy.db, and verified the copy.\n"
        assert (tmp_path / "copy.db").stat().st_mode & 0o077 == 0
        assert "--force" in qtop("backup", "copy.db").stderr
        assert qtop("backup", "jobs.db", "--force").returncode == 1
        shutil.copy(tmp_path / "copy.db", tmp_path / "restored.db")
        local.work("--target", "restored.db", name="restored", wait=False)
        with closing(Driver(str(tmp_path / "restored.db"))) as restored:
            eventually(lambda: restored.counts() == {"processed": 20_000})


class TestPostgres:
    def test_a_role_with_only_select_can_watch(self, postgres):
        url = postgres.new_database()
        with closing(Driver(url)) as driver:
            driver.fail("no")
        grants = "GRANT USAGE ON SCHEMA qtop TO watcher; GRANT SELECT ON ALL TABLES IN SCHEMA qtop TO watcher"
        postgres.sql(url, f"CREATE ROLE watcher LOGIN PASSWORD 'sesame'; {grants}")
        with closing(opened(url.replace("postgres@", "watcher:sesame@"))) as store:
            assert store.snapshots.take().queues[0].dead == store.jobs.failures()[0].count == 1
            assert store.database.fault() is None
            with pytest.raises(Refused, match="permission denied"):
                store.admin.retry([1], "watcher")
        with pytest.raises(Refused, match="refused the login") as refusal:
            opened(url.replace("postgres@", "watcher:wrong-one@")).snapshots.take()
        assert "wrong-one" not in str(refusal.value)

    def test_it_keeps_to_its_own_schema(self, postgres):
        url = postgres.new_database()
        postgres.sql(url, "CREATE TABLE jobs (title text); CREATE SCHEMA qtop")
        with closing(Driver(url)) as driver:
            driver.add()
        assert postgres.sql(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("jobs",)]
        assert postgres.sql(url, "SELECT count(*) FROM public.jobs") == [(0,)]

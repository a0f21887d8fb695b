import json
import os
import signal
import time

import psycopg
import pytest

from qtop.errors import Refused, Unavailable
from qtop.sources.systems import spirion as source_module
from tests.sources.systems import fields, named, rules

SCAN = "3F2504E0-4f89-11D3-9A0C-0305E82C3301"
COUNTS = ("pending", "processing", "processed", "failed", "dead")


def test_each_scan_table_is_a_queue_and_nothing_else_is(spirion, watch):
    spirion.add(SCAN, {0: 5, 1: 4, 2: 3, 3: 2, 4: 1, 9: 6, "null": 7})
    spirion.add('odd"%s name', {})
    for table in ("search_queue", "searchXqueueXa", "search_queue_"):
        spirion.sql(f"CREATE TABLE {table} (status int)")
    spirion.sql("CREATE SCHEMA other; CREATE TABLE other.search_queue_a (status int)")
    monitor = watch(spirion.target)
    queues = named(monitor.poll())
    assert queues.keys() == {SCAN, 'odd"%s name'}
    assert fields(queues[SCAN], *COUNTS, "scheduled", "workers") == (5, 4, 3, 2, 1, None, None)
    assert queues[SCAN].other_states == {"status 9": 6, "status null": 7}
    assert monitor.interval_ms() == 60_000


def test_a_million_rows_are_counted(spirion, watch):
    spirion.add(SCAN, {0: 600_000, 2: 400_000})
    assert fields(watch(spirion.target).poll().queues[0], *COUNTS) == (600_000, 0, 400_000, 0, 0)


def test_tables_come_and_go_even_during_a_poll(spirion, watch, monkeypatch):
    monitor = watch(spirion.target)
    spirion.add("a", {0: 1})
    assert named(monitor.poll()).keys() == {"a"}
    spirion.add("b", {0: 1})
    count = source_module._count

    def drop_then_count(*arguments):
        spirion.sql("DROP TABLE IF EXISTS search_queue_a")
        return count(*arguments)

    monkeypatch.setattr(source_module, "_count", drop_then_count)
    snapshot = monitor.poll()
    assert (named(snapshot).keys(), snapshot.alerts) == ({"b"}, [])


def test_a_database_without_scans_does_not_look_healthy(spirion, watch):
    monitor = watch(spirion.target)
    assert "not Spirion's database" in monitor.poll().message
    spirion.sql("CREATE TABLE search_queue (status int)")
    assert monitor.poll().status == "ok"


def test_one_locked_table_is_unknown_while_the_rest_are_counted(spirion, watch):
    spirion.add("a", {0: 1})
    spirion.add("b", {0: 2})
    with psycopg.connect(spirion.url) as holder:
        holder.execute("LOCK search_queue_a")
        snapshot = watch(spirion.target).poll()
    assert {queue.name: queue.pending for queue in snapshot.queues} == {"a": None, "b": 2}
    assert (rules(snapshot), "locked" in snapshot.message) == (["store"], True)


def test_a_poll_gives_up_on_a_hung_server(spirion, watch, stack, monkeypatch):
    spirion.add("a", {0: 1})
    count = source_module._count

    def hang_then_count(reader, table):
        [backend] = reader.select("SELECT pg_backend_pid() AS pid")
        os.kill(backend.pid, signal.SIGSTOP)
        stack.callback(os.kill, backend.pid, signal.SIGCONT)
        reader._deadline = time.monotonic() + 0.9
        return count(reader, table)

    monkeypatch.setattr(source_module, "_count", hang_then_count)
    with pytest.raises(Unavailable, match="no reply in 2 s"):
        watch(spirion.target).poll()


def test_logins_and_grants_are_named_and_a_rotated_password_is_read_again(spirion, watch, tmp_path):
    spirion.add("a", {0: 3})
    spirion.sql("CREATE ROLE scan_watcher LOGIN PASSWORD 'new-secret'")
    token = tmp_path / "token"
    token.write_text("old-secret")
    monitor = watch(spirion.target.replace("postgres@", "scan_watcher@"), token_file=str(token))
    with pytest.raises(Refused, match="refused the login"):
        monitor.poll()
    token.write_text("new-secret")
    with pytest.raises(Refused, match="permission denied for table search_queue_a"):
        monitor.poll()
    spirion.sql("GRANT SELECT ON search_queue_a TO scan_watcher")
    assert monitor.poll().queues[0].pending == 3
    spirion.sql("ALTER TABLE search_queue_a ENABLE ROW LEVEL SECURITY")
    with pytest.raises(Refused, match="row-level security"):
        monitor.poll()


def test_a_wrong_database_is_named(spirion, watch):
    with pytest.raises(Unavailable, match="does not exist"):
        watch(spirion.target + "_typo").poll()


@pytest.mark.parametrize(
    ("rest", "port"),
    [("u@h/db", "5433"), ("u:12@h/db?sslmode=require", "5433"), ("u@h:6433/db", "6433"), ("h?port=1", "1")],
)
def test_the_default_port_is_spirions(rest, port):
    assert psycopg.conninfo.conninfo_to_dict(source_module._url(f"spirion://{rest}"))["port"] == port


def test_repeated_checks_raise_the_vendors_three_alerts(spirion, qtop, home):
    def check():
        result = qtop("check", "--target", spirion.target, "--json")
        return result.returncode, [alert["rule"] for alert in json.loads(result.stdout)["alerts"]]

    (home / "config.toml").write_text("[alerts]\nstuck = 0.01\n")
    spirion.add(SCAN, {0: 10, 1: 2, 2: 50, 3: 1})
    assert check() == (1, ["stuck"])  # It polls twice.
    spirion.sql(f'DELETE FROM "search_queue_{SCAN}" WHERE status = 2')  # A purge is not progress.
    assert check() == (1, ["stuck"])
    spirion.add(SCAN, {3: 20})
    assert check() == (1, ["failure_rate"])
    spirion.add(SCAN, {4: 1})
    assert check() == (2, ["dead_jobs", "failure_rate"])

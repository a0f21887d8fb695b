"""`qtop ack`, wherever the history is kept."""

import json

import pytest

from qtop.config import load_settings
from qtop.errors import Refused
from qtop.model import AckRequest
from qtop.monitor import Monitor
from qtop.targets import resolve_target
from tests.support import eventually
from tests.support.fleet import shell
from tests.support.redis_server import RedisServer
from tests.support.sidekiq import payload, push


def test_it_lasts_until_a_new_dead_job_or_the_alerts_end(fleet, qtop):
    fleet.configure(tasks={"bad": shell("exit 1", retries=0, coalesce=False)})
    fleet.work()
    fleet.until(fleet.engine.enqueue("bad"), "dead")
    assert "Firing: dead_jobs in default" in qtop("ack", "dead_jobs", "--queue", "mail").stderr
    assert qtop("ack", "dead_jobs", env={"SUDO_USER": "ana"}).stdout.startswith(
        "Acknowledged for 4h, or until another job dies: default"
    )
    checked = qtop("check")
    assert checked.returncode == 0 and "1 alert acknowledged |" in checked.stdout
    assert "acknowledged by ana@" in checked.stdout
    snapshot = json.loads(qtop("--json").stdout)
    [alert] = snapshot["alerts"]
    assert snapshot["status"] == "ok" and alert["acknowledged_until"] > snapshot["timestamp"]
    assert "dead_jobs in default, for 4h" in qtop("log").stdout

    fleet.until(fleet.engine.enqueue("bad"), "dead")
    assert fleet.poll().status == "critical"
    fleet.monitor.acknowledge(AckRequest("dead_jobs", for_s=0.5))
    eventually(lambda: fleet.poll().status == "critical")
    fleet.monitor.acknowledge(AckRequest("dead_jobs"))
    fleet.act("discard", 1, 2)
    eventually(lambda: not fleet.engine.store.acknowledgements.current())


def test_an_attached_system_keeps_it_in_the_history_file_until_the_alert_ends(qtop, tmp_path):
    with RedisServer(tmp_path) as server:

        def status(*arguments):
            return qtop(*arguments, "--target", f"sidekiq+{server.url}").returncode

        push(server.client, "mail", payload())
        assert status("check", "-t", "2") == 2
        assert [status("ack", "no_workers", "--read-only"), status("check")] == [0, 0]
        assert json.loads(qtop("--json", server.url).stdout)["status"] == "ok"
        server.client.delete("queue:mail")
        assert status("check") == 0
        push(server.client, "mail", payload())
        assert status("check", "-t", "2") == 2


def test_with_no_supervisor_it_ends_with_its_alert_and_a_warnings_covers_nothing_critical(qtop):
    qtop("schedule", "600", "sleep 0")
    assert [qtop("ack", "no_workers").returncode, qtop("check").returncode] == [0, 0]
    qtop("run-now", 1)
    assert qtop("check").returncode == 2
    assert [qtop("ack", "no_workers").returncode, qtop("check").returncode] == [0, 0]
    qtop("unqueue", 1)
    assert qtop("check").returncode == 0
    qtop("queue", "sleep 0")
    assert qtop("check").returncode == 2


def test_a_read_only_store_refuses_it(qtop):
    qtop("queue", "sleep 0")
    settings = load_settings()
    with Monitor(resolve_target(None, settings, read_only=True), settings) as monitor, pytest.raises(Refused):
        monitor.acknowledge(AckRequest("no_workers"))
    assert qtop("check").stdout.startswith("QTOP CRITICAL - default: no workers")


def test_a_warnings_does_not_come_back_once_it_has_been_critical(qtop):
    qtop("schedule", "600", "sleep 0")
    qtop("ack", "no_workers")
    qtop("queue", "sleep 0")
    assert qtop("check").returncode == 2
    qtop("unqueue", 2)
    assert qtop("check").returncode == 1


def test_while_a_supervisor_runs_no_watchers_thresholds_end_it(fleet):
    fleet.configure(tasks={"bad": shell("exit 1", retries=0)})
    fleet.work()
    fleet.until(fleet.engine.enqueue("bad"), "dead")
    [alert] = fleet.monitor.acknowledge(AckRequest("dead_jobs"))
    fleet.monitor.source.forget_acknowledgements([alert.key])
    assert fleet.poll().status == "ok"

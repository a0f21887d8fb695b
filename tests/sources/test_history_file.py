"""The history of an attached system, which whichever qtop polls it records."""

import json
import stat

from qtop import history_file
from qtop.config import AlertSettings, Settings
from qtop.monitor import Monitor
from qtop.targets import resolve_target


def test_checks_record_a_private_history_and_log_each_alert_once(qtop, home, redis_server, rq_queue):
    def run(*arguments):
        return qtop(*arguments, "--target", redis_server.target)

    for _ in range(3):
        rq_queue.enqueue(len, "x")
    assert [run("check").returncode for _ in range(2)] == [2, 2]
    assert json.loads(run("history", "--queue", "mail", "--json").stdout)[-1]["pending"] == 3
    assert json.loads(run("queues", "--json").stdout)[0]["unchanged_s"] > 0  # It compares with check's polls.
    rq_queue.empty()
    assert run("check").returncode == 0
    logged = json.loads(run("log", "--json").stdout)
    assert [(each["action"], each["message"].split()[0]) for each in logged] == [
        ("alert", "no_workers"),
        ("resolved", "no_workers"),
    ]
    [file] = (home / "state").glob("**/*.db")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert "Did you mean 'mail'" in run("history", "--queue", "mial").stderr
    assert "only a queue's" in run("history", "--task", "len").stderr


def test_a_history_file_that_is_damaged_costs_only_the_history(qtop, home, redis_server, rq_queue):
    rq_queue.enqueue(len, "x")
    rq_queue.empty()
    assert qtop("check", "--target", redis_server.target).returncode == 0
    [file] = (home / "state").glob("**/*.db")
    file.write_bytes(b"damaged" * 1000)
    assert qtop("check", "--target", redis_server.target).returncode == 0
    assert str(file) in qtop("log", "--target", redis_server.target).stderr


def test_two_recorders_that_disagree_do_not_end_and_begin_an_alert_in_turn(
    redis_server, rq_queue, monkeypatch
):
    monkeypatch.setattr(history_file, "_RECORD_EVERY_S", 0)
    rq_queue.enqueue(len, "x")
    target = resolve_target(redis_server.target, Settings())
    deaf = Settings(alerts=AlertSettings(ignore=["no_workers"]))
    with Monitor(target, Settings(), records=True) as one, Monitor(target, deaf, records=True) as other:
        for monitor in (one, one, other, one, other, one):
            monitor.poll()
        assert [each.action for each in one.past.events()] == ["alert"]

"""`qtop watch`, on real stores, with receivers on loopback."""

import json
import socket
import subprocess
from contextlib import ExitStack

import pytest
import tomli_w

from qtop import Engine
from tests.support import QTOP, celery_app, eventually, free_port
from tests.support.receivers import MailReceiver, WebReceiver
from tests.support.redis_server import RedisServer
from tests.support.sidekiq import payload, push


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


@pytest.fixture
def web(stack):
    return stack.enter_context(WebReceiver())


@pytest.fixture
def store(qtop, tmp_path):
    """It has a job and no workers."""
    qtop("queue", "sleep 0", "--target", tmp_path / "jobs.db")
    return str(tmp_path / "jobs.db")


@pytest.fixture
def notify(home, store):
    def configure(**receivers):
        tables = {name: {"after": 0, **each} for name, each in receivers.items()}
        settings = {"contexts": {"web1": {"target": store}}, "notify": tables}
        (home / "config.toml").write_text(tomli_w.dumps(settings))

    return configure


@pytest.fixture
def watch(stack, tmp_path):
    def start(*arguments):
        log = stack.enter_context((tmp_path / "log").open("a"))
        command = [QTOP, "watch", "--interval", "500", *arguments]
        process = stack.enter_context(subprocess.Popen(command, stderr=log, cwd=tmp_path))
        stack.callback(process.kill)
        return process

    return start


def script(before="true"):
    return {"command": ["sh", "-c", f"{before} && cat >> told"]}


def told(folder):
    lines = (folder / "told").read_text().split("\n")[:-1] if (folder / "told").exists() else []
    return list(map(json.loads, lines))


def test_a_command_the_web_and_mail_hear_of_the_start_and_the_end_and_a_restart_repeats_nothing(
    notify, watch, web, stack, qtop, store, tmp_path
):
    mail = stack.enter_context(MailReceiver())
    (tmp_path / "mail.url").write_text(f"\ufeff{mail.url}\r\n")
    notify(script=script(), web={"url": web.url}, mail={"url_file": str(tmp_path / "mail.url")})
    first = watch("@web1")
    eventually(lambda: (tmp_path / "log").read_text().count("Notified") == 3)
    first.terminate()
    assert first.wait() == 0
    [start] = told(tmp_path)
    assert (start["event"], start["target"], start["alerts"][0]["rule"]) == ("firing", "@web1", "no_workers")
    assert all(each in start["message"] for each in ("default: no workers", "since", ": qtop @web1"))
    assert mail.messages[0]["Subject"].startswith("CRITICAL @web1: default: no workers")
    assert qtop("watch", "--all", "--once").returncode == 0
    watch("--all")
    qtop("unqueue", 1, "--target", store)
    eventually(lambda: web.messages[1:] and mail.messages[1:] and told(tmp_path)[1:])
    assert [each["type"] for each in web.messages] == ["failure", "success"]
    assert [each["event"] for each in told(tmp_path)] == ["firing", "resolved"] and len(mail.messages) == 2


def test_a_receiver_that_is_down_is_tried_again_and_delays_no_other(notify, watch, web, tmp_path):
    web.is_down = True
    notify(web={"url": web.url}, script=script())
    watch("@web1")
    eventually(lambda: web.refused > 1 and told(tmp_path))
    web.is_down = False
    eventually(lambda: "Notified web" in (tmp_path / "log").read_text())
    log = (tmp_path / "log").read_text()
    assert len(web.messages) == 1 and "Could not notify web" in log and "T0pS3cret" not in log


def test_kill_9_between_noticing_and_sending_loses_no_message(notify, watch, qtop, store, tmp_path):
    notify(script=script("{ [ -e killed ] || { touch killed; kill -9 $PPID; exit; }; }"))
    assert watch("@web1").wait() == -9
    qtop("unqueue", 1, "--target", store)
    assert [qtop("watch", "@web1", "--once").returncode for _ in range(2)] == [0, 0]
    assert [each["event"] for each in told(tmp_path)] == ["firing", "resolved"]


def test_several_runs_at_one_moment_send_one_message(notify, watch, tmp_path):
    notify(script=script("sleep 0.5"))
    assert [each.wait() for each in [watch("@web1", "--once") for _ in range(3)]] == [0, 0, 0]
    assert len(told(tmp_path)) == 1 and (tmp_path / "log").read_text() == ""


@pytest.mark.parametrize("mode", [["--once"], []])
def test_targets_that_hang_or_refuse_are_told_of_and_hide_no_other(notify, watch, stack, tmp_path, mode):
    silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    hanging, refusing = (f"http://127.0.0.1:{port}" for port in (silent.getsockname()[1], free_port()))
    notify(script=script())
    watch(hanging, refusing, "@web1", "--timeout", "1.5", *mode)
    eventually(lambda: len(told(tmp_path)) == 3)
    rules = {each["target"]: each["alerts"][0]["rule"] for each in told(tmp_path)}
    assert rules == {hanging: "unreachable", refusing: "unreachable", "@web1": "no_workers"}


def test_stopping_during_a_delivery_repeats_nothing(notify, watch, qtop, tmp_path):
    notify(script=script("touch began && sleep 0.5"))
    running = watch("@web1")
    eventually((tmp_path / "began").exists)
    running.terminate()
    assert (running.wait(), qtop("watch", "@web1", "--once").returncode, len(told(tmp_path))) == (0, 0, 1)


def test_a_place_may_gain_and_lose_a_system_and_each_alert_is_told_once(notify, qtop, stack, tmp_path):
    server = stack.enter_context(RedisServer(tmp_path))
    notify(script=script())

    def news():
        before = len(told(tmp_path))
        assert qtop("watch", server.url, "--once", "-t", "2").returncode == 0
        return [(each["event"], each["alerts"][0]["queue"]) for each in told(tmp_path)[before:]]

    push(server.client, "mail", payload())
    assert news() == [("firing", "mail")]
    celery_app.push_items(server.client, "reports", 2)
    assert news() == [("firing", "reports")]
    server.client.delete("reports", "_kombu.binding.reports")
    assert news() == [("resolved", "reports")]


def test_200_queues_that_fail_together_make_one_message(notify, qtop, store, tmp_path):
    with Engine(store) as engine:
        for number in range(199):
            engine.task(name=f"task{number}", queue=f"queue{number}")(lambda: None).enqueue()
    notify(script=script())
    qtop("watch", "@web1", "--once")
    [message] = told(tmp_path)
    assert len(message["alerts"]) == 200 and len(message["message"]) < 2000


def test_a_state_folder_that_cannot_be_written_stops_no_message(notify, watch, home, tmp_path):
    (home / "state/qtop").mkdir(parents=True, exist_ok=True)
    (home / "state/qtop/notify").touch()
    notify(script=script())
    watch("@web1")
    eventually(lambda: "Notified" in (tmp_path / "log").read_text())
    assert len(told(tmp_path)) == 1 and (tmp_path / "log").read_text().count("Cannot save") == 1


def test_an_acknowledged_alert_tells_nobody_and_a_command_gets_no_token(notify, qtop, tmp_path):
    notify(script=script('[ -z "$QTOP_TOKEN" ]'))
    for length, messages in (("1h", 0), ("0", 1)):
        qtop("ack", "no_workers", "--for", length, "--target", "@web1")
        assert qtop("watch", "@web1", "--once", env={"QTOP_TOKEN": "secret"}).returncode == 0
        assert len(told(tmp_path)) == messages


def test_an_outage_can_be_acknowledged_and_a_command_may_lie_beside_the_settings(
    notify, qtop, home, tmp_path
):
    (home / "page").write_text("#!/bin/sh\ncat >> told")
    (home / "page").chmod(0o700)
    notify(script={"command": "./page"})
    down = f"http://127.0.0.1:{free_port()}"
    for length, messages in (("1h", 0), ("0", 1)):
        assert qtop("ack", "unreachable", "--for", length, "--target", down).returncode == 0
        assert (qtop("watch", down, "--once").returncode, len(told(tmp_path))) == (0, messages)


def test_a_killed_celery_worker_is_told_once_by_whichever_qtop_looks_and_so_is_its_return(
    notify, qtop, stack, tmp_path
):
    app = stack.enter_context(celery_app.CeleryApp(stack.enter_context(RedisServer(tmp_path))))
    notify(script=script())

    def events():
        assert qtop("watch", app.url, "--once").returncode == 0
        return [(each["event"], each["alerts"][0]["rule"]) for each in told(tmp_path)]

    worker = app.start_worker("one", "-P", "solo")
    eventually(lambda: not events() and json.loads(qtop("--json", app.url).stdout)["summary"]["active"])
    assert not events()
    app.kill(worker)
    assert eventually(events) == events() == [("firing", "stale_workers")]
    assert json.loads(qtop("--json", app.url).stdout)["workers"][0]["status"] == "stale"
    app.start_worker("one", "-P", "solo")
    assert eventually(lambda: events()[1:]) == [("resolved", "stale_workers")]


def test_a_trial_goes_to_each_receiver_and_names_the_one_that_failed(notify, qtop, web):
    notify(web={"url": web.url}, broken={"command": ["sh", "-c", "echo no pager >&2; exit 3"]})
    result = qtop("watch", "--test")
    assert (result.returncode, result.stdout, len(web.messages)) == (1, "Sent a trial to web.\n", 1)
    assert result.stderr == "Could not notify broken: exit status 3: no pager\n"
    assert "T0pS3cret" not in qtop("config").stdout + qtop("config", "get", "notify.web.url").stdout


@pytest.mark.parametrize(
    ("table", "named"),
    [
        ({}, "[notify.x] needs exactly one"),
        ({"url": "json://T0pS3cret", "command": "true"}, "[notify.x] needs exactly one"),
        ({"url": "nonesuch://T0pS3cret"}, "notify.x.url:"),
        ({"url": ["json://T0pS3cret"]}, "notify.x.url:"),
        ({"url_file": "json://T0pS3cret"}, "notify.x.url_file:"),
        ({"url_file": "absent"}, "notify.x.url_file:"),
        ({"url_file": "a\0b"}, "notify.x.url_file:"),
        ({"command": ["true", "a\0b"]}, "notify.x.command:"),
        ({"url": "json://127.0.0.1/" + "T0pS3cret" * 2000}, "notify.x.url:"),
        ({"command": ["/no/such/pager"]}, "notify.x.command:"),
        ({"command": "true", "after": "soon"}, "notify.x.after:"),
        ({"command": "true", "severity": "high"}, "notify.x.severity:"),
        ({"command": "true", "repeats": "1h"}, "'notify.x.repeats'"),
    ],
)
def test_a_bad_table_fails_at_the_start_and_names_its_key(qtop, home, table, named):
    (home / "config.toml").write_text(tomli_w.dumps({"notify": {"x": table}}))
    result = qtop("watch")
    assert result.returncode == 1 and named in result.stderr and "T0pS3cret" not in result.stderr


def test_settings_that_others_can_write_may_name_no_command(notify, qtop, home):
    notify(script=script())
    (home / "config.toml").chmod(0o666)
    assert "chmod go-w" in qtop("watch", "--once").stderr


def test_a_watch_that_began_with_one_system_does_not_end_the_alerts_of_a_second(
    notify, watch, qtop, stack, tmp_path
):
    server = stack.enter_context(RedisServer(tmp_path))
    notify(script=script())
    push(server.client, "mail", payload())
    watch(server.url, "-t", "2")
    eventually(lambda: told(tmp_path))
    celery_app.push_items(server.client, "reports", 2)
    assert [qtop("watch", server.url, "--once", "-t", "2").returncode for _ in range(2)] == [0, 0]
    assert [each["event"] for each in told(tmp_path)] == ["firing", "firing"]


def test_an_outage_of_a_place_is_told_once_however_many_systems_and_restarts(
    notify, watch, qtop, stack, tmp_path
):
    server = stack.enter_context(RedisServer(tmp_path))
    notify(script=script())
    push(server.client, "mail", payload())
    celery_app.push_items(server.client, "reports", 2)
    running = watch(server.url, "-t", "4")
    eventually(lambda: told(tmp_path)[1:])
    server.client.shutdown(nosave=True)
    eventually(lambda: told(tmp_path)[2:])
    running.terminate()
    assert (running.wait(), qtop("watch", server.url, "--once").returncode) == (0, 0)
    assert [each["alerts"][0]["rule"] for each in told(tmp_path)[2:]] == ["unreachable"]


def test_what_was_left_unsent_is_sent_though_its_target_is_now_down(notify, qtop, stack, tmp_path):
    server = stack.enter_context(RedisServer(tmp_path))
    push(server.client, "mail", payload())
    notify(script=script("false"))
    assert qtop("watch", server.url, "--once", "-t", "2").returncode == 1
    server.client.shutdown(nosave=True)
    notify(script=script())
    assert qtop("watch", server.url, "--once").returncode == 0
    assert sorted(each["alerts"][0]["rule"] for each in told(tmp_path)) == ["no_workers", "unreachable"]


def test_a_system_that_two_targets_reach_is_told_of_once(notify, qtop, stack, tmp_path):
    server = stack.enter_context(RedisServer(tmp_path))
    server.client.hset("shop:mail:meta", "opts.maxLenEvents", 10)
    server.client.hset("shop:mail:1", mapping={"name": "send", "timestamp": 1})
    server.client.lpush("shop:mail:wait", 1)
    notify(script=script())
    for target in (f"{server.url}?prefix=shop", f"bullmq+{server.url}?prefix=shop"):
        assert (qtop("watch", target, "--once", "-t", "2").returncode, len(told(tmp_path))) == (0, 1)

"""Several targets in `check`, `--json` and tables."""

import json
import socket
import subprocess
import threading

import pytest
import tomli_w

from qtop import discovery, fleet
from qtop.config import load_settings
from tests.support import QTOP, celery_app, eventually, free_port
from tests.support.redis_server import RedisServer
from tests.support.sidekiq import payload, push
from tests.support.sql_queues import Schema, reader_of


@pytest.fixture
def contexts(home):
    return lambda **named: (home / "config.toml").write_text(tomli_w.dumps({"contexts": named}))


def lines_of(result):
    return {each["context"] or each["target"]: each for each in map(json.loads, result.stdout.splitlines())}


def test_all_names_each_context_and_a_broken_one_hides_no_other(qtop, contexts, tmp_path):
    for name in ("busy", "calm"):
        qtop("queue", "sleep 0", "--target", tmp_path / name)
    qtop("unqueue", 1, "--target", tmp_path / "calm")
    stores = {name: {"target": str(tmp_path / name)} for name in ("calm", "busy")}
    contexts(**stores, down={"target": f"http://127.0.0.1:{free_port()}"}, odd={"target": "odd://x"})
    checked = qtop("check", "--all")
    first, *rest = checked.stdout.splitlines()
    assert checked.returncode == 2 and first.startswith("QTOP CRITICAL - @busy: default: no workers")
    assert [line.split(": ")[:2] for line in rest] == [
        ["critical", "@down"],
        ["unknown", "@odd"],
        ["ok", "@calm"],
    ]
    printed = qtop("--all", "--json")
    statuses = {name: each["status"] for name, each in lines_of(printed).items()}
    assert statuses == {"calm": "ok", "busy": "critical", "down": "critical", "odd": "critical"}
    table = [line.split()[:2] for line in qtop("@calm", "@busy").stdout.splitlines()[1:]]
    assert printed.returncode == 1 and table == [["@busy", "critical"], ["@calm", "ok"]]
    assert "Did you mean 'calm'" in qtop("@clam", "@busy").stderr


def test_a_target_that_hangs_delays_no_other(qtop, tmp_path):
    qtop("queue", "sleep 0", "--target", tmp_path / "jobs.db")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        targets = f"http://127.0.0.1:{silent.getsockname()[1]}", tmp_path / "jobs.db"
        command = [QTOP, *targets, "--json", "--watch", "--interval", "500"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as stream:
            kinds = [json.loads(stream.stdout.readline()).get("kind") for _ in range(3)]
            stream.kill()
    assert kinds == ["sqlite"] * 3


def test_a_credential_goes_only_to_its_own_target_and_the_systems_found_there(qtop, contexts, tmp_path):
    with RedisServer(tmp_path) as server:
        push(server.client, "mail", payload())
        celery_app.push_items(server.client, "reports", 2)
        server.client.config_set("requirepass", "hunter22")
        (tmp_path / "token").write_text("hunter22")
        contexts(
            own={"target": server.url, "token_file": str(tmp_path / "token")}, other={"target": server.url}
        )
        printed = qtop("--all", "--json", env={"QTOP_TOKEN": "hunter22"}).stdout.splitlines()
        kinds = {(each["context"], each.get("kind")) for each in map(json.loads, printed)}
        assert kinds == {("own", "celery"), ("own", "sidekiq"), ("other", None)}
        checked = qtop("check", "--target", "@own").stdout
        assert "@own celery: reports: no workers" in checked and "@own sidekiq: mail: no workers" in checked
        assert len(qtop(server.url, "--json", env={"QTOP_TOKEN": "hunter22"}).stdout.splitlines()) == 2
        assert qtop("ack", "no_workers", "--queue", "mail", "--target", "@own").returncode == 0
        assert "ok: @own sidekiq" in qtop("check", "--target", "@own").stdout
        assert "goes with one target" in qtop("@own", "@other", "--token-file", "token").stderr


def test_a_system_that_appears_later_joins_the_fleet(tmp_path, monkeypatch):
    monkeypatch.setattr(discovery, "LOOK_AGAIN_S", 0.05)
    polled, ending = [], threading.Event()
    with RedisServer(tmp_path) as server:
        push(server.client, "mail", payload())
        monitors = fleet.open_monitors([server.url], load_settings(), records=False)
        watched = fleet.Fleet(monitors, lambda each: (polled.append(each.poll().kind), ending.wait(30)))
        watched.keep_looking()
        eventually(lambda: polled)
        celery_app.push_items(server.client, "reports", 2)
        eventually(lambda: polled[1:])
        assert discovery.systems_added(monitors[0], watched.monitors) == [] and polled == [
            "sidekiq",
            "celery",
        ]
        ending.set()


def test_systems_in_one_database_are_opened_with_its_password_and_shown_without(qtop, postgres):
    url = postgres.new_database()
    for kind in ("river", "goodjob"):
        Schema(kind, url).add("pending")
    printed = qtop(reader_of(url), "--json")
    assert sorted(each["kind"] for each in lines_of(printed).values()) == ["goodjob", "river"]
    assert "only-reads" not in printed.stdout + qtop("jobs", "--target", reader_of(url)).stderr


@pytest.mark.parametrize(
    ("first", "then", "added"),
    [
        ("shop", ["shop", "bull"], "bullmq"),
        ("shop", ["shop", "zoo"], "bullmq prefix=zoo"),
        ("bull", ["zoo"], "bullmq prefix=zoo"),
    ],
)
def test_a_new_system_is_told_from_one_of_its_own_kind_or_one_that_it_replaces(tmp_path, first, then, added):
    with RedisServer(tmp_path) as server:

        def install(*prefixes):
            server.client.flushall()
            for prefix in prefixes:
                server.client.hset(f"{prefix}:mail:meta", "opts.maxLenEvents", 10000)
                server.client.set(f"{prefix}:mail:id", 1)

        install(first)
        [place] = fleet.open_monitors([server.url], load_settings(), records=False)
        with place:
            place.poll()
            assert discovery.systems_added(place, [place]) == []
            install(*then)
            [new] = discovery.systems_added(place, [place])
            with new:
                assert new.target.system == added and discovery.systems_added(place, [place, new]) == []

"""Celery's keys, events and replies, written by hand: those that are old, many or damaged."""

import json
import os
import pickle
import time
import tracemalloc
from collections import Counter
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qtop.errors import BadInput, Unsupported
from qtop.model import JobFilter, Queue
from qtop.sources.support.redis import Redis
from qtop.sources.systems.celery import cluster, failures, held, observer, results
from qtop.sources.systems.celery.application import Application
from qtop.sources.systems.celery.backlog import Backlogs
from qtop.sources.systems.celery.control import Control, Replies
from qtop.sources.systems.celery.keys import Bindings
from qtop.sources.systems.celery.messages import Task, decoded
from qtop.sources.systems.celery.totals import Totals
from tests.sources.systems import fields, monitor_of, named, polled_until, rules
from tests.sources.test_fuzzing import assert_shows_everything, assert_shows_or_explains, damaged, fuzz
from tests.support import eventually
from tests.support.celery_app import SEPARATOR, bind, envelope, hold, message, push, push_items
from tests.support.redis_server import RedisServer

LATER = (datetime.now(UTC) + timedelta(days=1)).isoformat()


@pytest.fixture
def target(redis_server):
    return f"celery+{redis_server.url}"


def failed_result(task_id, age_s=0):
    ended = (datetime.now(UTC) - timedelta(seconds=age_s)).isoformat()
    error = {"exc_type": "KeyError", "exc_message": ["sku"]}
    return {"status": "FAILURE", "result": error, "traceback": "no", "date_done": ended, "task_id": task_id}


def test_the_wait_counts_from_when_the_oldest_task_was_first_seen(redis_server, target, watch):
    client, backlogs = redis_server.client, Backlogs(Redis(watch(target).target))

    def wait_at(now, joining=0, leaving=0):
        for number in range(joining):
            push(client, "mail", message(f"{now}-{number}"))
        if leaving:
            client.rpop("mail", leaving)
        return fields(backlogs.read(Bindings(""), ["mail"], now)["mail"], "waited_s", "predates_watching")

    assert wait_at(100, joining=2) == (0, True)
    assert wait_at(110, joining=3) == (10, True)
    assert wait_at(120, joining=3, leaving=1) == (20, True)
    assert wait_at(130, leaving=1) == (20, False)
    assert wait_at(140, joining=1, leaving=3) == (20, False)
    assert wait_at(150, leaving=4) == (None, False)
    assert wait_at(160, joining=1) == (0, False)


def test_tasks_that_are_reported_together_join_the_total_evenly():
    totals, queue, seen = Totals(), Queue("mail"), []
    totals.polled(["mail"], 90)
    totals.ended("mail", 100, 100, (), over_s=10)
    for now in (100, 103, 110, 120):
        totals.fill_in(queue, now, 0, counts_ends=True, hears_failures=False)
        seen.append((queue.processed_total, queue.recent.processed, queue.failed_total))
    assert seen == [(0, 100, None), (30, 100, None), (100, 100, None), (100, 100, None)]


def test_a_backlog_that_was_there_before_qtop_has_an_unknown_wait(redis_server, target, watch):
    push_items(redis_server.client, "mail", 3)
    assert fields(watch(target).poll().queues[0], "oldest_wait_s", "verdict") == (None, "no_workers")


def test_many_held_tasks_are_counted_by_a_sample_and_all_listed(redis_server, target, watch, monkeypatch):
    monkeypatch.setattr(held, "_END", 100)
    bind(redis_server.client, "mail")
    hold(redis_server.client, [message(f"later{n}", eta=LATER) for n in range(900)], time.time() - 60)
    hold(redis_server.client, [message(f"due{n}") for n in range(7)], time.time() - 5)
    monitor = watch(target)
    assert fields(monitor.poll().queues[0], "scheduled", "pending") == (900, 7)
    assert len(set(monitor.job_ids(JobFilter(("scheduled",))))) == 900
    assert monitor.job("later500").state == "scheduled"


def test_a_backend_on_another_server_gets_no_credential(redis_server, target, watch, tmp_path, monkeypatch):
    bind(redis_server.client, "mail")
    redis_server.client.config_set("requirepass", "broker-only")
    monkeypatch.setenv("QTOP_TOKEN", "broker-only")
    with RedisServer(tmp_path) as other:
        other.client.set("celery-task-meta-a", json.dumps(failed_result("a", age_s=90_000)))
        other.client.set(
            "celery-task-meta-b", json.dumps({"status": "SUCCESS", "result": "FAILURE", "task_id": "b"})
        )
        with monitor_of(f"{target}?backend={other.url}") as recorder:
            recorder.records = True
            [alert] = recorder.poll().alerts
        assert fields(alert, "rule", "severity") == ("dead_jobs", "warning")
        assert "1 dead job" in alert.message
        assert "cmdstat_auth" not in other.client.info("commandstats")
    snapshot = watch(f"{target}?backend={other.url}").poll()
    assert ("result backend cannot be read" in snapshot.message, snapshot.queues[0].dead) == (True, None)
    assert fields(snapshot.alerts[1], "key", "severity") == (alert.key, "warning")
    assert "can no longer be counted; 1 at the last count" in snapshot.alerts[1].message
    with pytest.raises(BadInput, match="without a password"):
        watch(f"{target}?backend=redis://:secret@127.0.0.1:1/0")


def test_the_latest_failures_are_kept_and_name_no_queue_by_guessing(redis_server, target, watch, monkeypatch):
    monkeypatch.setattr(failures, "MOST_FAILURES", 20)
    client, monitor = redis_server.client, watch(target)
    bind(client, "mail")
    bind(client, "reports")
    monitor.poll()
    events = [
        {"type": kind, "hostname": "w", "uuid": str(number), "name": "shop.charge", "exception": "OSError()"}
        for number in range(100)
        for kind in ("task-received", "task-started", "task-failed")
    ]
    client.publish("/0.celeryev/task.multi", envelope(events))
    eventually(lambda: monitor.jobs(JobFilter(("dead",))).jobs)
    snapshot = monitor.poll()
    assert (named(snapshot)["(unknown queue)"].failed_total, rules(snapshot)) == (100, ["failure_rate"])
    assert [job.id for job in monitor.jobs(JobFilter(("dead",))).jobs] == [str(n) for n in range(80, 100)]


def test_events_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(failures, "MOST_FAILURES", 50)
    monkeypatch.setattr(cluster, "_MOST_TASKS", 50)
    heard, sizes = cluster.Cluster(Bindings("")), []
    tracemalloc.start()
    try:
        for batch in range(4):
            for number in range(500):
                ending = ("succeeded", "failed", "retried", "lost")[number % 4]
                task = _EVENT | {"uuid": f"{batch}-{number}", "traceback": "line\n" * 50}
                kinds = "received", "started", ending
                heard.hear(envelope([task | {"type": f"task-{kind}"} for kind in kinds]).encode())
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[-1] - sizes[1] < 20_000


def store(client, *stored):
    client.mset({f"celery-task-meta-{each['task_id']}": json.dumps(each) for each in stored})


def test_every_stored_failure_is_counted_and_the_newest_are_listed(redis_server, target, watch, monkeypatch):
    monkeypatch.setattr(failures, "MOST_FAILURES", 10)
    for name, value in {"KEYS_PER_CALL": 20, "_SOONEST_RESCAN_S": 0, "_SHARE_OF_TIME": 1e9}.items():
        monkeypatch.setattr(results, name, value)
    client, monitor = redis_server.client, watch(target)
    bind(client, "mail")
    store(client, *(failed_result(f"old{n}", 90_000) for n in range(200)), failed_result("new", 1))
    for _ in range(2):
        snapshot = monitor.poll()
        assert (snapshot.status, snapshot.queues[0].dead) == ("critical", 201)
    assert monitor.jobs(JobFilter(("dead",))).jobs[0].id == "new"
    client.delete(*(f"celery-task-meta-old{n}" for n in range(200)))
    polled_until(monitor, lambda snapshot: snapshot.queues[0].dead == 1)


def test_the_arguments_of_a_waiting_task_mask_its_stored_error(redis_server, target, watch, monkeypatch):
    monkeypatch.setattr(results, "_SOONEST_RESCAN_S", 0)
    monkeypatch.setattr(results, "_SHARE_OF_TIME", 1e9)
    client, monitor, secrets = redis_server.client, watch(target), ["Kq7vB2", "Zx9mW4", "Hn3tR8"]
    push(client, "mail", *(message(str(n), kwargsrepr=repr({"token": s})) for n, s in enumerate(secrets)))
    monitor.poll()
    client.delete("mail")
    for number, secret in enumerate(secrets):
        error = {"exc_type": "OSError", "exc_message": [f"refused {secret}"]}
        store(client, failed_result(str(number)) | {"result": error})
    for each in (monitor, watch(target)):
        assert [job.error for job in each.jobs(JobFilter(("dead",))).jobs] == ["OSError: refused ***"] * 3


def test_dead_jobs_are_blamed_on_their_commonest_cause_and_not_on_the_latest(redis_server, target, watch):
    bind(redis_server.client, "mail")
    stray = failed_result("stray") | {"result": {"exc_type": "OSError", "exc_message": ["typo"]}}
    store(redis_server.client, *(failed_result(str(number), 900) for number in range(5)), stray)
    assert "6 dead jobs; ?: KeyError" in watch(f"{target}?backend=0").poll().message


def test_a_backlog_behind_a_rate_limit_is_held_and_not_ignored(redis_server, target, watch):
    client, monitor = redis_server.client, watch(target)
    push_items(client, "mail", 9)
    hold(client, [message("fetched")], time.time() - 100)
    assert fields(monitor.poll().queues[0], "pending", "claimable") == (10, 9)
    monitor.source._observer.cluster.application.take_tasks(["shop.touch [rate_limit=6/m]"])
    assert fields(monitor.poll().queues[0], "claimable", "held_by") == (0, "a rate limit")


def test_a_backend_is_not_ok_until_it_has_been_scanned(redis_server, target, watch, monkeypatch):
    monkeypatch.setattr(results, "KEYS_PER_CALL", 1)
    monkeypatch.setattr(results, "_FIRST_BUDGET_S", 0)
    bind(redis_server.client, "mail")
    redis_server.client.mset({f"other{n}": "" for n in range(100)})
    monitor = watch(f"{target}?backend=0")
    snapshot = monitor.poll()
    assert ("still scanning the result backend" in snapshot.message, snapshot.queues[0].dead) == (True, None)
    assert polled_until(monitor, lambda snapshot: snapshot.status == "ok").queues[0].dead == 0
    assert monitor.failures() == []


def test_successes_push_out_no_failure(redis_server, target, watch, monkeypatch):
    monkeypatch.setattr(results, "MOST_FAILURES", 5)
    backend = results.Backend(Redis(watch(target).target), "")
    ended = [failed_result("bad"), *({"status": "SUCCESS", "task_id": str(n)} for n in range(20))]
    store(redis_server.client, *ended)
    for each in ended:
        backend._hear(json.dumps(each).encode())
    assert [each.task.id for each in backend.heard() if each.failure] == ["bad"]


def test_without_events_or_a_backend_failures_are_unknown(redis_server, target, watch):
    client, monitor, ended = redis_server.client, watch(target, read_only=True), iter(range(10**6))
    bind(client, "mail")

    def is_finishing(snapshot):
        beat = {"type": "worker-heartbeat", "hostname": "w", "active": 0, "processed": next(ended)}
        client.publish("/0.celeryev/worker.heartbeat", envelope(beat))
        return snapshot.queues[0].rate_out

    [queue] = polled_until(monitor, is_finishing).queues
    assert (queue.recent.failed, queue.latest.failed, queue.dead) == (None, None, None)
    assert "failures unknown without a Redis result backend" in queue.evidence
    with pytest.raises(Unsupported, match="Failures are unknown"):
        monitor.failures()


@pytest.mark.parametrize(
    ("settings", "served", "expected"),
    [
        ({"task_routes": {"send": "mail"}}, ["celery", "mail"], "celery"),
        ({"task_routes": {"send": "mail"}, "CELERY_TASK_DEFAULT_QUEUE": "main"}, ["main", "mail"], "main"),
        ({"task_routes": {"send": "mail"}}, ["celery", "mail", "chosen_by_callers"], None),
        ({"task_routes": ["shop.route"]}, ["celery"], None),
        (None, ["celery"], None),
    ],
)
def test_an_unrouted_task_goes_to_the_default_queue(settings, served, expected):
    application = Application()
    application.take_settings(settings)
    application.take_tasks(["send", "charge"])
    assert application.queue_of("charge", served) == expected


def test_a_worker_that_is_bound_and_unheard_is_unknown_without_asking(
    redis_server, target, watch, monkeypatch
):
    monkeypatch.setattr(observer, "FIRST_HEARTBEATS_S", 0)
    push_items(redis_server.client, "mail", 3)
    redis_server.client.sadd("_kombu.binding.celery.pidbox", f"{SEPARATOR * 2}w@host.celery.pidbox")
    snapshot = watch(target, read_only=True).poll()
    assert fields(snapshot.queues[0], "verdict", "workers", "processing") == ("unknown", None, None)
    assert (snapshot.summary.active, snapshot.alerts) == (None, [])
    assert rules(watch(target).poll()) == ["no_workers"]


@pytest.mark.parametrize(
    ("args", "kwargs", "expected"),
    [
        ("(1, 'a', [None])", "{'to': {'id': -2}}", ([1, "a", [None]], {"to": {"id": -2}})),
        (
            "(UUID('1'),)",
            "{'token': 'x', 'on': date(2027, 1, 1)}",
            (["UUID('1')"], {"token": "x", "on": "date(2027, 1, 1)"}),
        ),
        ("(<User 1>,)", "{'cut': 'sho...", (["(<User 1>,)", "{'cut': 'sho..."], {})),
    ],
)
def test_arguments_are_read_from_their_printed_form(args, kwargs, expected):
    assert fields(Task("a", args=args, kwargs=kwargs).as_job("pending"), "args", "kwargs") == expected


@pytest.mark.parametrize("protocol", range(2, 6))
def test_a_pickle_gives_its_plain_data_and_runs_nothing(tmp_path, protocol):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    shared = ["é", 2**70, -1.5, True, None]
    data = {
        "a": shared,
        "b": (shared, {1}),
        "total": Counter(x=2),
        "at": datetime.now(UTC),
        "o": MakesFolder(),
    }
    read = decoded(pickle.dumps(data, protocol))
    assert (read["a"], read["b"][0], read["total"], read["at"], read["o"]) == (
        shared,
        shared,
        {"x": 2},
        None,
        None,
    )
    assert not (tmp_path / "made").exists()


@given(st.data())
def test_a_damaged_pickle_is_no_error(data):
    whole = pickle.dumps({"w": {"total": Counter(x=2), "pool": [(1, "a"), {2}]}})
    at = data.draw(st.integers(1, len(whole)))
    assert decoded(whole)["w"]["total"] == {"x": 2}
    decoded(whole[:at] + data.draw(st.binary(max_size=3)) + whole[at + 1 :])


def test_messagepack_is_read():
    assert decoded(msgspec.msgpack.encode({"w": [1]})) == {"w": [1]}


_EVENT = {"hostname": "w", "pid": 1, "uuid": "e", "name": "t", "args": "()", "kwargs": "{}", "retries": 0}
_ROUTE = {"exchange": "", "routing_key": "mail"}
DOCUMENTS = {
    "listed": message("a", eta=None),
    "held": [message("b", eta=LATER, retries=1), "", "mail"],
    "result": failed_result("c") | {"name": "t", "args": [1], "kwargs": {}, "queue": "mail", "worker": "w"},
    "events": [
        {"type": "worker-heartbeat", "hostname": "w", "pid": 1, "active": 1, "processed": 2},
        *(_EVENT | {"type": f"task-{kind}"} for kind in ("received", "started")),
        _EVENT | {"type": "task-failed", "exception": "E('no')", "traceback": "no"},
    ],
    "replies": {
        "stats": {
            "total": {"t": 2},
            "pid": 1,
            "uptime": 5,
            "broker": {"hostname": "h", "port": 6379},
            "pool": {"max-concurrency": 2},
        },
        "active_queues": [{"name": "mail"}],
        "active": [
            {"id": "d", "name": "t", "args": "()", "time_start": time.time(), "delivery_info": _ROUTE}
        ],
        "registered": ["t [time_limit=5 queue=mail]"],
        "conf": {"result_backend": "redis://h/0", "task_routes": {"t": "mail"}},
    },
}


def monitor_on(server, documents, monkeypatch):
    def broadcast(self, requests, separator):
        replies = documents["replies"] if isinstance(documents["replies"], dict) else {}
        return Replies(1, {each.method: {"w": replies.get(each.method)} for each in requests})

    monkeypatch.setattr(Control, "broadcast", broadcast)
    client = server.client
    client.flushall()
    push(client, "mail", documents["listed"])
    client.hset("unacked", "tag", json.dumps(documents["held"]))
    client.zadd("unacked_index", {"tag": time.time()})
    client.set("celery-task-meta-c", json.dumps(documents["result"]))
    monitor = monitor_of(f"celery+{server.url}")
    monitor.source._observer.cluster.hear(envelope(documents["events"]).encode())
    return monitor


def test_undamaged_documents_are_shown_in_full(redis_server, monkeypatch):
    documents = DOCUMENTS | {"events": DOCUMENTS["events"][:1]}
    monitor = monitor_on(redis_server, documents, monkeypatch)
    assert_shows_everything(monitor, "a", {"pending", "failed", "dead", "processing"})


@fuzz
@given(documents=damaged(DOCUMENTS))
def test_damaged_documents(redis_server, monkeypatch, documents):
    monitor = monitor_on(redis_server, documents, monkeypatch)
    assert named(monitor.poll())["mail"].pending >= 1  # No one value may fail a poll.
    assert_shows_or_explains(monitor)

"""Real Dramatiq 1 and 2: their counts, their incidents, and what they make of qtop's actions."""

import json
import pickle
import time

import pytest
import redis
from hypothesis import given

from qtop.errors import Refused
from qtop.model import JobFilter
from qtop.sources.support.heads import Heads
from tests.sources.systems import act, age_polls, fields, monitor_of, named, polled_until, rules
from tests.sources.test_fuzzing import assert_shows_everything, assert_shows_or_explains, damaged, fuzz
from tests.support import eventually
from tests.support.dramatiq import DRAMATIQ_VERSIONS, HEARTBEATS, Dramatiq


@pytest.fixture(params=DRAMATIQ_VERSIONS)
def dramatiq(redis_server, stack, request):
    return stack.enter_context(Dramatiq(redis_server, request.param))


def test_counts_failures_and_actions(dramatiq, redis_server, watch):
    client = dramatiq.client
    dramatiq.python("""
charge.send_with_options(args=(9007199254740993, []), kwargs={"password": "hunter2hunter2"},
    max_retries=1, min_backoff=1)
charge.send_with_options(args=(1,), max_retries=0)
for order in range(6): charge.send(order)
note.send_with_options(args=("later",), delay=3_600_000)
for _ in range(3): broker.enqueue(note.message().copy(queue_name="unserved"))
""")
    _, worker = dramatiq.start("mail", "pay")
    eventually(
        lambda: (
            client.zcard("dramatiq:pay.XQ") == 2 and client.scard(f"dramatiq:__acks__.{worker}.pay.DQ") == 6
        )
    )
    eventually(lambda: not client.exists("dramatiq:pay.msgs"))

    reader = watch(redis_server.reader(dramatiq.target, "dramatiq:*"))
    queues = named(reader.poll())
    counts = {
        name: fields(queue, "pending", "scheduled", "failed", "dead", "verdict")
        for name, queue in queues.items()
    }
    assert counts == {
        "unserved": (3, 0, 0, 0, "no_workers"),
        "pay": (0, 0, 6, 2, "failing"),
        "mail": (0, 1, 0, 0, "ok"),
    }
    assert queues["pay"].evidence.startswith("8 new failures in 1m")
    snapshot = polled_until(reader, lambda snapshot: len(snapshot.workers) == 1)  # The producer is not one.
    assert fields(snapshot.workers[0], "id", "queues") == (worker, ("mail", "pay"))
    groups = {group.error.partition(" order")[0]: group for group in reversed(reader.failures())}
    assert fields(groups["OSError: gateway refused"], "task", "count", "dead") == ("charge", 6, 0)
    assert groups["no error recorded"].dead == 1
    [odd] = reader.jobs(JobFilter(search="9007199254740993")).jobs
    assert odd.error.endswith("(from an earlier attempt)")
    assert "hunter2" not in str(odd)
    assert "Traceback" in reader.job(odd.id).output
    with pytest.raises(Refused):
        act(reader, "retry", [odd.id])

    monitor = watch(dramatiq.target)
    client.set("mended", 1)
    assert [act(monitor, "retry", [odd.id]) for _ in range(2)] == [1, 0]
    assert eventually(dramatiq.ran) == [[[9007199254740993, []], {"password": "hunter2hunter2"}]]
    with pytest.raises(Refused, match="only dead messages"):
        act(monitor, "retry", monitor.job_ids(JobFilter(("failed",)))[:1])
    assert act(monitor, "discard", JobFilter(queue="pay")) == 1
    assert (
        client.exists("dramatiq:pay.XQ", "dramatiq:pay.XQ.msgs"),
        client.hlen("dramatiq:pay.DQ.msgs"),
    ) == (0, 6)


def test_a_busy_worker_then_a_hung_one_then_a_killed_one(dramatiq, watch):
    client, monitor = dramatiq.client, watch(dramatiq.target)
    process, worker = dramatiq.start("mail")
    # As old as messages that were delayed for an hour.
    dramatiq.python(
        "for _ in range(20): broker.enqueue("
        "(m := relay.message()).copy(message_timestamp=m.message_timestamp - 3_600_000))"
    )
    polled_until(monitor, lambda snapshot: snapshot.queues[0].verdict == "ok" and not snapshot.alerts)
    assert fields(watch(dramatiq.target).poll(), "status", "alerts") == ("ok", [])

    client.set("enough", 1)
    dramatiq.python("for n in range(5): hang.send(n)\nnote.send_with_options(delay=3_600_000)")
    snapshot = polled_until(
        monitor,
        lambda s: (
            client.get("hanging") == "2"
            and fields(s.queues[0], "pending", "processing") == (1, 4)
            and not client.exists("dramatiq:mail.DQ")
        ),
    )
    [job] = monitor.poll().queues[0].running  # Of four that are fetched, two are only prefetched.
    assert (snapshot.alerts, fields(monitor.job(job.id), "state", "worker")) == ([], ("processing", worker))
    age_polls(monitor, 400)
    assert f"stuck: job {job.id} (hang) has been with its worker for at least 6m" in monitor.poll().message

    process.kill()
    process.wait()
    dramatiq.silence_all(20)
    assert watch(dramatiq.target).poll().queues[0].verdict == "unknown"
    dramatiq.silence_all(60)
    monitor = watch(dramatiq.target)
    snapshot = monitor.poll()
    assert rules(snapshot) == ["no_workers", "stuck", "stale_workers"]
    assert snapshot.alerts[1].message.startswith("mail: 5 messages stranded with 1 dead worker")
    assert fields(snapshot.queues[0], "processing", "other_states") == (0, {"stranded": 5})
    assert monitor.job(job.id).worker_name.endswith("(stranded)")


BODY = {
    "actor_name": "a",
    "args": [1],
    "kwargs": {"a": 1},
    "message_timestamp": 1000,
    "options": {
        "eta": 1000,
        "retries": 1,
        "max_retries": 1,
        "requeue_timestamp": 1000,
        "traceback": "E",
        "time_limit": 1,
    },
}


def written(server, body, score=1000):
    with server.client.pipeline() as keys:
        keys.flushall().zadd(HEARTBEATS, {"w": time.time() * 1000}).rpush("dramatiq:a", "a")
        keys.hset("dramatiq:a.msgs", mapping={"a": body, "b": body}).sadd("dramatiq:__acks__.w.a", "b")
        keys.hset("dramatiq:a.DQ.msgs", "c", body).hset("dramatiq:a.XQ.msgs", "d", body)
        keys.zadd("dramatiq:a.XQ", {"d": score}).execute()
    return monitor_of(f"dramatiq+{server.url}")


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_pickled_message_is_counted_and_retried_but_never_loaded(redis_server, tmp_path):
    with written(redis_server, pickle.dumps(Touch(tmp_path / "loaded"))) as monitor:
        assert fields(monitor.poll().queues[0], "pending", "processing", "dead", "oldest_wait_s") == (
            1,
            1,
            1,
            None,
        )
        assert {job.task for job in monitor.jobs(JobFilter()).jobs} == {"(pickled)"}
        assert (act(monitor, "retry", ["d"]), monitor.job("d").state) == (1, "pending")
    assert not (tmp_path / "loaded").exists()


def test_one_look_at_an_old_fetched_message_cannot_call_it_healthy(redis_server):
    with written(redis_server, json.dumps(BODY | {"options": {}})) as monitor:
        redis_server.client.delete("dramatiq:a", "dramatiq:a.XQ", "dramatiq:a.DQ.msgs")
        assert fields(monitor.poll().queues[0], "processing", "verdict") == (1, "unknown")


def test_retries_that_a_dead_worker_holds_are_stuck_and_blame_no_scheduler(redis_server, watch):
    client, now_ms = redis_server.client, time.time() * 1000
    client.zadd(HEARTBEATS, {"dead": now_ms - 600_000, "new": now_ms})
    client.hset("dramatiq:a.DQ.msgs", "c", json.dumps(BODY))
    client.sadd("dramatiq:__acks__.dead.a.DQ", "c")
    snapshot = watch(redis_server.url).poll()
    assert (snapshot.queues[0].verdict, snapshot.message[:21]) == ("stuck", "a: 1 message stranded")


def test_the_default_queue_shows_between_scans_and_listing_the_dead_reads_no_delayed(
    redis_server, monkeypatch
):
    monkeypatch.setattr("qtop.sources.support.redis.scanning._QUICK_S", 0)
    monkeypatch.setattr("qtop.sources.support.redis.scanning._SHARE_OF_TIME", 1e-9)
    client = redis_server.client
    with written(redis_server, json.dumps(BODY)) as monitor:
        assert [job.id for job in monitor.jobs(JobFilter(("dead",))).jobs] == ["d"]
        assert "cmdstat_hscan" not in client.info("commandstats")
        client.delete(HEARTBEATS)
        client.rpush("dramatiq:default", "e")
        client.hset("dramatiq:default.msgs", "e", "{}")
        assert named(monitor.poll())["default"].verdict == "no_workers"


def test_a_first_poll_waits_for_a_backlog_to_move_only_if_a_client_may_be_asking(redis_server, monkeypatch):
    client, waits = redis_server.client, []
    monkeypatch.setattr(Heads, "await_moves", lambda _, names, *rest: waits.extend(names))
    client.hset("dramatiq:a.msgs", "a", json.dumps(BODY))
    client.rpush("dramatiq:a", "a")

    def first_poll(target):
        waits.clear()
        client.zadd(HEARTBEATS, {"producer": (time.time() - 2) * 1000})
        with monitor_of(target) as monitor:
            return monitor.poll().queues[0].workers, bool(waits)

    target = f"dramatiq+{redis_server.url}"
    assert first_poll(target) == (0, False)
    assert first_poll(redis_server.reader(target)) == (None, True)  # It may not list the clients.
    with redis.Redis.from_url(redis_server.url) as worker_with_a_slow_clock:
        worker_with_a_slow_clock.eval("return 1", 0)
        assert first_poll(target) == (None, True)


def test_undamaged_keys_are_shown_in_full(redis_server):
    assert_shows_everything(
        written(redis_server, json.dumps(BODY)), "a", {"pending", "processing", "failed", "dead"}
    )


@fuzz
@given(documents=damaged({"body": BODY}))
def test_damaged_keys(redis_server, monkeypatch, documents):
    monkeypatch.setattr("qtop.sources.systems.dramatiq.queues._SECOND_LOOK_S", 0)
    monitor = written(redis_server, json.dumps(documents["body"]))
    assert monitor.poll().queues[0].pending == 1  # No one value may fail a poll.
    assert_shows_or_explains(monitor)

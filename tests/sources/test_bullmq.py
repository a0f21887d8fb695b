"""BullMQ 4 to 6 and Bull, with their real workers."""

import json
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from qtop.errors import NotFound, Refused, Unavailable
from qtop.model import JobFilter
from tests.sources.systems import act, fields, named, polled_until
from tests.support import eventually
from tests.support.bullmq import RELEASES, Bull, age, target_of
from tests.support.installing import installed
from tests.support.redis_server import RedisServer

WATCHER = ["~bull:*", "+@read", "-keys", "+time", "+select", "+info"]


@pytest.fixture
def start(redis_server, stack):
    return lambda *release: stack.enter_context(Bull(redis_server, *release))


@pytest.fixture
def monitor(redis_server, watch):
    return watch(target_of(redis_server))


@pytest.fixture
def once(redis_server, watch):
    """A queue as a one-shot command sees it, with no earlier poll, once it has these fields."""
    one_shot = SimpleNamespace(poll=lambda: watch(target_of(redis_server)).poll())

    def queue(name, **wanted):
        values = tuple(wanted.values())
        return named(
            polled_until(one_shot, lambda snapshot: fields(named(snapshot)[name], *wanted) == values)
        )[name]

    return queue


def as_user(server, *rules):
    server.client.execute_command("ACL", "SETUSER", "qtop", "reset", "on", ">secret", *rules)
    return target_of(server).replace("//", "//qtop:secret@")


@pytest.mark.parametrize("release", RELEASES)
def test_counts_jobs_and_verdicts(redis_server, start, monitor, once, watch, release):
    bull = start(release)

    bull.add("unserved", {}, {"delay": 3600_000})
    oldest = bull.add("unserved", {"password": "hunter2hunter2"})
    starved = bull.add("unserved", {}, {"priority": 9})
    bull.add("unserved", {}, {"priority": 2}, 3)
    own = bull.queue("unserved", "getJobCounts")
    assert (own["waiting"] + own.get("prioritized", 0), own["delayed"]) == (5, 1)
    bull.add("unserved", {}, {"lifo": True})
    age(redis_server, oldest, "timestamp", 100)
    queue = once("unserved")
    assert fields(queue, "pending", "scheduled", "enqueued_total", "verdict") == (6, 1, 7, "no_workers")
    assert 100 <= queue.oldest_wait_s < 200
    age(redis_server, starved, "timestamp", 200)
    assert once("unserved").oldest_wait_s >= 200
    assert len(monitor.jobs(JobFilter(("pending",))).jobs) == 6
    [later] = monitor.jobs(JobFilter(("scheduled",))).jobs
    assert -3600 <= later.age_s < -3500
    assert "hunter2" not in str(monitor.job(oldest))

    bull.work("healthy", {"concurrency": 5})
    polled_until(monitor, lambda snapshot: "healthy" in named(snapshot))
    bull.add("healthy", {"n": 1}, {}, 300)
    polls = []
    eventually(lambda: polls.append(named(monitor.poll())["healthy"]) or polls[-1].processed == 300)
    # Until the first job has ended, there may be no evidence either way.
    proven = [each for each in polls if each.workers and each.processed]
    assert [each.evidence for each in proven if each.verdict not in ("ok", "saturated")] == []
    queue = once("healthy")
    assert fields(queue, "verdict", "workers", "idle_workers") == ("ok", 1, 1)
    assert queue.rate_out > 0
    assert fields(monitor.job("healthy:1"), "state", "attempts", "result") == (
        "processed",
        1,
        {"echo": {"n": 1}},
    )

    bull.work("storm")
    for number in range(8):
        dead = bull.add("storm", {"fail": f"no user {number}", "log": "looking"}, {"attempts": 2})
    queue = once("storm", dead=8, verdict="failing")
    assert queue.recent.failed == (8 if release == "bull" else 16)
    assert queue.newest_dead_s < 60
    assert [(group.task, group.count) for group in monitor.failures()] == [("send", 8)]
    assert [job.id for job in monitor.jobs(JobFilter(queue="storm", search="user 7 storm:8")).jobs] == [dead]
    job = monitor.job(dead)
    assert fields(job, "state", "error", "attempts", "max_attempts") == ("dead", "no user 7", 2, 2)
    assert job.output.startswith("looking\nlooking\nError: no user 7\n    at ")

    bull.work("retrying")
    bull.add("retrying", {"fail": "down"}, {"attempts": 3, "backoff": 3600_000}, 6)
    queue = once("retrying", failed=6, scheduled=0, verdict="failing")
    assert (queue.top_failure.error, queue.dead) == ("down", 0)
    retry, *others = monitor.jobs(JobFilter(("failed",))).jobs
    assert (len(others), monitor.job(retry.id).state, retry.age_s < -3500) == (5, "failed", True)
    [group] = (each for each in monitor.failures() if each.error == "down")
    assert (group.count, group.dead, 0 <= group.last_seen_s < 600) == (6, 0, True)

    doomed = start(release)
    hung = bull.add("hung", {"hang": True})
    doomed.work("hung")
    eventually(lambda: redis_server.client.exists(f"bull:{hung}:lock"))
    assert fields(once("hung"), "verdict", "processing", "idle_workers") == ("ok", 1, 0)
    age(redis_server, hung, "processedOn", 600)
    assert f"stuck: job {hung} (send) has run 10m" in once("hung").evidence
    [worker] = (each for each in monitor.poll().workers if each.queues == ("hung",))
    assert (worker.active_jobs, worker.jobs[0].id, monitor.job(hung).state) == (1, hung, "processing")
    doomed.kill()
    redis_server.client.delete(f"bull:{hung}:lock")  # As its expiry would.
    assert "was left running by a lost worker" in once("hung", verdict="no_workers").evidence

    bull.kill()
    watcher = watch(as_user(redis_server, *WATCHER, "+client|list"))
    assert len(watcher.poll().queues) == 5
    assert (len(watcher.jobs(JobFilter(), 1000).jobs), len(watcher.failures())) == (322, 2)
    assert watcher.job(dead).output
    assert redis_server.client.acl_log() == []


@pytest.mark.parametrize("release", RELEASES)
def test_actions_leave_what_real_workers_expect(redis_server, start, monitor, once, release):
    bull, client = start(release), redis_server.client
    bull.work("mail")
    bull.work("other")
    data = [{"fail": "down", "to": f"é{number}", "log": "hi", "big": 2**53 - 1} for number in range(5)]
    ids = [bull.add("mail", each) for each in data]
    bull.add("other", data[0])  # It has the same number.
    once("mail", dead=5)
    once("other", dead=1)
    bull.work("later")
    backing_off = bull.add("later", {"fail": "down"}, {"attempts": 2, "backoff": 3600_000})
    scheduled = bull.add("later", {}, {"delay": 3600_000})
    once("later", failed=1, scheduled=1)
    bull.mend()

    assert act(monitor, "retry", [backing_off, scheduled]) == 1
    once("later", processed=1, failed=0, scheduled=1)
    assert bull.ran() == [{"fail": "down"}]

    assert act(monitor, "retry", [ids[0], "mail:99", "mail:meta", "absent:1"]) == 1
    assert eventually(bull.ran) == [data[0]]
    once("mail", processed=1)
    assert act(monitor, "retry", [ids[0]]) == 0
    assert act(monitor, "discard", [ids[0], ids[1]]) == 1
    assert client.keys(f"bull:{ids[1]}*") == []
    assert (monitor.job(ids[0]).state, once("mail").dead, once("other").dead) == ("processed", 3, 1)

    assert (act(monitor, "pause", ["mail"]), act(monitor, "pause", ["mail"])) == (1, 0)
    assert bull.queue("mail", "isPaused") is True
    assert act(monitor, "retry", [ids[2]]) == 1
    with pytest.raises(Refused, match="is pending"):
        act(monitor, "discard", [ids[2]])
    bull.add("mail", {"n": 1})
    bull.add("mail", {"n": 2}, {"priority": 1})
    bull.add("other", {"n": 3})
    assert eventually(bull.ran) == [{"n": 3}]
    assert fields(once("mail"), "verdict", "pending") == ("paused", 3)
    bull.queue("mail", "resume")
    once("mail", processed=4)
    assert sorted(bull.ran(), key=str) == [data[2], {"n": 1}, {"n": 2}]

    bull.queue("mail", "pause")
    bull.add("mail", {"n": 4})
    assert act(monitor, "retry", [ids[3]]) == 1
    assert (act(monitor, "resume", ["mail"]), act(monitor, "resume", ["mail"])) == (1, 0)
    once("mail", processed=6)
    assert bull.ran() == [{"n": 4}, data[3]]

    act(monitor, "pause", ["mail"])
    bull.add("mail", {"n": 5}, {"priority": 1})
    bull.add("mail", {"n": 6}, {"delay": 1})
    act(monitor, "resume", ["mail"])
    once("mail", processed=8, pending=0, dead=1)

    bull.add("backlog", {}, {}, 3)
    act(monitor, "pause", ["backlog"])
    bull.work("backlog")
    once("backlog", workers=1, pending=3)
    act(monitor, "resume", ["backlog"])
    once("backlog", processed=3)
    with pytest.raises(NotFound, match="Did you mean"):
        act(monitor, "pause", ["mial"])
    assert client.keys("bull:mial*") == []


@pytest.mark.parametrize(("before", "after"), [(1500, 1200), (1200, 1500)])
def test_resuming_keeps_the_order_of_both_lists(redis_server, monitor, before, after):
    client, ids = redis_server.client, [str(number) for number in range(1, before + after + 1)]
    client.hset("bull:mail:meta", "opts.maxLenEvents", 10)
    client.lpush("bull:mail:wait", *ids[:before])
    act(monitor, "pause", ["mail"])
    client.lpush("bull:mail:wait", *ids[before:])  # As version 6 does.
    act(monitor, "resume", ["mail"])
    assert (client.lrange("bull:mail:wait", 0, -1), client.exists("bull:mail:paused")) == (ids[::-1], 0)


def test_limits_flows_and_events(redis_server, start, monitor, once, watch):
    bull = start()
    bull.queue("capped", "setGlobalConcurrency", 1)
    bull.work("capped", {"concurrency": 5})
    bull.work("limited", {"limiter": {"max": 1, "duration": 3600_000}})
    for name, data in {"capped": {"hang": True}, "limited": {}}.items():
        bull.add(name, data, {}, 2)
        age(redis_server, f"{name}:2", "timestamp", 100)
    assert "held by its concurrency limit of 1" in once("capped", pending=1, verdict="ok").evidence
    assert "held by a rate limit" in once("limited", processed=1, pending=1, verdict="ok").evidence

    bull.add("full", {"hang": True}, {}, 3)
    bull.work("full")
    bull.work("full")
    age(redis_server, "full:3", "timestamp", 100)
    once("full", workers=2, processing=2, idle_workers=0, verdict="ok")

    bull.work("flow")
    child = bull.flow("flow", {"fail": "no"})
    assert once("flow", dead=1).other_states == {"waiting-children": 1}
    assert [job.task for job in monitor.jobs(JobFilter(("scheduled",), "flow")).jobs] == ["whole"]
    for action in ("retry", "discard"):
        with pytest.raises(Refused, match="part of a flow"):
            act(monitor, action, [child])

    bull.listen("steps")
    bull.work("steps", {"name": "stepper"})
    bull.add("steps", {"putOff": True}, {}, 10)
    queue = once("steps", scheduled=10, processing=0)
    assert (queue.verdict, queue.recent.failed, queue.workers) == ("ok", 0, 1)
    assert "stepper" in [worker.name for worker in monitor.poll().workers]

    bull.work("tidy", {"concurrency": 10})
    bull.work("counted", {"metrics": {"maxDataPoints": 10}})
    bull.add("tidy", {}, {"removeOnComplete": True})
    once("tidy", pending=0, processing=0)
    assert named(monitor.poll())["tidy"].processed_total is None
    bull.add("tidy", {}, {"removeOnComplete": True}, 200)
    bull.add("counted", {}, {}, 3)
    once("tidy", pending=0, processing=0)
    assert fields(named(monitor.poll())["tidy"], "processed", "processed_total", "failed_total") == (
        0,
        200,
        0,
    )
    once("counted", processed_total=3)

    bull.work("denied")
    dead = bull.add("denied", {"fail": "no"})
    once("denied", dead=1)
    with pytest.raises(Refused, match="ZREM"):
        act(watch(as_user(redis_server, *WATCHER, "+eval", "+lpush")), "retry", [dead])
    assert fields(once("denied"), "dead", "pending") == (1, 0)


def test_a_frozen_worker_and_one_that_cannot_be_listed(redis_server, start, once, watch, qtop):
    bull, client = start(), redis_server.client
    bull.work("mail")
    eventually(lambda: client.exists("bull:mail:stalled-check"))
    first = bull.add("mail", {}, {"delay": 3600_000})
    bull.process.send_signal(signal.SIGSTOP)
    client.zadd("bull:mail:delayed", {"1": (client.time()[0] - 100) * 4096_000})
    queue = once("mail", verdict="not_consuming", pending=1, scheduled=0, workers=1)
    assert queue.oldest_wait_s >= 100

    blind = as_user(redis_server, *WATCHER)
    monitor = watch(blind)
    client.set("bull:mail:stalled-check", 1)
    snapshot = monitor.poll()
    assert (snapshot.workers, snapshot.summary.active, snapshot.alerts) == (None, None, [])
    assert fields(snapshot.queues[0], "workers", "verdict") == (None, "unknown")
    assert "workers" not in monitor.capabilities().abilities
    assert monitor.job(first).state == "pending"
    client.delete("bull:mail:stalled-check")
    checked = qtop("check", "--target", blind)
    assert (checked.returncode, "no sign of a worker" in checked.stdout) == (2, True)


def test_prefixes_databases_and_odd_names(redis_server, start, watch):
    bull, target = start("bullmq4", "{app}:jobs"), target_of(redis_server)
    for name in ("a", "a:b"):
        bull.work(name)
        bull.add(name, {"fail": name}, {"jobId": "x:y:z"})
    monitor = watch(target + "?prefix={app}:jobs")
    eventually(lambda: [fields(queue, "workers", "dead") for queue in monitor.poll().queues] == [(1, 1)] * 2)
    assert [monitor.job(f"{name}:x:y:z").error for name in ("a", "a:b")] == ["a", "a:b"]
    for wrong in (target, target.replace("/0", "/1") + "?prefix={app}:jobs"):
        with pytest.raises(Unavailable, match="database number"):
            watch(wrong).poll()


def test_a_replica_does_not_know_the_workers(redis_server, stack, watch, tmp_path):
    redis_server.client.config_set("repl-diskless-sync-delay", 0)
    redis_server.client.set("bull:mail:id", 1)
    (tmp_path / "replica").mkdir()
    replica = RedisServer(tmp_path / "replica", "--replicaof", "127.0.0.1", redis_server.port)
    stack.enter_context(replica)
    eventually(lambda: replica.client.info()["master_link_status"] == "up")
    assert watch(target_of(replica)).poll().workers is None


def test_an_unfinished_scan_is_not_ok(redis_server, monitor, monkeypatch):
    monkeypatch.setattr("qtop.sources.support.redis.scanning._FIRST_BUDGET_S", 0)
    redis_server.client.mset({f"cache:{number}": "" for number in range(10_000)})
    assert "still scanning" in monitor.poll().message


def test_a_python_worker_counts_once(redis_server, start, once, stack):
    home = installed("bullmq-py", [sys.executable, "-m", "pip", "install", "--target", ".", "bullmq==3.4.4"])
    program = f"""
import asyncio, bullmq
async def run(job, token): pass
async def main():
    bullmq.Worker("mail", run, {json.dumps({"connection": {"host": "127.0.0.1", "port": redis_server.port}})})
    await asyncio.Future()
asyncio.run(main())"""
    worker = stack.enter_context(subprocess.Popen([sys.executable, "-c", program], cwd=home))
    stack.callback(worker.kill)
    start().add("mail", {})
    assert once("mail", processed=1).workers == 1

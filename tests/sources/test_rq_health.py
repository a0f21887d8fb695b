"""RQ's incidents: each is named, and none is taken for another."""

import time
from datetime import timedelta

import psutil
import pytest
import rq
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from qtop.errors import Refused
from qtop.model import JobFilter
from tests.sources.systems import ago, fields, named, rules
from tests.support import eventually
from tests.support.redis_server import RQ_VERSIONS, Rq


def unregister(monitor, name):
    return monitor.perform(monitor.plan("unregister", [name])).done


def test_a_hash_that_a_killed_workers_horse_writes_again_is_stale(
    redis_server, rq_queue, stack, watch, tmp_path
):
    client, go = redis_server.client, tmp_path / "go"
    job = rq_queue.enqueue("tests.support.redis_jobs.wait_for_file", str(go))
    worker = stack.enter_context(Rq(redis_server)).start_worker("w1", "mail")
    stack.callback(go.touch)
    eventually(lambda: job.get_status() == "started" and psutil.Process(worker.pid).children())
    worker.kill()
    worker.wait()
    client.delete("rq:worker:w1")  # As its expiry would, 90 s later.
    go.touch()
    eventually(lambda: client.hget("rq:worker:w1", "successful_job_count"))
    assert client.ttl("rq:worker:w1") == -1

    rq_queue.enqueue("math.exp", 1)
    monitor = watch(redis_server.target)
    snapshot = monitor.poll()
    assert fields(snapshot.workers[0], "status", "queues", "processed") == ("stale", ("mail",), None)
    assert rules(snapshot) == ["no_workers", "stale_workers"]
    assert unregister(monitor, "w1") == 1
    assert client.exists("rq:worker:w1", "rq:workers", "rq:workers:mail") == 0


@pytest.mark.parametrize("ending", ["successor", "unregister"])
def test_the_last_worker_stays_stale_after_its_system_forgets_it(redis_server, watch, ending):
    client = redis_server.client

    def register(name, queue, silent_s):
        client.sadd("rq:queues", f"rq:queue:{queue}")
        client.sadd("rq:workers", f"rq:worker:{name}")
        client.hset(f"rq:worker:{name}", mapping={"last_heartbeat": ago(silent_s), "queues": queue})

    register("dead", "mail", 7200)
    register("other", "reports", 1)
    assert rules(watch(redis_server.target).poll()) == ["stale_workers"]
    client.srem("rq:workers", "rq:worker:dead")
    monitor = watch(redis_server.target)
    snapshot = monitor.poll()
    assert (rules(snapshot), fields(snapshot.summary, "active", "stale")) == (["stale_workers"], (1, 1))
    if ending == "successor":
        register("new", "mail", 1)
        assert monitor.poll().status == "ok"
        client.srem("rq:workers", "rq:worker:new")
    else:
        assert unregister(monitor, "dead") == 1
    assert watch(redis_server.target).poll().status == "ok"


@pytest.mark.parametrize(("silent_s", "status"), [(5, "active"), (600, "stale")])
def test_a_hash_with_no_expiry_goes_by_its_heartbeat(redis_server, watch, silent_s, status):
    redis_server.client.sadd("rq:workers", "rq:worker:w1")
    redis_server.client.hset("rq:worker:w1", "last_heartbeat", ago(silent_s))
    monitor = watch(redis_server.target)
    assert monitor.poll().workers[0].status == status
    if status == "stale":
        assert unregister(monitor, "w1") == 1
    else:
        with pytest.raises(Refused, match="to be alive"):
            unregister(monitor, "w1")


@pytest.mark.parametrize(
    "lost",
    [["rq:worker:w1"], ["rq:worker:w1", "rq:workers", "rq:workers:mail"]],
    ids=["evicted", "cleaned up"],
)
def test_a_worker_that_lost_its_hash_still_serves_its_queue(redis_server, rq_queue, stack, watch, lost):
    client = redis_server.client
    stack.enter_context(Rq(redis_server)).start_worker("w1", "mail")
    eventually(lambda: client.info("clients")["blocked_clients"])
    client.delete(*lost)
    first, _ = (rq_queue.enqueue("time.sleep", 100) for _ in range(2))
    eventually(lambda: first.get_status() == "started")
    assert client.hget("rq:worker:w1", "queues") is None
    snapshot = watch(redis_server.target).poll()
    assert fields(snapshot.workers[0], "queues", "status", "active_jobs") == (("mail",), "active", 1)
    assert (snapshot.queues[0].workers, snapshot.alerts) == (1, [])


def test_a_worker_that_has_just_left_does_not_serve_a_new_backlog(redis_server, rq_queue, stack, watch):
    job = rq_queue.enqueue("math.exp", 1)
    worker = stack.enter_context(Rq(redis_server)).start_worker("w1", "mail")
    eventually(lambda: job.get_status() == "finished")
    worker.terminate()
    eventually(lambda: not rq.Worker.count(rq_queue.connection))  # Its process may take a minute more.
    rq_queue.enqueue("math.exp", 2)
    assert rules(watch(redis_server.target).poll()) == ["no_workers"]


def test_a_queues_name_may_hold_a_comma(redis_server, rq_queue, watch):
    odd = rq.Queue("a,b", connection=rq_queue.connection)
    odd.enqueue("math.exp", 1)
    rq.Worker([rq_queue, odd], connection=odd.connection).register_birth()
    assert {queue.name: queue.workers for queue in watch(redis_server.target).poll().queues} == {
        "a,b": 1,
        "mail": 1,
    }


def test_jobs_at_the_front_do_not_hide_the_oldest(redis_server, rq_queue, watch):
    redis_server.client.hset(rq_queue.enqueue("math.exp", 0).key, "enqueued_at", ago(3600))
    for number in range(5):
        rq_queue.enqueue("math.exp", number, at_front=True)
    snapshot = watch(redis_server.target).poll()
    assert snapshot.queues[0].oldest_wait_s == pytest.approx(3600, abs=30)
    assert "wait" in rules(snapshot)


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(front=st.integers(0, 3000), back=st.integers(0, 3000))
def test_the_oldest_job_is_found_anywhere_in_few_commands(redis_server, watch, front, back):
    script = """for n = 1, ARGV[1] do
        redis.call('HSET', 'rq:job:' .. n, 'enqueued_at', ARGV[2] .. string.format('.%06dZ', n))
    end"""
    with redis_server.client.pipeline(transaction=False) as keys:
        keys.flushall().sadd("rq:queues", "rq:queue:mail")
        keys.rpush("rq:queue:mail", *map(abs, range(-front, back + 1)))
        keys.eval(script, 0, max(front, back), ago(60)[:19])
        keys.hset("rq:job:0", "enqueued_at", ago(3600)).config_resetstat().execute()
    assert watch(redis_server.target).poll().queues[0].oldest_wait_s == pytest.approx(3600, abs=30)
    assert redis_server.client.info("stats")["total_commands_processed"] < 300


def test_a_job_stranded_between_the_list_and_a_worker_is_waiting(redis_server, rq_queue, watch):
    redis_server.client.hset(rq_queue.enqueue("math.exp", 0).key, "enqueued_at", ago(3600))
    redis_server.client.lmove(rq_queue.key, rq_queue.intermediate_queue_key)
    rq.Worker([rq_queue], connection=rq_queue.connection).register_birth()
    assert rules(watch(redis_server.target).poll()) == ["wait"]


@pytest.mark.parametrize("version", RQ_VERSIONS[2:])
def test_rq_1_ids_may_hold_colons(redis_server, stack, watch, version):
    client, running = redis_server.client, f"site:{'a' * 32}"
    real = stack.enter_context(Rq(redis_server, version))
    real.call("fill_with_colons")
    real.start_worker("w1", "mail")
    eventually(lambda: client.hget(f"rq:job:{running}", "status") == "started")
    client.hset(f"rq:job:{running}", "started_at", ago(900))
    client.hset("rq:job:site::42", "enqueued_at", ago(900))
    monitor = watch(redis_server.target)
    assert rules(monitor.poll()) == ["dead_jobs", "stuck", "wait"]
    assert [job.id for job in monitor.jobs(JobFilter()).jobs] == [running, "site::42", "site::41"]
    assert monitor.failures()[0].error.startswith("ValueError: ")


def test_rq_schedulers_jobs_are_counted_listed_and_overdue(redis_server, watch):
    Rq(redis_server, packages=["rq-scheduler==0.14.0", "crontab==1.0.5"]).call("fill_rq_scheduler")
    monitor = watch(redis_server.target)
    snapshot = monitor.poll()
    queues = named(snapshot)
    assert fields(queues["mail"], "scheduled", "pending") == (5, 0)
    assert queues["mail"].oldest_wait_s == pytest.approx(3600, abs=30)
    assert ("wait", "mail") in [(alert.rule, alert.queue) for alert in snapshot.alerts]
    assert (queues["reports"].scheduled, queues["reports"].oldest_wait_s < 60) == (1, True)
    ages = {job.id: round(job.age_s, -2) for job in monitor.jobs(JobFilter(("scheduled",))).jobs}
    assert ages == {f"late-{number}": 3600 for number in range(5)} | {"repeating": -600}


def test_a_large_shared_schedule_is_divided_among_its_queues(redis_server, watch):
    script = """for n = 1, 9001 do
        redis.call('HSET', 'rq:job:' .. n, 'origin', n <= 6000 and 'early' or 'late')
        redis.call('ZADD', 'rq:scheduler:scheduled_jobs', ARGV[1] + n, n)
    end"""
    redis_server.client.eval(script, 0, time.time())
    counts = {queue.name: queue.scheduled for queue in watch(redis_server.target).poll().queues}
    assert sum(counts.values()) == 9001
    assert counts == pytest.approx({"early": 6000, "late": 3001}, rel=0.05)


@pytest.mark.parametrize("version", RQ_VERSIONS[::3])
def test_jobs_that_all_fail_and_await_a_retry_raise_an_alert(redis_server, rq_queue, stack, watch, version):
    client, monitor = redis_server.client, watch(redis_server.target)
    real = stack.enter_context(Rq(redis_server, version))
    for _ in range(4):
        rq_queue.enqueue("math.log", 0, retry=rq.Retry(2, interval=600))
    rq_queue.enqueue_in(timedelta(seconds=300), "math.exp", 0, retry=rq.Retry(2))
    real.start_worker("w1", "mail")
    eventually(lambda: client.zcard("rq:scheduled:mail") == 5)
    snapshot = monitor.poll()
    assert rules(snapshot) == ["failure_rate"]
    assert "every recent attempt failed, 4 or more; math.log" in snapshot.message
    rq_queue.enqueue("math.exp", 0)
    eventually(lambda: client.zcard("rq:finished:mail"))
    snapshot = monitor.poll()
    assert (snapshot.status, "4 awaiting retry" in snapshot.message) == ("ok", True)


def start(client, job_id, *, running_s, expires_in_s):
    job = {"status": "started", "origin": "mail", "description": "send()", "timeout": 3600}
    client.hset(f"rq:job:{job_id}", mapping=job | {"started_at": ago(running_s)})
    client.zadd("rq:wip:mail", {f"{job_id}:{'0' * 32}": time.time() + expires_in_s})


def test_a_stuck_job_is_named_among_hundreds_that_run(redis_server, rq_queue, watch):
    rq.Worker([rq_queue], connection=rq_queue.connection).register_birth()
    for number in range(300):
        start(redis_server.client, number, running_s=2000 if number == 250 else 5, expires_in_s=60)
    assert "stuck: job 250 (send)" in watch(redis_server.target).poll().message


def test_an_abandoned_job_raises_an_alert_and_is_listed(redis_server, rq_queue, watch):
    redis_server.client.sadd("rq:queues", rq_queue.key)
    start(redis_server.client, "lost", running_s=200, expires_in_s=-100)
    monitor = watch(redis_server.target)
    assert "no workers, and job lost (send) was left running" in monitor.poll().message
    rq.Worker([rq_queue], connection=rq_queue.connection).register_birth()
    snapshot = monitor.poll()
    assert (rules(snapshot), snapshot.queues[0].verdict) == (["stuck"], "stuck")
    assert "job lost (send) was left running by a lost worker" in snapshot.message
    assert monitor.job_ids(JobFilter(("processing",))) == ["lost"]


def test_a_job_that_counts_as_dead_is_listed_though_it_finished_after_all(redis_server, rq_queue, watch):
    job = rq_queue.enqueue("math.exp", 1)
    rq_queue.remove(job)
    job.set_status("finished")
    redis_server.client.zadd("rq:failed:mail", {job.id: time.time() + 600})
    monitor = watch(redis_server.target)
    assert named(monitor.poll())["mail"].dead == monitor.failures()[0].dead == 1
    assert [each.id for each in monitor.jobs(JobFilter(("dead",))).jobs] == [job.id]

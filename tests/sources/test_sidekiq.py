"""A real Sidekiq: its counts, its incidents, and what it makes of qtop's actions."""

import json
import time

import pytest

from qtop.errors import Refused
from qtop.model import JobFilter
from tests.sources.systems import act, age_polls, fields, named, polled_until, rules
from tests.support import eventually
from tests.support.sidekiq import Sidekiq, payload, push

ODD_ARGUMENTS = [9007199254740993, [], {}, 1.0, "é", {"password": "hunter2hunter2"}]


@pytest.fixture
def sidekiq(redis_server, stack):
    return stack.enter_context(Sidekiq(redis_server))


def test_counts_failures_and_actions(sidekiq, redis_server, watch):
    client = sidekiq.client
    later, kept = sidekiq.ruby(f"""
        arguments = JSON.parse('{json.dumps(ODD_ARGUMENTS)}')
        Charge.set(retry: 0).perform_async(*arguments)
        [1, 2].each {{ |order| Charge.set(retry: 0).perform_async(order) }}
        Charge.perform_async(3)
        3.times {{ Note.set(queue: "unserved").perform_async }}
        [Note.perform_in(3600, "later"), Note.perform_in(3600, "kept")]""")
    _, identity = sidekiq.start("mail", "pay")
    eventually(lambda: client.get("stat:failed") == "4")

    reader = watch(redis_server.reader(sidekiq.target))
    snapshot = polled_until(reader, lambda snapshot: not snapshot.summary.active_jobs)
    own = sidekiq.ruby("s = Sidekiq::Stats.new; [s.enqueued, s.scheduled_size, s.retry_size, s.dead_size]")
    states = "pending", "scheduled", "failed", "dead"
    assert (
        [sum(getattr(queue, state) for queue in snapshot.queues) for state in states] == own == [3, 2, 1, 3]
    )
    assert fields(snapshot.totals, "processed", "failed") == (0, 4)
    assert fields(snapshot.workers[0], "id", "queues", "concurrency") == (identity, ("mail", "pay"), 2)
    verdicts = {queue.name: queue.verdict for queue in snapshot.queues}
    assert verdicts == {"unserved": "no_workers", "pay": "failing", "mail": "ok"}
    [group] = reader.failures()
    assert fields(group, "task", "count", "dead") == ("Charge", 4, 3)
    assert 0 <= group.last_seen_s <= group.first_seen_s < 600
    [odd] = reader.jobs(JobFilter(search="9007199254740993")).jobs
    assert "hunter2" not in str(odd)
    assert "sidekiq_jobs.rb" in reader.job(odd.id).output
    with pytest.raises(Refused, match="actions also"):
        act(reader, "retry", [odd.id])
    assert client.zcard("dead") == 3

    monitor = watch(sidekiq.target)
    client.set("mended", 1)
    assert [act(monitor, "retry", [odd.id]) for _ in range(2)] == [1, 0]
    assert json.dumps(eventually(sidekiq.ran)) == json.dumps([ODD_ARGUMENTS])
    assert (act(monitor, "retry", [kept]), act(monitor, "run_now", [later])) == (0, 1)
    assert act(monitor, "retry", JobFilter(("failed",))) == 1
    assert act(monitor, "discard", JobFilter(("dead",), search="[2]")) == 1
    eventually(lambda: len(sidekiq.ran()) == 3)
    assert sorted(map(str, sidekiq.ran()[1:])) == ["['later']", "[3]"]
    assert [job.args for job in monitor.jobs(JobFilter(("failed", "dead", "scheduled"))).jobs] == [
        [1],
        ["kept"],
    ]
    with pytest.raises(Refused, match="is pending"):
        act(monitor, "discard", JobFilter(queue="unserved"))


def test_a_quiet_process_serves_no_queue_and_a_killed_one_loses_its_jobs(sidekiq, watch, qtop):
    client, monitor = sidekiq.client, watch(sidekiq.target)
    job = sidekiq.ruby("Hang.perform_async(1)")
    process, identity = sidekiq.start("mail")
    snapshot = polled_until(monitor, lambda snapshot: snapshot.workers[0].jobs)
    assert (snapshot.workers[0].jobs[0].id, snapshot.alerts) == (job, [])
    monitor.settings.alerts.stuck = 0.1
    assert f"job {job} (Hang) has run" in polled_until(monitor, lambda snapshot: snapshot.alerts).message
    monitor.settings.alerts.stuck = 300

    assert qtop("quiet", identity, "--yes", "--target", sidekiq.target).stdout.startswith("Quieted worker")
    assert polled_until(monitor, lambda snapshot: snapshot.workers[0].quiet).queues[0].verdict == "ok"
    assert " quiet " in qtop("workers", "--target", sidekiq.target).stdout
    process.kill()
    process.wait()
    push(client, "mail", payload())
    assert monitor.poll().message.startswith("mail: no workers (1 quiet), 1 pending")

    client.delete("queue:mail")
    client.expire(identity, 20)  # As after 40 s of silence.
    snapshot = watch(sidekiq.target).poll()
    assert rules(snapshot) == ["no_workers", "stuck", "stale_workers"]
    assert fields(snapshot.queues[0], "processing", "other_states") == (0, {"lost": 1})
    for action in ("quiet", "unregister"):
        with pytest.raises(Refused):
            act(monitor, action, [identity])

    client.delete(identity, f"{identity}:workers", f"{identity}:work")
    [lost] = [alert.message for alert in monitor.poll().alerts if alert.rule == "stuck"]
    assert "1 job lost" in lost
    assert job in lost
    assert monitor.job(job).args == [1]
    assert act(monitor, "unregister", [identity]) == 1
    assert monitor.poll().alerts == []


def test_a_busy_process_is_healthy_until_its_jobs_fail_without_a_trace(sidekiq, watch):
    client, monitor = sidekiq.client, watch(sidekiq.target)
    sidekiq.start("mail")
    push(
        client, "mail", *(payload(str(n), age_s=100, args=[False], **{"class": "Relay"}) for n in range(2000))
    )
    failures = {
        payload(f"f{n}", failed_at=time.time(), error_class="E"): time.time() + 3600 for n in range(5)
    }
    client.zadd("retry", failures)
    eventually(lambda: client.llen("queue:mail") and int(client.get("stat:processed") or 0))
    assert monitor.poll().alerts == []
    age_polls(monitor, 30)
    client.ltrim("queue:mail", 10, -1)  # Or the jobs that each thread has in hand could pass for growth.
    snapshot = polled_until(monitor, lambda snapshot: snapshot.totals.processed > 300)
    assert (snapshot.alerts, named(snapshot)["mail"].verdict) == ([], "ok")
    assert snapshot.totals.rate_out > 0

    client.delete("queue:mail", "retry")
    push(
        client, "mail", *(payload(str(n), args=[True], retry=False, **{"class": "Relay"}) for n in range(50))
    )
    snapshot = polled_until(monitor, lambda snapshot: snapshot.alerts)
    assert (rules(snapshot), client.exists("retry", "dead")) == (["failure_rate"], 0)
    assert "% failing" in snapshot.message

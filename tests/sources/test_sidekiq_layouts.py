"""What Sidekiq 7 and 8, Active Job and redis-namespace write, and data that is large or damaged."""

import json
import subprocess
import time
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given

from qtop.errors import Refused
from qtop.model import UNKNOWN_QUEUE, HistoryFilter, JobFilter
from tests.sources.systems import act, age_polls, fields, monitor_of, named, rules
from tests.sources.test_fuzzing import assert_shows_everything, assert_shows_or_explains, damaged, fuzz
from tests.support import QTOP
from tests.support.sidekiq import payload, push, write_process

SIX = {"concurrency": 5, "queues": ["mail", "pdf"]}
SEVEN = SIX | {"version": "7.3.10", "weights": [{"mail": 0}, {"pdf": 0}], "embedded": False}
EIGHT = {
    "version": "8.1.7",
    "capsules": {
        "default": {"concurrency": 4, "mode": "strict", "weights": {"mail": 0}},
        "single": {"concurrency": 1, "mode": "strict", "weights": {"pdf": 0}},
    },
}


@pytest.fixture
def client(redis_server):
    return redis_server.client


@pytest.fixture
def target(redis_server):
    return f"sidekiq+{redis_server.url}"


@pytest.fixture
def monitor(target, watch):
    return watch(target)


@pytest.mark.parametrize("info", [SEVEN, EIGHT], ids=["7", "8"])
def test_a_full_capsule_is_busy_while_another_ignores_its_queue(client, monitor, info):
    write_process(client, info, running=[("pdf", 100)], clock_ahead_s=-500)
    for queue in ("mail", "pdf"):
        push(client, queue, payload(queue=queue, age_s=90))
    snapshot = monitor.poll()
    assert fields(snapshot.workers[0], "queues", "concurrency", "status") == (("mail", "pdf"), 5, "active")
    assert snapshot.workers[0].jobs[0].running_s == pytest.approx(100, abs=20)
    assert {queue.name: queue.verdict for queue in snapshot.queues} == {"mail": "not_consuming", "pdf": "ok"}


def test_an_embedded_process_cannot_be_quieted(client, monitor):
    write_process(client, EIGHT | {"embedded": True})
    with pytest.raises(Refused, match="embedded"):
        act(monitor, "quiet", ["web1:7:abc"])
    assert not client.exists("web1:7:abc-signals")


@pytest.mark.parametrize("in_unit", [float, lambda seconds: int(seconds * 1000)], ids=["seconds", "ms"])
def test_times_are_read_and_written_in_the_jobs_own_unit(client, monitor, in_unit):
    then = in_unit(time.time() - 1000)
    push(client, "mail", payload(enqueued_at=then), payload("new"))
    client.zadd("dead", {payload("b", "pay", created_at=then, retry_count=25): time.time() - 90_000})
    snapshot = monitor.poll()
    assert named(snapshot)["mail"].oldest_wait_s == pytest.approx(1000, abs=60)
    assert {alert.rule: alert.severity for alert in snapshot.alerts}["dead_jobs"] == "warning"
    assert act(monitor, "retry", ["b"]) == 1
    job = json.loads(client.lindex("queue:pay", 0))
    assert (type(job["enqueued_at"]), job["retry_count"]) == (type(then), 24)
    assert job["enqueued_at"] == pytest.approx(in_unit(time.time()), rel=1e-7)


@pytest.mark.parametrize(
    "wrapper", ["ActiveJob::QueueAdapters::SidekiqAdapter::JobWrapper", "Sidekiq::ActiveJob::Wrapper"]
)
def test_active_jobs_show_their_own_class_and_arguments(client, monitor, wrapper):
    def active_job(name, *arguments):
        return payload(
            name, args=[{"job_class": name, "arguments": arguments}], wrapped=name, **{"class": wrapper}
        )

    user = {"_aj_globalid": "gid://shop/User/7"}
    push(
        client,
        "mail",
        active_job(
            "SyncJob",
            user,
            {"token": "hunter2hunter2", "full": True, "_aj_ruby2_keywords": ["token", "full"]},
        ),
        active_job(
            "ActionMailer::MailDeliveryJob",
            "UserMailer",
            "welcome",
            "deliver_now",
            {"args": [user], "_aj_symbol_keys": ["args"]},
        ),
        payload("secret", args=[1, "ciphertext"], encrypt=True),
    )
    sync, mail, encrypted = monitor.jobs(JobFilter()).jobs
    assert (sync.task, sync.args, sync.kwargs["full"]) == ("SyncJob", ["gid://shop/User/7"], True)
    assert "hunter2" not in str(sync)
    assert fields(mail, "task", "args", "kwargs") == (
        "UserMailer#welcome",
        [],
        {"args": ["gid://shop/User/7"]},
    )
    assert encrypted.args == [1, "[encrypted data]"]


def test_a_namespace_holds_every_key(client, target, watch):
    write_process(client, SIX, running=[("mail", 1)])
    client.zadd("dead", {payload(): time.time()})
    for key in list(client.scan_iter()):
        client.rename(key, f"shop:{key}")
    monitor = watch(f"{target}?prefix=shop")
    assert fields(named(monitor.poll())["mail"], "workers", "processing", "dead") == (1, 1, 1)
    assert (act(monitor, "retry", ["a"]), act(monitor, "quiet", ["web1:7:abc"])) == (1, 1)
    assert client.exists("shop:queue:mail", "shop:queues", "shop:web1:7:abc-signals") == 3


def test_overdue_scheduled_jobs_count_as_waiting(client, monitor):
    write_process(client, SIX)
    client.zadd("schedule", {payload(): time.time() - 400, payload("b", "pdf"): time.time() + 400})
    snapshot = monitor.poll()
    assert (rules(snapshot), named(snapshot)["pdf"].verdict) == (["wait"], "ok")
    assert snapshot.message.startswith("mail: scheduled jobs are overdue by 6m")


@pytest.mark.parametrize(
    ("info", "key"), [(SEVEN, "j|%Y%m%d|%-H:%-M"), (EIGHT, "j|%y%m%d|%-H:%M")], ids=["7", "8"]
)
def test_one_poll_finds_a_failing_class_among_healthy_ones(client, monitor, info, key):
    write_process(client, info)
    minute = {"Note|p": 6000, "Note|f": 9, "Note|ms": 77, "Sync|p": 8, "Sync|f": 8}
    for minutes in (-1, 0, 1):  # A poll reads the last minute and this one, which may end meanwhile.
        client.hset((datetime.now(UTC) + timedelta(minutes=minutes)).strftime(key), mapping=minute)
    snapshot = monitor.poll()
    assert snapshot.message.startswith("Sync: 100% failing, 16 in ")
    assert snapshot.totals.rate_out * snapshot.totals.recent.window_s == pytest.approx(2 * 5991, abs=1)


def test_rates_leave_out_failures_and_wait_for_enough_beats(client, target, stack):
    monitor = stack.enter_context(monitor_of(target))
    write_process(client, SIX)
    client.mset({"stat:processed": 1000, "stat:failed": 100})
    assert monitor.poll().totals.recent is None
    age_polls(monitor, 6)
    assert monitor.poll().totals.rate_out is None
    age_polls(monitor, 594)
    client.mset({"stat:processed": 7100, "stat:failed": 200})
    snapshot = monitor.poll()
    assert (snapshot.totals.rate_out, snapshot.alerts) == (pytest.approx(10, rel=0.1), [])


def test_a_first_check_of_sidekiq_6_waits_for_a_beat_if_jobs_failed_today(client, target, qtop, monitor):
    write_process(client, SIX)
    client.mset({"stat:processed": 90, "stat:failed": 90, f"stat:failed:{datetime.now(UTC):%Y-%m-%d}": 90})
    hurried = qtop("check", "--target", target, "--timeout", "6")
    assert (hurried.returncode, "not yet seen whether jobs fail" in hurried.stdout) == (3, True)
    client.mset({"stat:processed": 200, "stat:failed": 190})
    patient = qtop("check", "--target", target, "--timeout", "60")
    assert (patient.returncode, "all queues together: 91% failing, 100 in" in patient.stdout) == (1, True)
    rows = monitor.past.history(HistoryFilter(since=time.time() - 600)).rows
    assert (sum(row.processed or 0 for row in rows), sum(row.failed or 0 for row in rows)) == (10, 100)


def test_a_large_set_is_divided_by_a_sample_and_any_job_in_it_is_found(client, monitor):
    soon = time.time() + 3600
    client.zadd("schedule", {payload(f"j{n}x", "mail" if n % 4 else "pdf"): soon + n for n in range(12_000)})
    queues = named(monitor.poll())
    assert (queues["mail"].scheduled, queues["pdf"].scheduled) == (9000, 3000)
    assert act(monitor, "discard", ["j11999x", "j5x", "j5"]) == 2
    assert monitor.job("j11998x").state == "scheduled"
    assert sum(queue.scheduled for queue in monitor.poll().queues) == 11_998


def test_a_queue_that_a_sample_misses_is_unknown_until_a_later_one_finds_it(client, monitor, monkeypatch):
    monkeypatch.setattr("qtop.sources.systems.sidekiq.sets._BUDGET_S", 0)
    monkeypatch.setattr("qtop.sources.support.samples._LONGEST_KEPT_S", 0)
    client.sadd("queues", "mail", "pay")
    late = time.time() + 9000
    client.zadd(
        "retry", {payload(str(n), "pay" if 110 <= n < 190 else "mail"): late - n for n in range(4000)}
    )
    assert named(monitor.poll())["pay"].failed is None
    assert named(monitor.poll())["pay"].verdict == "no_workers"


def test_a_pause_is_believed_only_while_a_process_heeds_it(client, monitor):
    client.sadd("paused", "mail")
    push(client, "mail", payload("a"), payload("b"))
    assert rules(monitor.poll()) == ["no_workers"]
    write_process(client, SIX)
    assert named(monitor.poll())["mail"].verdict == "paused"
    client.rpop("queue:mail")
    assert named(monitor.poll())["mail"].paused is False


def test_a_cause_that_is_going_on_leads_and_otherwise_the_commoner(client, target, watch):
    def add(key, count, error, ago_s):
        at = time.time() - ago_s
        client.delete(key)
        jobs = (payload(f"{error}{n}", error_class=error, failed_at=at) for n in range(count))
        client.zadd(key, dict.fromkeys(jobs, at if key == "dead" else at + 9000))
        return watch(target).poll().queues[0].top_failure.error

    add("dead", 30, "Old", 900)
    assert (add("retry", 2, "New", 1), add("dead", 30, "Many", 5), add("retry", 40, "More", 9)) == (
        "New",
        "Many",
        "More",
    )


def test_a_payload_that_is_not_json_can_only_be_discarded(client, monitor):
    client.zadd("dead", {b"\xff{oops": time.time()})
    [job] = monitor.jobs(JobFilter()).jobs
    assert (job.task, named(monitor.poll())[UNKNOWN_QUEUE].dead) == ("(unreadable)", 1)
    with pytest.raises(Refused, match="unreadable"):
        act(monitor, "retry", [job.id])
    assert (act(monitor, "discard", [job.id]), client.zcard("dead")) == (1, 0)


_FAILURE = {
    "error_class": "E",
    "error_message": "no",
    "error_backtrace": "eJw=",
    "retry_count": 1,
    "failed_at": 1.5,
}
_WRAPPED = {"class": "Wrapper", "args": [{"job_class": "A", "arguments": [{"_aj_symbol_keys": ["a"]}]}]}
DOCUMENTS = {
    "job": json.loads(payload(queue="a", **_FAILURE, **_WRAPPED)),
    "info": {
        "started_at": 1,
        "pid": 1,
        "queues": ["a"],
        "weights": [{"a": 0}],
        "capsules": {"a": {"weights": {"a": 0}, "concurrency": 1}},
    },
    "work": {"queue": "a", "run_at": 1, "payload": payload()},
    "hash": {"beat": 1, "busy": 1},
    "count": 1,
}


def written(client, target, documents):
    job, count = json.dumps(documents["job"]), json.dumps(documents["count"])
    fields = documents["hash"] if isinstance(documents["hash"], dict) else {}
    with client.pipeline() as keys:
        keys.flushall().sadd("queues", "a").lpush("queue:a", job).sadd("processes", "p")
        keys.hset(
            "p",
            "info",
            json.dumps(documents["info"]),
            {json.dumps(k)[1:-1]: json.dumps(v) for k, v in fields.items()},
        )
        keys.expire("p", 60).hset("p:work", "t", json.dumps(documents["work"]))
        keys.mset({"stat:processed": count, "stat:failed": count})
        for name in ("dead", "retry", "schedule"):
            keys.zadd(name, {job: 1})
        keys.execute()
    return monitor_of(target)


def test_undamaged_keys_are_shown_in_full(client, target):
    states = {"pending", "processing", "scheduled", "failed", "dead"}
    assert_shows_everything(written(client, target, DOCUMENTS), "a", states)


@fuzz
@given(documents=damaged(DOCUMENTS))
def test_damaged_keys(client, target, monkeypatch, documents):
    monkeypatch.setattr("qtop.sources.systems.sidekiq.queues._SECOND_LOOK_S", 0)
    monitor = written(client, target, documents)
    assert named(monitor.poll())["a"].pending == 1  # No one value may fail a poll.
    assert_shows_or_explains(monitor)


def test_a_long_list_is_whole_though_its_reader_removes_the_jobs(client, target):
    push(client, "mail", *(payload(f"{number:024x}") for number in range(2100)))
    command = [QTOP, "jobs", "--state", "pending", "--limit", "0", "--target", target]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as listing:
        assert listing.stdout.readline().startswith(b"Id")
        client.delete("queue:mail")
        assert len(listing.stdout.readlines()) == 2100

import signal
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
import rq
import trustme

from qtop.errors import BadInput, Refused, Unavailable
from qtop.model import JobFilter
from tests.sources.systems import ago, fields, monitor_of, named, rules
from tests.support import eventually, free_port
from tests.support.redis_server import RQ_VERSIONS, RedisServer, Rq


@pytest.fixture(scope="module", params=RQ_VERSIONS, ids="RQ {}".format)
def fleet(request, tmp_path_factory):
    """Real workers that have done all they can. Tests only look at it."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server, Rq(server, request.param) as real:
        assert real.call("fill") == request.param
        real.start_worker("mailer", "mail", "spare")
        real.start_worker("sleeper", "slow")
        client = server.client
        eventually(
            lambda: (
                client.hmget("rq:worker:mailer", "failed_job_count", "state") == ["5", "idle"]
                and client.hget("rq:job:sleeper", "status") == "started"
            )
        )
        with monitor_of(server.target) as monitor:
            yield SimpleNamespace(server=server, real=real, monitor=monitor)


def test_figures_are_those_that_rq_reports(fleet):
    snapshot, theirs = fleet.monitor.poll(), fleet.real.call("report")
    queues = named(snapshot)
    assert queues.keys() == {*theirs["queues"], "spare"} == {"mail", "slow", "bulk", "spare"}
    for name, counts in theirs["queues"].items():
        assert {key: getattr(queues[name], key) for key in counts} == counts
    assert {worker.id for worker in snapshot.workers} == theirs["workers"].keys() == {"mailer", "sleeper"}
    for worker in snapshot.workers:
        expected = theirs["workers"][worker.id]
        assert fields(worker, *expected) == (tuple(expected["queues"]), *[*expected.values()][1:])
        assert 0 <= worker.last_seen_s <= worker.uptime_s < 100
    assert queues["bulk"].other_states == {"deferred": 1}
    assert queues["mail"].failed is None
    jobs = {worker.id: [job.id for job in worker.jobs] for worker in snapshot.workers}
    assert jobs == {"mailer": [], "sleeper": ["sleeper"]}


def test_verdicts_name_the_cause(fleet):
    queues = named(fleet.monitor.poll())
    assert [queues[name].verdict for name in ("bulk", "mail", "slow")] == ["no_workers", "failing", "ok"]
    assert "4 dead jobs; tests.support.redis_jobs.send: ConnectionError: 550" in queues["mail"].evidence
    assert fields(queues["slow"].running[0], "id", "worker", "warn_after_s") == ("sleeper", "sleeper", 500)


def test_jobs_of_every_state_are_listed(fleet):
    def ids(state):
        return [job.id for job in fleet.monitor.jobs(JobFilter(states=(state,))).jobs]

    assert ids("pending") == [f"bulk-{number}" for number in range(7)]
    assert ids("dead") == ["bad-2", "bad-1", "bad-0", "kept"]
    assert ids("scheduled") == ["later", "retrying"]
    assert (ids("processing"), ids("cancelled"), len(ids("processed"))) == (["sleeper"], ["bulk-7"], 2)
    assert -3600 <= fleet.monitor.job("later").age_s < -3500


def test_a_dead_job_shows_its_call_and_traceback_without_secrets(fleet):
    job = fleet.monitor.job("bad-1")
    assert (job.args, job.kwargs) == (["bad1@example.com"], {"password": "***"})
    assert job.error == "ConnectionError: 550 no mailbox bad1@example.com for login ***"
    assert job.output.startswith("Traceback")
    assert "hunter2" not in repr((job, fleet.monitor.poll(), fleet.monitor.failures()))


def test_failures_are_grouped_by_cause(fleet):
    mailbox, root = fleet.monitor.failures()
    assert (mailbox.count, mailbox.dead, mailbox.queues) == (3, 3, ["mail"])
    assert (root.task, root.count) == ("math.sqrt", 1)
    assert root.error.startswith("ValueError: ")
    assert [job.id for job in fleet.monitor.jobs(JobFilter(cause=root.cause)).jobs] == ["kept"]


def test_watching_needs_no_right_to_write(fleet, watch, monkeypatch):
    client = fleet.server.client
    client.execute_command(
        "ACL", "SETUSER", "viewer", "on", ">see", "~rq:*", "+@read", "-keys", "+time", "+select"
    )
    client.acl_log_reset()
    monkeypatch.setenv("QTOP_TOKEN", "see")
    monitor = watch(fleet.server.target.replace("//", "//viewer@"))
    assert monitor.poll().summary.total == 2
    assert (len(monitor.jobs(JobFilter()).jobs), len(monitor.failures())) == (17, 2)
    assert [
        entry["object"] for entry in client.acl_log() if not entry["object"].startswith(("client|", "info"))
    ] == []


@pytest.mark.parametrize("version", RQ_VERSIONS[::2])
def test_only_a_dead_worker_can_be_unregistered(redis_server, stack, watch, version):
    real, client = stack.enter_context(Rq(redis_server, version)), redis_server.client
    client.sadd("rq:queues", "rq:queue:mail")
    worker = real.start_worker("w1", "mail")
    eventually(lambda: client.hget("rq:worker:w1", "state") == "idle")
    monitor = watch(redis_server.target)
    with pytest.raises(Refused, match=r"w1 to be alive.*stale within 4\d\ds"):
        monitor.perform(monitor.plan("unregister", ["w1"]))

    real.kill(worker)
    client.pexpire("rq:worker:w1", 1)
    [stale] = eventually(lambda: [each for each in monitor.poll().workers if each.status == "stale"])
    assert fields(stale, "queues", "processed", "last_seen_s") == (("mail",), None, None)
    assert monitor.perform(monitor.plan("unregister", ["w1", "unknown"])).done == 1
    assert client.exists("rq:workers", "rq:workers:mail") == 0


@pytest.mark.parametrize(
    "options",
    [
        {"password": "hunter2." + "long" * 30 + ".hunter2"},
        {"password": "hunter2", "description": "Sync https://ann:hunter2@example.com/feed"},
    ],
    ids=["cut short by RQ", "in a description of its own"],
)
def test_a_secret_is_masked_however_the_job_is_described(redis_server, rq_queue, watch, options):
    job_id = rq_queue.enqueue("tests.support.redis_jobs.send", "bad@example.com", **options).id
    with Rq(redis_server) as real:
        real.start_worker("w1", "mail")
        eventually(lambda: rq_queue.connection.exists(f"rq:results:{job_id}", "rq:failed:mail") == 2)
    monitor = watch(redis_server.target)
    assert monitor.job(job_id).error.endswith("for login ***")
    assert "hunter2" not in repr((monitor.job(job_id), monitor.poll(), monitor.failures()))


def test_expired_members_are_not_counted_or_cleaned_up(redis_server, rq_queue, watch):
    client, now = redis_server.client, time.time()
    ids = [rq_queue.enqueue("math.exp", number).id for number in range(3)]
    client.delete(rq_queue.key)
    for job_id in ids:
        client.hset(f"rq:job:{job_id}", "status", "failed")
    client.zadd("rq:failed:mail", dict(zip(ids, (now - 5, now + 500, -1), strict=True)))
    client.zadd("rq:wip:mail", {"lost:1": now - 5})
    monitor = watch(redis_server.target)
    assert fields(monitor.poll().queues[0], "dead", "processing", "other_states") == (2, 0, {"abandoned": 1})
    assert monitor.source.job_ids(JobFilter(states=("dead",))) == ids[1:]
    assert (client.zcard("rq:failed:mail"), client.zcard("rq:wip:mail")) == (3, 1)


def test_backlog_held_by_a_rate_limit_is_pending(redis_server, rq_queue, watch):
    for number in range(4):
        rq_queue.enqueue("math.exp", number, rate_limit=rq.RateLimit("api", 1))
    monitor = watch(redis_server.target)
    assert fields(monitor.poll().queues[0], "pending", "claimable") == (4, 1)
    rq.Worker([rq_queue], connection=rq_queue.connection).register_birth()
    assert "3 held by a rate limit" in monitor.poll().queues[0].evidence
    assert len(monitor.jobs(JobFilter(states=("pending",), queue="mail")).jobs) == 4
    assert monitor.jobs(JobFilter(queue="other")).jobs == []


def test_an_overdue_schedule_counts_as_waiting(redis_server, rq_queue, watch):
    rq_queue.enqueue_at(datetime.now(UTC) - timedelta(hours=1), "math.exp", 1)
    snapshot = watch(redis_server.target).poll()
    assert snapshot.queues[0].oldest_wait_s == pytest.approx(3600, abs=30)
    assert rules(snapshot) == ["no_workers", "wait"]


def test_suspension_pauses_every_queue(redis_server, rq_queue, watch):
    rq_queue.enqueue("math.exp", 1)
    rq.suspension.suspend(rq_queue.connection)
    assert watch(redis_server.target).poll().queues[0].verdict == "paused"


@pytest.mark.parametrize(("silent_s", "verdict"), [(0, "ok"), (60, "not_consuming")])
def test_a_worker_between_two_jobs_is_not_idle(redis_server, rq_queue, watch, silent_s, verdict):
    redis_server.client.hset(rq_queue.enqueue("math.exp", 1).key, "enqueued_at", ago(100))
    worker = rq.Worker([rq_queue], connection=rq_queue.connection)
    worker.register_birth()
    redis_server.client.hset(worker.key, mapping={"state": "idle", "last_heartbeat": ago(silent_s)})
    monitor = watch(redis_server.target)
    assert [monitor.poll().queues[0].verdict for _ in range(3)] == [verdict] * 3


def test_odd_keys_do_not_fail_a_poll(redis_server, rq_queue, watch):
    rq_queue.enqueue("math.exp", 1)
    client = rq_queue.connection
    client.sadd("rq:workers", "rq:worker:text", "rq:worker:odd", b"rq:worker:\xff")
    client.set("rq:worker:text", "not a hash")
    client.hset("rq:worker:odd", mapping={"pid": "x", "birth": "soon", "failed_job_count": "-1"})
    client.expire("rq:worker:odd", 100)
    client.set("rq:failed:mail", "not a set")
    client.rpush(rq_queue.key, "vanished")
    monitor = watch(redis_server.target)
    odd, *others = monitor.poll().workers
    assert fields(odd, "status", "pid", "uptime_s", "failed") == ("active", None, None, None)
    assert [worker.status for worker in others] == ["stale", "stale"]
    assert len(monitor.jobs(JobFilter()).jobs) == 1


def test_another_prefix_must_be_named(redis_server, stack, watch):
    stack.enter_context(Rq(redis_server, RQ_KEY_PREFIX="{shop}:rq")).call("fill")
    assert named(watch(redis_server.target + "?prefix={shop}:rq").poll())["bulk"].pending == 7
    with pytest.raises(Unavailable, match="no RQ queues or workers under the prefix 'rq'"):
        watch(redis_server.target).poll()


def test_a_rotated_password_is_read_again_and_never_shown(redis_server, rq_queue, watch, tmp_path):
    rq_queue.enqueue("math.exp", 1)
    redis_server.client.config_set("requirepass", "new-secret")
    token = tmp_path / "token"
    token.write_text("old-secret")
    monitor = watch(redis_server.target, token_file=str(token))
    for refused in (
        monitor,
        watch(redis_server.target),
        watch(redis_server.target.replace("//", "//:old-secret@")),
    ):
        with pytest.raises(Refused, match="refused the login") as raised:
            refused.poll()
        assert "old-secret" not in str(raised.value)
    token.write_text("new-secret")
    assert monitor.poll().queues[0].pending == 1


def test_a_missing_permission_is_named(redis_server, rq_queue, watch):
    rq_queue.enqueue("math.exp", 1)
    redis_server.client.execute_command("ACL", "SETUSER", "narrow", "on", "nopass", "~other:*", "+@all")
    with pytest.raises(Refused, match="no permissions to access"):
        watch(redis_server.target.replace("//", "//narrow@")).poll()


def test_it_recovers_from_a_hang_and_a_restart(redis_server, rq_queue, watch, monkeypatch):
    monkeypatch.setattr("qtop.sources.support.redis.pools.TIMEOUT_S", 0.5)
    rq_queue.enqueue("math.exp", 1)
    rq_queue.connection.save()
    monitor = watch(redis_server.target)
    monitor.poll()
    redis_server.process.send_signal(signal.SIGSTOP)
    with pytest.raises(Unavailable, match="did not answer"):
        monitor.poll()
    redis_server.stop()
    with pytest.raises(Unavailable, match="Connection refused"):
        monitor.poll()
    redis_server.start()
    assert monitor.poll().queues[0].pending == 1


def test_tls_checks_the_certificate(stack, tmp_path, watch):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(ca := str(tmp_path / "ca.pem"))
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := str(tmp_path / "tls.pem")
    )
    options = ("--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no")
    stack.enter_context(RedisServer(tmp_path, *options)).client.sadd("rq:queues", "rq:queue:mail")
    target = f"rq+rediss://127.0.0.1:{port}"
    assert watch(target, ca_file=ca).poll().queues[0].name == "mail"
    with pytest.raises(Unavailable, match="certificate verify failed"):
        watch(target).poll()


def test_a_server_that_is_not_redis_is_named(swarm, watch):
    with pytest.raises(Unavailable, match="does not answer as Redis"):
        watch(f"rq+redis://{swarm.origin.partition('@')[2]}").poll()


@pytest.mark.parametrize(
    "rest", ["", "127.0.0.1:port", "127.0.0.1/db", "127.0.0.1/0?prefix=", ":se/cret@127.0.0.1"]
)
def test_a_misspelled_target_shows_the_form(rest):
    with pytest.raises(BadInput, match="is not of the form") as raised:
        monitor_of(f"rq+redis://{rest}")
    assert "cret" not in str(raised.value)

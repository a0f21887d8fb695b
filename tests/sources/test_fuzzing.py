"""Whatever a system sends, a source gives a result that can be shown, or a QtopError."""

import json
import zlib
from contextlib import suppress
from itertools import count, cycle

import hiredis
import httpx
import msgspec
import pytest
import redis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from qtop.config import Settings
from qtop.errors import BadInput, QtopError, Unavailable
from qtop.model import JobFilter, JudgedSnapshot
from qtop.monitor import Monitor
from qtop.sources.builtin import SOURCES
from qtop.sources.support import parsing
from qtop.sources.support.http import HttpClient
from qtop.sources.systems.bunqueue import BunqueueSource
from qtop.sources.systems.swarm import SwarmSource
from qtop.targets import resolve_target
from tests.sources.systems import cpanel_task, monitor_of, named
from tests.support.server_faults import ScriptedServer

fuzz = settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])

ODD_TEXT = [
    "",
    "..",
    "nan",
    "inf",
    "-1",
    "1e400",
    "9" * 5000,
    "\ud83d",
    "\x00",
    "9999-12-31T23:59:59.999999Z",
    "0001-01-01T00:00:00Z",
    "[" * 5000,
]
SCALARS = (
    st.sampled_from([None, True, 0, -1, 1e300, 10**400, 2**53, *ODD_TEXT])
    | st.integers()
    | st.text(max_size=5)
)
VALUES = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(st.text(max_size=2), SCALARS, max_size=2)

_TIME = 1_800_000_000_000
_JOB = {
    **dict.fromkeys(["createdAt", "runAt", "startedAt", "completedAt", "timeout"], _TIME),
    **dict.fromkeys(["attempts", "maxAttempts", "priority"], 1),
    **dict.fromkeys(["id", "queue", "name", "state", "failedReason"], "a"),
    "data": {"to": "a"},
    "stacktrace": ["Error"],
    "timeline": [{"state": "failed", "timestamp": _TIME, "error": "no"}],
}
_WORKER = {
    **dict.fromkeys(["activeJobs", "processedJobs", "failedJobs", "concurrency", "pid"], 0),
    **dict.fromkeys(["id", "name", "hostname"], "a"),
    **{"queues": ["a"], "status": "active", "registeredAt": _TIME, "lastSeen": _TIME},
}
_COUNTS = dict.fromkeys(
    ["waiting", "prioritized", "delayed", "active", "completed", "failed", "waiting-children"], 1
)
# Replies, by the last part of their path.
BUNQUEUE = {
    "ping": {"data": {"time": _TIME}},
    "workers": {"ok": True, "data": {"workers": [_WORKER]}},
    "summary": [{"name": "a", "paused": False, "counts": _COUNTS}],
    "stats": {"stats": _COUNTS},
    "counts": {"counts": _COUNTS},
    "storage": {"data": {"diskFull": False, "error": None}},
    "list": {"jobs": [_JOB]},
    "dlq": {"entries": [{"job": _JOB, "error": "no", "reason": "stalled", "enteredAt": _TIME}]},
    "a": {"job": _JOB},
}
SWARM = {
    "status": dict.fromkeys(
        ["tasks", "futureTasks", "workers", "maxWorkers", "workerLifetime", "pingError"], 1
    ),
    "tasks": {"tasks": {"currentTasks": {"a": {"time": 1, "type": "commit", "id": 1, "data": None}}}},
}
_TASKS = {
    key: [cpanel_task(1, _started=1)] for key in ("waiting_queue", "processing_queue", "deferral_queue")
}
CPANEL = {
    "servers_queue.json": ["TaskQueue", 3, {**_TASKS, "paused": 0, "max_running": 2}],
    "servers_sched.json": ["TaskScheduler", 2, {"waiting_queue": [{"time": 1, "task": cpanel_task(2)}]}],
}
RQ_FIELDS = [
    *(
        ("rq:worker:a", field)
        for field in ("state", "queues", "last_heartbeat", "birth", "pid", "failed_job_count")
    ),
    *(
        ("rq:job:a", field)
        for field in (
            "origin",
            "description",
            "timeout",
            "created_at",
            "started_at",
            "ended_at",
            "enqueued_at",
            "retries_left",
            "result_ttl",
        )
    ),
]


def paths_in(value):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield (key,)
        yield from ((key, *path) for path in paths_in(child))


def damaged(documents):
    """The documents, with a few of their parts replaced."""

    def apply(changes):
        result = json.loads(json.dumps(documents))
        for (*parents, last), value in sorted(changes, key=lambda change: -len(change[0])):
            holder = result
            for key in parents:
                holder = holder[key]
            holder[last] = value
        return result

    return st.lists(st.tuples(st.sampled_from([*paths_in(documents)]), VALUES), max_size=8).map(apply)


def assert_shows_or_explains(monitor):
    with monitor:
        with suppress(QtopError):
            snapshot = monitor.poll()
            assert msgspec.json.decode(msgspec.json.encode(snapshot), type=JudgedSnapshot) == snapshot
        for look in (
            lambda: monitor.jobs(JobFilter(search="a since:1h")),
            lambda: monitor.job("a"),
            monitor.failures,
        ):
            with suppress(QtopError):
                assert msgspec.json.encode(look())


def assert_shows_everything(monitor, job_id, states):
    """The control: were the undamaged replies refused too, no damage would reach the code that reads them."""
    with monitor:
        [queue] = monitor.poll().queues
        assert queue.pending
        assert {job.state for job in monitor.jobs(JobFilter()).jobs} == states
        assert monitor.job(job_id).id == job_id
        assert "dead" not in states or monitor.failures()


def http_monitor(kind, replies):
    def answer(request):
        body = json.dumps(replies[request.url.path.rpartition("/")[2]]).encode()
        return httpx.Response(200, stream=httpx.ByteStream(body))

    target = resolve_target("http://127.0.0.1", Settings())
    return Monitor(target, Settings(), kind(HttpClient(target, transport=httpx.MockTransport(answer))))


def cpanel_monitor(folder, files):
    for name, document in files.items():
        (folder / name).write_text(json.dumps(document))
    return monitor_of(f"cpanel:{folder}")


def rq_monitor(server, values, status, score, traceback):
    with server.client.pipeline() as keys:
        keys.flushall().sadd("rq:queues", "rq:queue:a").sadd("rq:workers", "rq:worker:a")
        keys.rpush("rq:queue:a", "a", "b").hset("rq:job:b", mapping={"status": "queued", "origin": "a"})
        keys.hset("rq:job:a", mapping={"status": status, "origin": "a", "exc_info": traceback})
        keys.xadd("rq:results:a", {"exc_string": traceback})
        for (key, field), value in values.items():
            keys.hset(key, field, value)
        for registry in ("wip:a", "failed:a", "scheduled:a", "ready:a", "scheduler:scheduled_jobs"):
            keys.zadd(f"rq:{registry}", {"a": score})
        keys.execute()
    return monitor_of(server.target)


def test_undamaged_replies_are_shown_in_full(tmp_path, redis_server):
    waiting = {"pending", "scheduled"}
    assert_shows_everything(
        http_monitor(BunqueueSource, BUNQUEUE), "a", {*waiting, "processing", "processed", "dead"}
    )
    assert_shows_everything(http_monitor(SwarmSource, SWARM), "a", {"pending"})
    assert_shows_everything(cpanel_monitor(tmp_path, CPANEL), "TQ:TaskQueue:1", {*waiting, "processing"})
    assert_shows_everything(
        rq_monitor(redis_server, {}, "failed", -1, zlib.compress(b"no")), "a", {*waiting, "dead"}
    )


@pytest.mark.parametrize(
    ("kind", "replies"), [(BunqueueSource, BUNQUEUE), (SwarmSource, SWARM)], ids=["bunqueue", "swarm"]
)
@fuzz
@given(data=st.data())
def test_http_replies(monkeypatch, kind, replies, data):
    monkeypatch.setattr("qtop.sources.support.paging._SEARCH_BUDGET_S", 0.01)
    monkeypatch.setattr("qtop.sources.support.failures._GROUPING_LIMIT_S", 0.02)
    assert_shows_or_explains(http_monitor(kind, data.draw(damaged(replies))))


@fuzz
@given(files=damaged(CPANEL))
def test_cpanel_files(tmp_path, monkeypatch, files):
    monkeypatch.setattr("qtop.sources.systems.cpanel._REWRITE_PATIENCE_S", 0)
    assert_shows_or_explains(cpanel_monitor(tmp_path, files))


@fuzz
@given(
    values=st.dictionaries(
        st.sampled_from(RQ_FIELDS),
        st.binary(max_size=8)
        | (st.sampled_from(ODD_TEXT) | st.text("f(a=',1.) \\", max_size=12)).map(
            lambda text: text.encode(errors="surrogatepass")
        ),
    ),
    status=st.sampled_from(["queued", "started", "failed", "scheduled", "novel"]),
    score=st.floats(allow_nan=False),
    traceback=st.binary(max_size=20),
)
def test_rq_keys(redis_server, values, status, score, traceback):
    monitor = rq_monitor(redis_server, values, status, score, traceback)
    assert named(monitor.poll())["a"].pending == 3  # No one value may fail a poll.
    assert_shows_or_explains(monitor)


@pytest.mark.parametrize("spelled", ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59.999999Z"])
def test_a_time_that_cannot_be_spelled_is_unknown(redis_server, spelled):
    with rq_monitor(redis_server, {("rq:job:a", "created_at"): spelled}, "queued", 1, "") as monitor:
        assert monitor.job("a").created_at is None


def test_no_reply_in_the_redis_protocol_gives_a_traceback(redis_server, monkeypatch):
    rq_monitor(redis_server, {}, "failed", -1, "").close()
    read, left = redis.Connection.read_response, 0
    wrong = cycle([b"+OK\r\n", b":1\r\n", b"$-1\r\n", b"*0\r\n", b"*1\r\n:1\r\n", b"*1\r\n+a\r\n"])

    def read_with_one_wrong(connection, **options):
        nonlocal left
        left -= 1
        reply = read(connection, **options)
        if left:
            return reply
        parser = hiredis.Reader(encoding=None if options.get("disable_decoding") else "utf-8")
        parser.feed(next(wrong))
        return parser.gets()

    monkeypatch.setattr(redis.Connection, "read_response", read_with_one_wrong)
    errors = []
    for position in count(1):
        left = position
        try:
            with monitor_of(redis_server.url) as monitor:
                assert named(monitor.poll())["a"]
        except QtopError as error:
            errors.append(str(error))
        if left > 0:
            break
    assert sum("does not answer as Redis" in error for error in errors) > 20


@pytest.mark.parametrize("reply", [b"-MOVED x\r\n", b"%1\r\n*0\r\n:1\r\n", b"+OK\r\n"])
def test_a_server_that_only_seems_to_be_redis_is_named(reply, watch):
    with ScriptedServer(lambda _: [reply * 3]) as server, pytest.raises(Unavailable):
        watch(server.url.replace("http", "redis")).poll()


URL_PARTS = [
    *"/:@?#&=;,[]%-²",
    "h",
    "%00",
    "%ff",
    "9" * 4400,
    "?db=",
    "?prefix=",
    "?backend=",
    ";sentinel://",
]


@given(
    scheme=st.sampled_from([each for entry in SOURCES for each in entry.schemes + entry.detected_at]),
    parts=st.lists(st.sampled_from(URL_PARTS), max_size=6),
)
def test_any_address_is_taken_or_refused_in_one_line(scheme, parts):
    try:
        monitor_of(f"{scheme}://{''.join(parts)}").close()  # It connects only at first use.
    except BadInput as error:
        assert str(error).isprintable()


@pytest.mark.parametrize("column", ["status text", "status numeric", "status json", "state int"])
def test_spirion_tables_of_another_shape(spirion, watch, column):
    spirion.add("good", {0: 1})
    spirion.sql(
        f"CREATE TABLE search_queue_odd ({column}); INSERT INTO search_queue_odd VALUES ('1'), (NULL)"
    )
    assert {queue.name: queue.pending for queue in watch(spirion.target).poll().queues}["good"] == 1


@given(st.text(st.sampled_from('a\\u"d8\U0001f600') | st.characters(categories=["Cs"]), max_size=8))
def test_any_text_that_javascript_can_send_is_read(text):
    whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert parsing.document(json.dumps([text, "\ud83d"]).encode()) == [whole, "\ufffd"]

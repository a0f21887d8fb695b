"""No one damaged value in BullMQ's keys may fail a poll."""

import json
from contextlib import suppress

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from qtop.errors import NotFound
from qtop.model import JobFilter
from tests.sources.systems import monitor_of, named
from tests.sources.test_fuzzing import (
    ODD_TEXT,
    VALUES,
    assert_shows_everything,
    assert_shows_or_explains,
    fuzz,
)
from tests.support.bullmq import target_of

FIELDS = [
    *(("meta", field) for field in ("opts.maxLenEvents", "concurrency", "max", "paused")),
    *(("metrics:completed", field) for field in ("count", "prevTS")),
    *(("1", field) for field in ("name", "data", "opts", "timestamp", "processedOn", "finishedOn", "pb")),
    *(("1", field) for field in ("atm", "ats", "failedReason", "priority", "stacktrace", "returnvalue")),
]
OPTIONS = st.dictionaries(st.sampled_from(["delay", "attempts", "timeout", "removeOnComplete"]), VALUES)
DAMAGE = st.binary(max_size=8) | (st.sampled_from(ODD_TEXT) | (VALUES | OPTIONS).map(json.dumps)).map(
    lambda text: text.encode(errors="surrogatepass")
)


def bull_monitor(server, values, score, event, mistyped=None):
    with server.client.pipeline() as keys:
        keys.flushall().set("bull:a:id", 1).set("bull:a:1:lock", 1).set("bull:a:limiter", 1)
        keys.lpush("bull:a:wait", "1", "2").lpush("bull:a:active", "1")
        keys.hset("bull:a:1", mapping={"timestamp": 1, "processedOn": 1, "failedReason": "no"})
        for (key, field), value in values.items():
            keys.hset(f"bull:a:{key}", field, value)
        for name in ("prioritized", "delayed", "failed", "completed"):
            keys.zadd(f"bull:a:{name}", {"1": score})
        if event:
            keys.xadd("bull:a:events", event)
        if mistyped:
            keys.delete(f"bull:a:{mistyped}").sadd(f"bull:a:{mistyped}", "x")
        keys.execute()
    return monitor_of(target_of(server))


def test_undamaged_keys_are_shown_in_full(redis_server):
    monitor = bull_monitor(redis_server, {}, 1, {"event": "added"})
    assert_shows_everything(monitor, "a:1", {"pending", "processing", "processed", "dead"})


@fuzz
@given(
    values=st.dictionaries(st.sampled_from(FIELDS), DAMAGE),
    score=st.floats(allow_nan=False),
    event=st.dictionaries(st.sampled_from(["event", "jobId", "prev"]), DAMAGE | st.just("delayed")),
    mistyped=st.sampled_from(
        [None, None, "1", "id", "meta", "events", "active", "delayed", "failed", "limiter"]
    ),
)
def test_damaged_keys(redis_server, values, score, event, mistyped):
    monitor = bull_monitor(redis_server, values, score, event, mistyped)
    assert named(monitor.poll())["a"].pending >= 3
    assert msgspec.json.encode(monitor.jobs(JobFilter()))
    with suppress(NotFound):
        assert msgspec.json.encode(monitor.job("a:1"))
    assert_shows_or_explains(monitor)

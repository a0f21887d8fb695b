"""Retry, Fail, backoff, aliases, results and hooks, in real workers of both kinds."""

import gzip
import json
import random
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import UUID

import pytest

from qtop import TimedOut
from qtop.config import Settings
from qtop.engine.supervisor.retry_policy import after_failure
from qtop.engine.tasks import options_for
from qtop.times import epoch_s
from tests.support import ROOT, eventually

SHOP = """
import qtop
from pathlib import Path
from uuid import UUID

@engine.around
def traced(job):
    print("in", job.task, job.queue, job.attempt)
    yield

@engine.task(retries=0, result=True, aliases=["old_name"])
async def polls(key: UUID) -> dict[str, UUID | None]:
    if not Path(str(key)).exists():
        Path(str(key)).touch()
        raise qtop.Retry(after=0.05)
    return {"key": key, "password": key}

@engine.task(result=True)
def gives_up(how):
    if how == "fail":
        raise qtop.Fail("unknown customer")
    return "x" * 5_000_000 if how == "large" else {1}
"""


@pytest.mark.parametrize("concurrency", [1, 4])
def test_retry_fail_results_and_an_old_name(fleet, qtop, concurrency):
    fleet.deploy(SHOP.replace('aliases=["old_name"]', 'name="old_name"'))
    old = fleet.import_shop().polls.enqueue(key := UUID(int=1))
    fleet.deploy(SHOP)
    shop = fleet.import_shop()
    with pytest.raises(TimedOut, match="still pending"):
        shop.engine.wait(old, timeout=0.01)
    fleet.work("shop", "--concurrency", concurrency)
    job = shop.engine.wait(old, 20)
    assert (job.state, job.attempts, job.result) == ("processed", 1, {"key": key, "password": key})
    assert [run.error for run in job.runs] == ["Asked to run again in 50ms", None]
    assert job.output == "in old_name default 1\n" and not fleet.monitor.failures()
    assert json.loads(qtop("job", old, "--json").stdout)["result"] == {"key": "***", "password": "***"}
    errors = [shop.engine.wait(shop.gives_up.enqueue(how), 20) for how in ("fail", "large", "set")]
    assert {(job.state, job.attempts) for job in errors} == {("dead", 1)}
    assert errors[0].error == "qtop.Fail: unknown customer" and "engine/" not in errors[0].output
    assert "limit is 4 MiB" in errors[1].error and "result of 'gives_up' is not JSON" in errors[2].error


def test_using_places_a_job(local):
    when = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
    job = local.job(local.tasks.noop.using(at=when, priority=5).using(queue="bulk").enqueue())
    assert (job.state, job.priority, job.queue, epoch_s(job.due_at)) == (
        "scheduled",
        5,
        "bulk",
        when.timestamp(),
    )
    past = local.job(local.tasks.noop.using(at=datetime(2020, 1, 1)).enqueue())
    assert past.state == "pending" and past.due_at == past.created_at
    assert local.job(local.tasks.noop.enqueue()).priority == 0


def test_backoff_grows_with_jitter_up_to_its_limit():
    random.seed(1)
    given = {"retries": 1000, "retry_delay": 10, "backoff": 2, "max_retry_delay": "1h"}
    options = options_for("sync", "python", Settings().engine, given)
    for attempt, usual_s in ((1, 10), (2, 20), (4, 80), (10, 3600), (1000, 3600)):
        delays = {after_failure(1, options, attempt, "no").retry_in_s for _ in range(20)}
        assert len(delays) == 20 and 0.8 * usual_s <= min(delays) <= max(delays) <= min(3600, 1.2 * usual_s)


def test_failures_reach_sentry_as_the_manual_says(local):
    events = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            items = map(json.loads, gzip.decompress(body).splitlines())
            events.extend(item for item in items if "exception" in item)
            self.send_response(200)
            self.end_headers()

    manual = (ROOT / "docs/python.md").read_text()
    hook = next(block for block in manual.split("```") if "sentry_sdk.init" in block).removeprefix("python")
    local.deploy(
        f"{hook}\n@engine.task(retries=0)\nasync def fails(n): raise ValueError(n)\n"
        "@engine.task\ndef retries(): raise qtop.Retry(300)"
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        local.work(
            "shop", "--concurrency", 4, env={"SENTRY_DSN": f"http://key@127.0.0.1:{server.server_port}/1"}
        )
        eventually(lambda: "fails" in local.engine.store.workers.published_tasks())
        *jobs, _ = [local.engine.enqueue(*request) for request in (("fails", 1), ("fails", 2), ("retries",))]
        local.until_counts(dead=2, scheduled=1)
        eventually(lambda: len(events) >= 2)
        server.shutdown()
    found = [
        (each["tags"]["job"], each["tags"]["task"], each["exception"]["values"][0]["value"])
        for each in events
    ]
    assert sorted(found) == [(jobs[0], "fails", "1"), (jobs[1], "fails", "2")]

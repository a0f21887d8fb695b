"""A small store with some of everything. When a schema version is released, keep one of each database:

python -m tests.stores.released.sample
"""

import json
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec.structs import replace

from qtop.config import Settings
from qtop.engine.tasks import options_for
from qtop.health import judge
from qtop.model import STATES, AckRequest, EventFilter
from qtop.stores.history import periods
from qtop.stores.records import NewJobs, Schedule, SupervisorRegistration, TaskSpec, Timing
from qtop.stores.versions import SCHEMA_VERSION
from tests.support.driver import Driver, ids, printed
from tests.support.postgres import Postgres

FOLDER = Path(__file__).parent
FIFTY_YEARS = 50 * 365 * 86400


def fill(driver):
    spec = TaskSpec(options_for("a", "python", Settings().engine, {}), least_args=1, arg_types=("int",))
    driver.store.workers.publish(
        SupervisorRegistration(
            id="s", name="worker", hostname="host", orphan_after=60, max_workers=3, lifetime=595, tasks=[spec]
        )
    )
    driver.add_many([[1], [2], [3]])
    batch = driver.claim(3)
    driver.report(batch, quick_successes=ids(batch)[:1], running=ids(batch)[1])
    driver.fail("ValueError: order 1", {"é": [None, 1.5]})
    driver.add(4, priority=9)
    driver.end(
        driver.claim(), "failed", error="Timed out", output=printed("Traceback"), retry_in_s=FIFTY_YEARS
    )
    driver.add(5, delay_s=FIFTY_YEARS)
    driver.add(6, debounce=FIFTY_YEARS)
    driver.add(7, delay_s=0, coalesce=True, lock="x")
    driver.add(7, coalesce=True, lock="x")
    driver.store.dispatch.promote_due()
    driver.store.admin.cancel([driver.add(8)], "ops@host")
    driver.store.admin.pause(["mail"], "ops@host")
    driver.add(9, queue="mail")
    _add_what_version_2_brought(driver)


def _add_what_version_2_brought(driver):
    store, options = driver.store, options_for("a", "python", Settings().engine, {})
    driver.add(10, priority=9, rate="1/h")
    ended = {"result": '{"rows":3}', "progress": '{"done":3,"total":3}', "output": printed("3 rows\n")}
    follow_up = NewJobs(replace(options, queue="mail"), ["[11]"])
    driver.end(driver.claim(), running_s=1.5, exit_code=0, follow_ups=[follow_up], **ended)
    driver.add_many([["ann"]] * 2, queue="locked", lock="user-{0}")
    assert [bool(driver.claim(queues={"locked"})) for _ in range(2)] == [True, False]
    fifth_monday_of_february = {"cron": "0 0 * 2 1#5", "coalesce": True}
    driver.declare([Schedule(options_for("c", "python", Settings().engine, fifth_monday_of_february), "UTC")])
    store.recorder.add_timings([Timing(options, 1, 0.5, 1.5, succeeded=True, ended_at=time.monotonic())])
    snapshot = judge(store.snapshots.take(), Settings().alerts)
    store.recorder.sample("s", snapshot)
    store.acknowledgements.add(AckRequest("dead_jobs", for_s=FIFTY_YEARS, actor="ops@host"), snapshot)


def _hours(tx):
    """Read below the public interface, which shows none that are over 30 days old."""
    keys = tx.rows("SELECT at, series FROM history WHERE span_s = :span_s", span_s=periods.HOUR)
    times = [at for at, _ in keys] or [0]
    hours = range(min(times), max(times) + 1, periods.HOUR)
    found = periods.load(tx, periods.HOUR, hours, {series for _, series in keys})
    return {f"{key.at} {key.series}": figures for key, figures in found.items()}


def contents(store):
    """All that it holds, as the public interface shows it, less what changes as time passes."""
    snapshot = store.snapshots.take()
    queue_keys = (
        "name",
        "paused_by",
        "paused_at",
        "enqueued_total",
        "processed_total",
        "failed_total",
        *STATES,
    )
    found = {
        "jobs": [store.job.get(job_id) for job_id in range(1, 13)],
        "queues": sorted([getattr(queue, key) for key in queue_keys] for queue in snapshot.queues),
        "workers": [
            [worker.id, worker.queues, worker.processed, worker.registered_at] for worker in snapshot.workers
        ],
        "failures": store.jobs.failures(),
        "events": store.events.newest(100, EventFilter()),
        "tasks": store.workers.published_tasks(),
        "later jobs": [store.job.get(job_id) for job_id in range(13, 18)],
        "hours": store.database.read(_hours),
        "alerts": store.history.alert_spans(100),
        "acknowledgements": store.acknowledgements.current(),
    }
    timeless = lambda table: {key: value for key, value in table.items() if not key.endswith("_s")}  # noqa: E731
    return json.loads(msgspec.json.encode(found), object_hook=timeless)


def keep(target, kind):
    with closing(Driver(target)) as driver:
        fill(driver)
        expected = json.dumps(contents(driver.store), indent=1, ensure_ascii=False)
    (FOLDER / f"v{SCHEMA_VERSION}-{kind}.json").write_text(expected + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        keep(f"{scratch}/jobs.db", "sqlite")
        Path(scratch, "jobs.db").replace(FOLDER / f"v{SCHEMA_VERSION}-sqlite.db")
    server = Postgres()
    try:
        keep(server.url(), "postgres")
        command = [server.bin / "pg_dump", "--schema=qtop", "--inserts", "--no-owner", server.url()]
        lines = subprocess.check_output(command, text=True).splitlines(keepends=True)
        dump = "".join(line for line in lines if line.strip() and not line.startswith(("--", "\\")))
        (FOLDER / f"v{SCHEMA_VERSION}-postgres.sql").write_text(dump)
    finally:
        server.destroy()

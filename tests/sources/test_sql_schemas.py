"""The SQL queues that cannot be run here, on their own schemas. Oban is its version for Elixir."""

import pytest

from qtop.errors import BadInput, NotFound
from qtop.model import STATES, JobFilter
from tests.sources.systems import fields, named, rules
from tests.support.sql_queues import Schema, ago, reader_of


@pytest.fixture
def tables(request, tmp_path):
    kind, _, sqlite = request.param.partition(" on ")
    return Schema(
        kind, tmp_path / "queue.db" if sqlite else request.getfixturevalue("postgres").new_database()
    )


@pytest.fixture
def monitor(tables, watch):
    """Its role may only SELECT, and its time zone is not UTC."""
    if tables.is_sqlite:
        return watch(tables.target)
    return watch(f"{tables.kind}+{reader_of(tables.place)}?options=-cTimeZone%3DAsia/Tokyo")


def on(*kinds):
    return pytest.mark.parametrize("tables", kinds, indirect=True)


on_all = on("river", "oban", "solidqueue", "solidqueue on sqlite", "goodjob")
on_rails = on("solidqueue", "solidqueue on sqlite", "goodjob")


@on_all
def test_jobs_in_every_state_are_counted_listed_and_grouped(tables, monitor, monkeypatch):
    ages_s = {
        "pending": 600,
        "scheduled": -600,
        "failed": -600,
        "processing": 600,
        "processed": 5,
        "dead": 900,
    }
    ids = {state: tables.add(state, {"was": state}, age_s=age_s) for state, age_s in ages_s.items()}
    for number in range(3):
        tables.add("dead", queue="sync", age_s=5, error=f"Timeout: order {10**number}000 took too long")

    mail, sync = (named(monitor.poll())[name] for name in ("mail", "sync"))
    assert fields(mail, *ages_s) == (1,) * 6
    assert fields(mail, "oldest_wait_s", "newest_dead_s") == pytest.approx((630, 930), abs=30)
    assert (mail.recent.processed, sync.recent.failed, sync.top_failure.count) == (1, 3, 3)

    for state, job_id in ids.items():
        [listed] = monitor.jobs(JobFilter((state,), "mail")).jobs
        job = monitor.job(str(job_id))
        assert fields(job, "id", "state", "task") == fields(listed, "id", "state", "task")
        assert (str(job.id), job.state, job.kwargs or job.args[0]) == (str(job_id), state, {"was": state})
        assert job.age_s == pytest.approx(ages_s[state] + 30, abs=30)
    assert monitor.job(str(ids["dead"])).error == "Boom: no invoice"

    largest, *others = monitor.failures()
    assert (largest.count, largest.queues, sum(group.count for group in others)) == (3, ["sync"], 2)
    monkeypatch.setattr("qtop.sources.systems.sql.failures._KEPT_EXAMPLE_CHARACTERS", 0)
    assert [fields(group, "cause", "error", "count") for group in monitor.failures()] == [
        fields(group, "cause", "error", "count") for group in (largest, *others)
    ]
    assert len(monitor.job_ids(JobFilter(cause=largest.cause))) == 3
    assert len(monitor.job_ids(JobFilter(search="task:Se* state:dead since:5m TIMEOUT"))) == 3
    assert monitor.capabilities().actions == {}


@on_all
def test_pages_do_not_shift_when_jobs_leave(tables, monitor):
    ids = [str(tables.add(state, age_s=9)) for state in ("pending", "dead") for _ in range(4)]
    page = monitor.jobs(JobFilter(), 3)
    assert page.total == 8
    seen = [str(job.id) for job in page.jobs]
    table = {"river": "river_job", "oban": "oban_jobs", "goodjob": "good_jobs"}.get(tables.kind)
    column = "id" if table else "job_id"
    tables.sql(f"DELETE FROM {table or 'solid_queue_ready_executions'} WHERE {column} = '{seen[0]}'")
    while page.cursor:
        page = monitor.jobs(JobFilter(), 3, page.cursor)
        seen += (str(job.id) for job in page.jobs)
    assert sorted(seen) == sorted(ids)
    with pytest.raises(BadInput, match="cursor"):
        monitor.jobs(JobFilter(), 3, "nonsense")


@on("river", "solidqueue on sqlite")
def test_names_and_searches_stay_text(tables, monitor):
    name = "it's 100%\\' --"
    tables.add("pending", {"note": name}, queue=name, age_s=1)
    assert list(named(monitor.poll())) == [name]
    assert len(monitor.jobs(JobFilter(queue=name, search=name)).jobs) == 1
    with pytest.raises(NotFound):
        monitor.job(name)
    with pytest.raises(BadInput):
        monitor.jobs(JobFilter(queue="\0"))


@on_rails
def test_workers_serve_the_queues_that_their_patterns_name(tables, monitor):
    busy = tables.add_worker("mail,sync*")
    tables.add_worker("spare", threads=3)
    tables.add_worker("*", seen_s=400)
    tables.add("processing", age_s=40, worker=busy)
    for queue in ("mail", "sync_orders", "spare", "lost"):
        tables.add("pending", queue=queue, age_s=40)
    snapshot = monitor.poll()
    assert {name: fields(queue, "workers", "verdict") for name, queue in named(snapshot).items()} == {
        "mail": (1, "ok"),
        "sync_orders": (1, "ok"),
        "spare": (1, "not_consuming"),
        "lost": (0, "no_workers"),
    }
    [worker] = [each for each in snapshot.workers if each.id == str(busy)]
    assert fields(worker, "name", "queues", "concurrency", "active_jobs") == (
        "web1:7",
        ("mail", "sync_orders"),
        1,
        1,
    )
    assert (snapshot.summary.active, snapshot.summary.stale) == (2, 1)
    for name in ("web1:7", worker.id):
        [job] = monitor.jobs(JobFilter(worker=name)).jobs
        assert (job.id, monitor.job(str(job.id)).worker_name) == (worker.jobs[0].id, "web1:7")


@on_rails
def test_successes_are_unknown_until_one_is_seen_to_be_kept(tables, monitor):
    user = {"user": {"_aj_globalid": "gid://shop/User/7"}, "_aj_ruby2_keywords": ["user"]}
    jobs = [tables.add("failed", user, age_s=-600) for _ in range(3)]
    assert monitor.job(str(jobs[0])).kwargs == {"user": "gid://shop/User/7"}
    snapshot = monitor.poll()
    assert named(snapshot)["mail"].recent.processed is None and "failure_rate" not in rules(snapshot)
    tables.add("processed", age_s=600)
    assert "every recent attempt failed" in named(monitor.poll())["mail"].evidence


@on_rails
def test_a_job_of_a_dead_worker_and_a_pause_are_named(tables, monitor):
    tables.add_worker("-slow" if tables.kind == "goodjob" else "*")
    tables.add("processing", age_s=5, worker=tables.add_worker("mail", seen_s=400))
    tables.add("pending", queue="sync", age_s=100)
    if tables.kind == "goodjob":
        now = {"created_at": ago(0), "updated_at": ago(0)}
        tables.insert("good_job_settings", key="pauses", value={"queues": ["sync"]}, **now)
    else:
        tables.insert("solid_queue_pauses", queue_name="sync", created_at=ago(0))
    queues = named(monitor.poll())
    assert "left running by a lost worker" in queues["mail"].evidence
    assert queues["sync"].verdict == "paused"


@on("river", "oban", "solidqueue")
def test_overdue_scheduled_jobs_point_at_the_scheduler(tables, monitor):
    tables.add("scheduled", age_s=10)
    assert "not_consuming" not in rules(monitor.poll())
    tables.add("scheduled", age_s=100)
    [alert] = [each for each in monitor.poll().alerts if each.rule == "not_consuming"]
    assert "2 scheduled jobs overdue" in alert.message


@on("river", "oban", "solidqueue")
def test_held_jobs_are_counted_under_their_own_word(tables, monitor):
    job = tables.add(
        "blocked" if tables.kind == "solidqueue" else "suspended" if tables.kind == "oban" else "scheduled"
    )
    if tables.kind == "river":
        tables.sql("UPDATE river_job SET state = 'pending'")
    mail = named(monitor.poll())["mail"]
    assert (mail.pending, mail.scheduled, list(mail.other_states.values())) == (0, 0, [1])
    assert monitor.job(str(job)).state == "scheduled"


@on("river")
def test_river_has_workers_only_with_a_leader_and_a_touched_queue(tables, monitor):
    for queue in ("mail", "lost", "sync"):
        tables.add("pending", queue=queue, age_s=40)
    tables.insert("river_leader", elected_at=ago(60), expires_at=ago(-600), leader_id="node1")
    tables.insert("river_queue", name="mail")
    tables.insert("river_queue", name="sync", paused_at=ago(10))

    def verdicts():
        return {name: queue.verdict for name, queue in named(monitor.poll()).items()}

    assert verdicts() == {"mail": "unknown", "lost": "no_workers", "sync": "paused"}
    tables.sql("UPDATE river_leader SET expires_at = %s", [ago(100)])
    assert verdicts()["mail"] == "no_workers"


@on("oban")
def test_oban_has_no_workers_once_its_leader_has_expired(tables, monitor):
    tables.add("pending", age_s=40)
    assert fields(named(monitor.poll())["mail"], "verdict", "paused", "workers") == ("unknown", None, None)
    tables.insert("oban_peers", name="Oban", node="node1", started_at=ago(900), expires_at=ago(100))
    assert named(monitor.poll())["mail"].verdict == "no_workers"


@on("oban")
def test_an_oban_without_the_suspended_state_is_read(tables, monitor):
    tables.sql("ALTER TYPE oban_job_state RENAME VALUE 'suspended' TO 'unused'")
    tables.add("pending")
    assert named(monitor.poll())["mail"].pending == 1


_DAMAGE = {
    "river": [
        """UPDATE river_job SET args = '"text"', errors = ARRAY['1', NULL]::jsonb[], attempted_by = '{}',
            attempted_at = NULL, scheduled_at = '-infinity', created_at = 'infinity', metadata = '[]'"""
    ],
    "oban": [
        """UPDATE oban_jobs SET args = 'null', errors = ARRAY['{"error": {}}']::jsonb[], discarded_at = NULL,
            attempted_at = '0001-01-01', scheduled_at = 'infinity'"""
    ],
    "solidqueue": [
        "UPDATE solid_queue_jobs SET arguments = '{\"arguments\": 1, ', scheduled_at = NULL",
        'UPDATE solid_queue_failed_executions SET error = \'{"backtrace": [{}], "message": []}\'',
        "UPDATE solid_queue_processes SET metadata = '{\"queues'",
    ],
    "goodjob": [
        """UPDATE good_jobs SET queue_name = NULL, job_class = NULL, serialized_params = '[1]', priority = -5,
            scheduled_at = NULL""",
        """UPDATE good_job_processes SET state = '{"pid": "x", "schedulers": [{"max_threads": {}}, 3]}'""",
    ],
}


@on_all
def test_damaged_rows_are_still_shown(tables, monitor):
    states = [state for state in STATES if state != "cancelled"] * 2
    for state in states:
        tables.add(state, age_s=-60 if state in ("scheduled", "failed") else 60)
    if tables.kind in ("solidqueue", "goodjob"):
        tables.add_worker("*")
    for statement in _DAMAGE[tables.kind]:
        tables.sql(statement)
    if tables.is_sqlite:
        tables.sql("UPDATE solid_queue_jobs SET class_name = CAST(x'ff' AS text), created_at = 'never'")
    [queue] = monitor.poll().queues
    assert sum(getattr(queue, state) or 0 for state in STATES) == len(states)
    page, ids = monitor.jobs(JobFilter(), 1), set()
    while ids.add(monitor.job(str(page.jobs[0].id)).id) or page.cursor:
        page = monitor.jobs(JobFilter(), 1, page.cursor)
    assert len(ids) == len(states)
    assert sum(group.dead for group in monitor.failures()) == 2

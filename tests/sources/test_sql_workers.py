"""Each SQL queue that can be run, with its real worker, through one incident after another."""

from contextlib import closing

import apsw
import pytest

from qtop.errors import BadInput, Refused, Unsupported
from qtop.model import JobFilter
from tests.sources.systems import fields, named, polled_until, rules
from tests.support import eventually
from tests.support.postgres import Postgres
from tests.support.sql_apps import REAL_SYSTEMS, App
from tests.support.sql_queues import reader_of

pytestmark = pytest.mark.timeout(600)  # The first run installs each system.

PASSWORD = "hunter2-hunter2"
EARLIER = "- interval '20 minutes'"
# Statements that make the jobs in "lost" old, the running job old, and a killed worker's last heartbeat old.
AGEING = {
    "pgboss": (
        f"UPDATE pgboss.job SET start_after = start_after {EARLIER} WHERE name = 'lost'",
        f"UPDATE pgboss.job SET started_on = started_on {EARLIER} WHERE state = 'active';"
        f"UPDATE pgboss.instance SET started_on = started_on {EARLIER}",
        "UPDATE pgboss.instance SET heartbeat_on = now() - interval '10 minutes'",
    ),
    "graphile": (
        f"UPDATE graphile_worker._private_jobs SET run_at = run_at {EARLIER}, "
        f"created_at = created_at {EARLIER} "
        "WHERE id IN (SELECT id FROM graphile_worker.jobs WHERE task_identifier = 'lost')",
        f"UPDATE graphile_worker._private_jobs SET locked_at = locked_at {EARLIER}",
        None,
    ),
    "procrastinate": (
        f"UPDATE procrastinate_events SET at = at {EARLIER}",
        f"UPDATE procrastinate_events SET at = at {EARLIER}",
        "UPDATE procrastinate_workers SET last_heartbeat = now() - interval '10 minutes'",
    ),
    "pgqueuer": (
        f"UPDATE pgqueuer SET execute_after = execute_after {EARLIER} WHERE entrypoint = 'lost'",
        f"UPDATE pgqueuer SET updated = updated {EARLIER}",
        f"UPDATE pgqueuer SET heartbeat = heartbeat {EARLIER}",
    ),
    "django": (
        "UPDATE django_tasks_database_dbtaskresult SET enqueued_at = '2020-01-01' WHERE queue_name = 'lost'",
        "UPDATE django_tasks_database_dbtaskresult SET started_at = '2020-01-01' WHERE status = 'RUNNING'",
        None,
    ),
    "oban": (
        f"UPDATE oban_jobs SET scheduled_at = scheduled_at {EARLIER}, inserted_at = inserted_at {EARLIER} "
        "WHERE queue = 'lost'",
        f"UPDATE oban_jobs SET attempted_at = attempted_at {EARLIER}",
        f"UPDATE oban_producers SET updated_at = updated_at {EARLIER}",
    ),
}
LISTS_QUEUES_OF_WORKERS = "pgboss", "oban"


class Scene:
    """It is watched by a role that may only SELECT, and changed by the tables' owner."""

    def __init__(self, app, watch):
        self.app, self.kind, self.is_sqlite = app, app.kind, "://" not in app.url
        app.add(*({"item": number} for number in range(10)))
        self.owner = watch(app.url)
        self.monitor = watch(app.url if self.is_sqlite else reader_of(app.url))

    def sql(self, statement):
        if self.is_sqlite:
            with closing(apsw.Connection(self.app.url)) as connection:
                connection.set_busy_timeout(60_000)
                connection.execute(statement)
        else:
            Postgres.sql(self.app.url, statement)

    def until(self, check, queue="mail"):
        """The first snapshot in which the queue passes the check, and that queue."""
        snapshot = polled_until(self.monitor, lambda each: queue in named(each) and check(named(each)[queue]))
        return snapshot, named(snapshot)[queue]


@pytest.mark.parametrize("kind", [*REAL_SYSTEMS, "django on sqlite"])
def test_incidents(kind, request, stack, watch, tmp_path):
    on_sqlite = kind not in REAL_SYSTEMS
    url = tmp_path / "db.sqlite3" if on_sqlite else request.getfixturevalue("postgres").new_database()
    scene = Scene(stack.enter_context(App(kind.split()[0], url, tmp_path)), watch)
    healthy_work_raises_nothing(scene)
    an_error_storm_is_named(scene)
    a_retried_job_runs(scene)
    if kind == "pgboss":
        a_pause_holds_jobs_back(scene)
        queues_may_share_an_id(scene)
    if kind == "pgqueuer":
        a_deleted_failure_is_still_dead(scene)
    an_unserved_queue_is_never_ok(scene)
    a_hung_job_is_stuck(scene)
    if kind == "oban":
        scene.app.do("pause")
        scene.until(lambda mail: mail.paused)
    a_killed_worker_is_never_ok(scene)
    if kind == "procrastinate":
        a_lost_workers_job_is_retried(scene, stack)
        an_older_procrastinate_is_read(scene, watch)
    if not on_sqlite:
        extreme_values_fail_no_poll(scene, watch)


@pytest.mark.parametrize(
    ("kind", "package"),
    [("pgboss", "pg-boss@10.4.2"), ("pgboss", "pg-boss@11.1.2"), ("graphile", "graphile-worker@0.16.6")],
)
def test_an_older_version_is_read_and_its_job_retried(kind, package, postgres, stack, watch, tmp_path):
    app = stack.enter_context(App(kind, postgres.new_database(), tmp_path, package))
    failing = {"item": 1, "fail": True, "password": PASSWORD}
    app.add(failing)
    app.add({"item": "later"}, delay=3600)
    owner, monitor = watch(app.url), watch(reader_of(app.url))
    assert fields(named(monitor.poll())["mail"], "pending", "scheduled") == (1, 1)
    app.do("work")
    mail = named(polled_until(monitor, lambda each: named(each)["mail"].dead))["mail"]
    assert mail.verdict == "failing" and "no invoice" in mail.top_failure.error
    assert list(owner.capabilities().actions) == ["retry"]
    app.fix()
    assert owner.perform(owner.plan("retry", JobFilter(("dead",)))).done == 1
    eventually(lambda: app.ran() == [failing])


def healthy_work_raises_nothing(scene):
    snapshot = scene.monitor.poll()
    assert (snapshot.kind, named(snapshot)["mail"].pending) == (scene.kind, 10)
    scene.app.do("work")
    scene.until(
        lambda mail: mail.workers or (scene.kind not in LISTS_QUEUES_OF_WORKERS and mail.pending < 10)
    )
    for number in range(10, 15):
        scene.app.add({"item": number})
        snapshot = scene.monitor.poll()
        assert (snapshot.alerts, named(snapshot)["mail"].verdict) == ([], "ok")
    scene.app.add({"item": "later"}, delay=3600)
    eventually(lambda: len(scene.app.ran()) == 15)
    snapshot, mail = scene.until(lambda mail: mail.pending == mail.processing == 0)
    assert (mail.scheduled, mail.verdict, snapshot.alerts) == (1, "ok", [])
    if scene.kind != "graphile":
        _, mail = scene.until(lambda mail: mail.processed_total == 15 and mail.enqueued_total is not None)
        assert mail.processed == 15 and mail.recent.processed and mail.recent.failed == 0


def an_error_storm_is_named(scene):
    scene.app.add(*({"item": f"é{number}\\", "fail": True, "password": PASSWORD} for number in range(8)))
    if scene.kind != "django":
        scene.app.add({"item": 99, "fail": True, "password": PASSWORD}, retries=1)
        scene.until(lambda mail: mail.failed == 1)
    snapshot, mail = scene.until(
        lambda mail: mail.dead == 8 and mail.pending == mail.processing == 0 and mail.recent.failed >= 8
    )
    assert (mail.verdict, set(rules(snapshot))) == ("failing", {"dead_jobs", "failure_rate"})
    assert mail.newest_dead_s < 60
    counts = {
        "waiting": mail.pending + mail.scheduled + (mail.failed or 0),
        "dead": 8,
        "processed": mail.processed,
    }
    assert {"processed": None} | scene.app.do("counts") == counts

    group = scene.owner.failures()[0]
    dead = scene.owner.jobs(JobFilter(("dead",), cause=group.cause)).jobs
    job = scene.owner.job(str(dead[0].id))
    assert job.attempts == 1
    assert (group.dead, len(dead), job.state) == (8, 8, "dead") and job.age_s < 60
    assert PASSWORD not in repr((group, dead, job, scene.owner.poll()))
    assert scene.owner.jobs(JobFilter(search=PASSWORD)).jobs == []
    assert [each.kwargs["item"] for each in scene.owner.jobs(JobFilter(search="É3")).jobs] == ["é3\\"]
    if scene.kind != "procrastinate":  # It keeps no errors.
        assert "no invoice" in group.error and "no invoice" in mail.top_failure.error
        assert scene.kind == "graphile" or "common" in job.output
    assert len(scene.monitor.jobs(JobFilter(("dead",))).jobs) == scene.monitor.failures()[0].dead == 8


def a_retried_job_runs(scene):
    if scene.is_sqlite:
        with pytest.raises(Unsupported):
            scene.owner.plan("retry", ["1"])
        return
    scene.app.fix()
    [chosen] = scene.owner.jobs(JobFilter(search="é3")).jobs
    with pytest.raises(Refused, match="application's role"):
        scene.monitor.perform(scene.monitor.plan("retry", [str(chosen.id)]))
    [later] = scene.owner.job_ids(JobFilter(("scheduled",)))
    assert scene.owner.perform(scene.owner.plan("retry", [str(chosen.id), later, "x'y"])).done == 1
    eventually(lambda: scene.app.ran()[15:] == [{"item": "é3\\", "fail": True, "password": PASSWORD}])
    scene.until(lambda mail: fields(mail, "dead", "scheduled", "processing") == (7, 1, 0))
    assert scene.owner.perform(scene.owner.plan("retry", JobFilter(("dead",)))).done == 7
    scene.until(lambda mail: mail.dead == mail.pending == mail.processing == 0)


def a_pause_holds_jobs_back(scene):
    pause = scene.owner.plan("pause", ["mail"])
    assert [scene.owner.perform(pause).done for _ in range(2)] == [1, 0]
    scene.app.add({"item": "held"})
    _, mail = scene.until(lambda mail: mail.oldest_wait_s > 1.2)  # Its workers have polled twice.
    assert fields(mail, "verdict", "pending") == ("paused", 1)
    assert scene.owner.perform(scene.owner.plan("resume", ["mail"])).done == 1
    eventually(lambda: {"item": "held"} in scene.app.ran())


def queues_may_share_an_id(scene):
    shared, owner = "00000000-0000-4000-8000-000000000001", scene.owner
    for queue in ("a", "b", "c"):
        scene.app.add({}, queue=queue)
    scene.sql(
        f"""UPDATE pgboss.job SET id = '{shared}', state = 'failed', completed_on = now()
        WHERE name IN ('a', 'b', 'c')"""
    )
    pages = [owner.jobs(JobFilter(("dead",)), 1)]
    while pages[-1].cursor:
        pages.append(owner.jobs(JobFilter(("dead",)), 1, pages[-1].cursor))
    assert [job.id for page in pages for job in page.jobs] == [f"{queue}:{shared}" for queue in "cba"]
    assert owner.job(f"b:{shared}").queue == "b"
    with pytest.raises(BadInput, match=f"Choose one: a:{shared}, b:"):
        owner.perform(owner.plan("retry", [shared]))
    assert owner.perform(owner.plan("retry", JobFilter(queue="a"))).done == 1
    assert [named(owner.poll())[queue].dead for queue in "abc"] == [0, 1, 1]
    scene.sql("DELETE FROM pgboss.job WHERE name IN ('a', 'b')")
    assert owner.perform(owner.plan("retry", [shared])).done == 1
    scene.sql("DELETE FROM pgboss.job WHERE name = 'c'")


def a_deleted_failure_is_still_dead(scene):
    (scene.app.folder / "fixed").unlink()
    scene.app.add({"item": 1, "fail": True, "password": "x"}, queue="unheld")
    _, unheld = scene.until(lambda unheld: unheld.dead == 1, "unheld")
    assert unheld.top_failure.error.startswith("ValueError: no invoice")
    with pytest.raises(Unsupported, match="were held"):
        scene.owner.perform(scene.owner.plan("retry", JobFilter(queue="unheld")))


def an_unserved_queue_is_never_ok(scene):
    scene.app.add({"item": 1}, queue="lost")
    scene.sql(AGEING[scene.kind][0])
    snapshot, lost = scene.until(lambda lost: lost.pending == 1, "lost")
    assert lost.verdict == ("no_workers" if scene.kind in LISTS_QUEUES_OF_WORKERS else "unknown")
    assert ("wait", "lost") in [(alert.rule, alert.queue) for alert in snapshot.alerts]


def a_hung_job_is_stuck(scene):
    scene.app.add({"hang": True})
    eventually(lambda: {"hang": True} in scene.app.ran())
    snapshot, mail = scene.until(lambda mail: mail.processing == 1)
    assert "stuck" not in rules(snapshot) and not mail.running[0].orphaned
    if scene.kind in ("procrastinate", "oban"):
        assert [fields(worker, "status", "active_jobs", "jobs") for worker in snapshot.workers] == [
            ("active", 1, tuple(mail.running))
        ]
        assert scene.owner.perform(scene.owner.plan("retry", [str(mail.running[0].id)])).done == 0
    scene.sql(AGEING[scene.kind][1])
    _, mail = scene.until(lambda mail: mail.verdict == "stuck")
    assert f"job {scene.monitor.job_ids(JobFilter(('processing',)))[0]} " in mail.evidence
    assert "has run" in mail.evidence


def a_killed_worker_is_never_ok(scene):
    scene.app.kill()
    if ageing := AGEING[scene.kind][2]:
        scene.sql(ageing)
    snapshot, mail = scene.until(lambda mail: mail.processing == 1)
    assert mail.verdict in ("stuck", "no_workers") and bool(mail.running[0].orphaned) == bool(ageing)
    assert snapshot.workers is None or [worker.status for worker in snapshot.workers] == ["stale"]
    if scene.kind == "pgboss":
        scene.sql("""UPDATE pgboss.instance SET workers = '[{"queue": "mail", "active": 5}]'""")
        assert [worker.active_jobs for worker in scene.monitor.poll().workers] == [1]


def a_lost_workers_job_is_retried(scene, stack):
    lost = scene.owner.job_ids(JobFilter(("processing",)))
    assert scene.owner.perform(scene.owner.plan("retry", lost)).done == 1
    app = stack.enter_context(App(scene.kind, scene.app.url, scene.app.folder))
    app.do("work")
    eventually(lambda: app.ran().count({"hang": True}) == 2)
    app.kill()


def an_older_procrastinate_is_read(scene, watch):
    scene.sql("DROP FUNCTION procrastinate_retry_job_v2")  # As in 3.3.
    assert watch(scene.app.url).capabilities().actions == {}
    scene.sql(  # As in 2.
        """DROP TABLE procrastinate_workers CASCADE;
        ALTER TABLE procrastinate_jobs DROP worker_id CASCADE, DROP abort_requested CASCADE;
        UPDATE procrastinate_jobs SET status = 'aborting' WHERE status = 'doing'"""
    )
    snapshot = watch(scene.app.url).poll()
    assert (snapshot.workers, *fields(named(snapshot)["mail"], "processing", "cancelled")) == (None, 1, 0)


_SET_EVERY_COLUMN = """DO $$ DECLARE c record; BEGIN
    FOR c IN SELECT attrelid::regclass AS owner, attname, value FROM pg_attribute
        JOIN pg_class ON pg_class.oid = attrelid AND relkind = 'r' AND attrelid >= 16384 AND attnum > 0
        JOIN (VALUES ('timestamptz', '{0}'), ('int4', '{1}'), ('int2', '{1}'), ('jsonb', '{2}'))
            AS v (type, value) ON atttypid = type::regtype
    LOOP BEGIN
        EXECUTE format('UPDATE %s SET %I = %L', c.owner, c.attname, c.value);
    EXCEPTION WHEN OTHERS THEN END; END LOOP; END $$"""


def extreme_values_fail_no_poll(scene, watch):
    for values in (("infinity", 2**31 - 1, '"a"'), ("-infinity", -(2**15), "[" * 2000 + "]" * 2000)):
        scene.sql(_SET_EVERY_COLUMN.format(*values))
        assert "mail" in named(watch(scene.app.url).poll())

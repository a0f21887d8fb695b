"""What real supervisors record, as a monitor that was not there reads it."""

import json
import time

import pytest

from qtop.errors import BadInput, NotFound
from qtop.model import HistoryFilter, JobFilter
from tests.support import eventually
from tests.support.fleet import shell


def rows(fleet, **subject):
    return fleet.monitor.past.history(HistoryFilter(since=time.time() - 600, **subject)).rows


def summed(found, field):
    return sum(getattr(row, field) or 0 for row in found)


def spans(fleet, rule):
    return [span for span in fleet.monitor.past.alert_spans() if span.rule == rule]


def test_counts_waits_and_run_times_are_kept_by_queue_and_task(fleet):
    fleet.tasks.noop.enqueue_many([(number,) for number in range(500)])
    fleet.tasks.mail.enqueue("a", "sleep", 0.2)
    fleet.tasks.once.enqueue("b", "raise", "no")
    fleet.work()
    fleet.until_counts(processed=501, dead=1)
    [timed] = eventually(lambda: [row for row in rows(fleet, queue="mail") if row.run_p50_s])
    assert 0.18 < timed.run_p50_s < 1 and timed.wait_p95_s > 0
    whole, of_task = rows(fleet), rows(fleet, task="noop")
    assert [summed(whole, field) for field in ("enqueued", "processed", "failed")] == [502, 501, 1]
    assert (summed(of_task, "processed"), summed(of_task, "failed")) == (500, 0)
    assert (whole[-1].pending, whole[-1].workers, whole[-1].span_s) == (0, 1, 60)
    assert summed(fleet.monitor.past.trends("queue", ["mail"], 10, 30)["mail"], "processed") == 1
    tasks = {task.name: task for task in fleet.monitor.tasks()}
    assert tasks["mail"].last_success_at and tasks["mail"].run_p50_s == timed.run_p50_s
    assert tasks["once"].last_failure_at and tasks["once"].last_success_at is None
    for unknown in ({"queue": "mial"}, {"task": "nop"}):
        with pytest.raises(NotFound, match="Did you mean"):
            rows(fleet, **unknown)


def test_an_alert_is_logged_once_by_two_supervisors_and_stays_after_its_end(fleet, qtop):
    dead = fleet.tasks.login.enqueue("ann", "hunter2-hunter2")
    fleet.work(name="a")
    fleet.work(name="b")
    [span] = eventually(lambda: spans(fleet, "dead_jobs"))
    assert (span.queue, span.task, span.ended_at) == ("default", "login", None)
    fleet.act("discard", dead)
    eventually(lambda: spans(fleet, "dead_jobs")[0].ended_at)
    logged = json.loads(qtop("log", "--json", "--since", "5m", "--search", "dead_jobs").stdout)
    assert [(each["action"], each["level"]) for each in logged] == [("alert", "critical"), ("resolved", "ok")]
    assert "hunter2" not in repr([logged, fleet.monitor.past.alert_spans()])
    assert json.loads(qtop("log", "--json", "--until", "5m").stdout) == []
    history = fleet.monitor.past.history(HistoryFilter(task="login", since=time.time() - 600))
    assert "dead_jobs" in [each.rule for each in history.alerts] and history.actions[0].action == "discard"


def test_a_crashed_supervisors_time_down_is_a_span(fleet):
    fleet.work().kill()
    fleet.supervisors[0].wait()
    eventually(lambda: not fleet.poll().summary.active)
    fleet.work()
    [span] = eventually(lambda: [each for each in spans(fleet, "supervisor_down") if each.ended_at])
    assert span.duration_s > 1.5 and "supervisor worker" in span.message


def test_a_task_that_slows_is_named_in_its_queues_evidence_until_it_recovers(local):
    local.configure(workers=3)
    local.work()
    local.tasks.job.enqueue_many([("usual", "sleep", 0.01)] * 10)
    eventually(lambda: next(task for task in local.monitor.tasks() if task.name == "job").run_p50_s)
    local.until_counts(processed=10)
    local.tasks.job.enqueue_many([("slow", "sleep", 0.8)] * 3)
    eventually(lambda: local.queue().slow_tasks)
    assert local.queue().slow_tasks[0].run_s > 0.7 and "job takes" in local.poll().message
    local.tasks.job.enqueue_many([("usual", "sleep", 0.01)] * 3)
    eventually(lambda: not local.queue().slow_tasks)


def test_jobs_are_found_by_field_and_time_and_a_scheduled_one_can_run_now(fleet, qtop):
    fleet.configure(tasks={"send_mail": shell("true", queue="mail")})
    later = fleet.tasks.job.schedule("1h", "later")
    sent, dead = fleet.engine.enqueue("send_mail"), fleet.tasks.once.enqueue("x", "raise", "boom")
    fleet.work()
    fleet.until_counts(processed=1, dead=1, scheduled=1)

    def found(search):
        return sorted(job.id for job in fleet.monitor.jobs(JobFilter(search=search)).jobs)

    assert found("state:dead boom") == found("task:once") == [dead]
    assert found("queue:mail") == found("task:send*") == found("task:send") == [sent]
    assert found("worker:worker-1") == found("worker:worker") == [sent, dead] and found("worker:other") == []
    assert found("since:5m") == [later, sent, dead] and found("since:now") == []
    with pytest.raises(BadInput, match="Did you mean"):
        found("state:ded")
    assert qtop("retry", "--search", "state:scheduled").returncode == 1
    assert qtop("run-now", later).stdout == f"Brought forward job {later}.\n"
    fleet.until(later, "processed")

"""Which findings raise an alert, and how severe it is."""

from collections.abc import Iterator

from qtop.config import AlertSettings
from qtop.health.totals import overall_surge
from qtop.health.verdicts import (
    backlog,
    dead_jobs,
    failure_surge,
    hold,
    overdue,
    slowness,
    stuck_job,
    surge_cause,
    unserved_due_jobs,
)
from qtop.model import Alert, JudgedQueue, Rule, Snapshot, Verdict, least
from qtop.text import duration, plural

_CRITICAL = {"store", "no_workers", "not_consuming", "dead_jobs"}
_CAUSES_OF_WAITING: tuple[Verdict, ...] = "paused", "no_workers", "saturated"


def target_alerts(snapshot: Snapshot, limits: AlertSettings) -> Iterator[Alert]:
    active, stale = snapshot.summary.active, snapshot.summary.stale
    if active and limits.min_workers:
        active -= sum(worker.condition == "quiet" for worker in snapshot.workers or ())
    if active is not None and active < limits.min_workers:
        yield _alert("no_workers", None, f"{plural(active, 'live worker')}, minimum {limits.min_workers}")
    if stale is not None and stale >= limits.stale_workers:
        silences = [each.last_seen_s or 0 for each in snapshot.workers or () if each.status == "stale"]
        yield _alert("stale_workers", None, plural(stale, "stale worker"), max(silences, default=None))


def totals_alerts(snapshot: Snapshot, limits: AlertSettings, raised: list[Alert]) -> list[Alert]:
    """For jobs that fail and leave no record in their queue. A storm that a queue shows is told once."""
    if snapshot.totals is None or any(alert.rule == "failure_rate" for alert in raised):
        return []
    surge = overall_surge(snapshot.totals, limits)
    return [_alert("failure_rate", None, surge)] if surge else []


def queue_alerts(queue: JudgedQueue, findings: dict[Verdict, str], limits: AlertSettings) -> list[Alert]:
    evidence: dict[Rule, str | None] = {
        "no_workers": findings.get("no_workers"),
        "not_consuming": findings.get("not_consuming"),
        "dead_jobs": dead_jobs(queue, limits),
        "failure_rate": failure_surge(queue, limits),
        "stuck": findings.get("stuck"),
    }
    if _waited_s(queue) > limits.wait:
        causes = (findings[verdict] for verdict in _CAUSES_OF_WAITING if verdict in findings)
        evidence["wait"] = (next(causes, None) or _long_wait(queue)) + slowness(queue)
    name = f"{queue.name} (paused)" if queue.paused else queue.name
    alerts = [
        _alert(
            rule,
            queue.name,
            f"{queue.name if rule == 'wait' else name}: {text}",
            _age_of_trouble(rule, queue),
        )
        for rule, text in evidence.items()
        if text
    ]
    if "no_workers" in findings and not unserved_due_jobs(queue, limits):
        alerts[0].severity = "warning"  # Nothing is late yet.
    for alert in alerts:
        alert.task = _task_to_blame(alert.rule, queue, limits)
        if alert.rule == "dead_jobs" and (queue.newest_dead_s or 0) >= limits.dead_recent:
            alert.severity = "warning"
    return alerts


def _task_to_blame(rule: str, queue: JudgedQueue, limits: AlertSettings) -> str | None:
    by_rule = {
        "dead_jobs": queue.top_dead or queue.top_failure,
        "failure_rate": surge_cause(queue, limits),
        "stuck": stuck_job(queue, limits),
    }
    return culprit.task if (culprit := by_rule.get(rule)) else None


def _age_of_trouble(rule: Rule, queue: JudgedQueue) -> float | None:
    """How long ago it began, where one poll shows that. Otherwise it dates from when it was first seen."""
    if rule == "dead_jobs":
        group = queue.top_dead or queue.top_failure
        return group.first_seen_s if group else None
    if rule == "stuck":
        return queue.running[0].running_s if queue.running else queue.unchanged_s
    if rule == "failure_rate" or queue.oldest_wait_s is None:
        return None
    since_last_sign = None if rule == "wait" else queue.last_end_s
    return queue.oldest_wait_s if since_last_sign is None else min(queue.oldest_wait_s, since_last_sign)


def _waited_s(queue: JudgedQueue) -> float:
    """Where only counts are known, jobs have waited at least as long as none has started."""
    if queue.oldest_wait_s is not None:
        return queue.oldest_wait_s
    if not queue.pending or queue.unchanged_s is None:
        return 0
    return least(queue.unchanged_s, queue.last_start_s) or 0


def _long_wait(queue: JudgedQueue) -> str:
    if not queue.pending:
        return overdue(queue)
    if queue.oldest_wait_s is None:
        return f"no job seen to start in {duration(_waited_s(queue))}, {backlog(queue)}{hold(queue)}"
    clears = "" if queue.drain_s is None else f", clears in {duration(queue.drain_s)}"
    return f"long wait, {backlog(queue)}{hold(queue)}{clears}"


def _alert(rule: Rule, queue: str | None, message: str, age_s: float | None = None) -> Alert:
    return Alert(rule, "critical" if rule in _CRITICAL else "warning", queue, message, firing_s=age_s)

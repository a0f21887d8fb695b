"""Health rules: pure functions from a snapshot's facts to verdicts, alerts and a headline."""

from collections.abc import Collection, Sequence

from msgspec.structs import asdict, astuple, replace

from qtop.config import AlertSettings
from qtop.health.alerts import queue_alerts, target_alerts, totals_alerts
from qtop.health.rates import set_rates
from qtop.health.totals import bound_successes, with_rate
from qtop.health.verdicts import (
    briefly_heard_failures,
    diagnose,
    has_stopped_dying,
    retrying,
    slowness,
    unseen_failures,
)
from qtop.health.workers import set_workers
from qtop.model import RULES, VERDICTS, Acknowledgement, Alert, JudgedQueue, JudgedSnapshot, Snapshot, total
from qtop.text import plural, rate

# Shorter waits do not affect the order, or queues would swap places at every poll.
_NOTABLE_WAIT_S = 5
_SAME_MOMENT_S = 2  # A poll's ages and an acknowledgement's are read one after the other.
_LONG_ENOUGH_TO_HEAR_S = 1.5
_VERDICTS_THAT_ALERT = "no_workers", "not_consuming", "stuck", "failing"


def judge(facts: Snapshot, limits: AlertSettings) -> JudgedSnapshot:
    """Add verdicts and alerts, each worst first."""
    queues = [JudgedQueue(*astuple(queue)) for queue in facts.queues]
    set_workers(queues, facts)
    if facts.totals:
        bound_successes(queues, facts.totals)
        facts = replace(facts, totals=with_rate(facts.totals))
    alerts = [*facts.alerts, *target_alerts(facts, limits)]
    for queue in queues:
        set_rates(queue)
        findings = diagnose(queue, limits)
        queue.verdict, queue.evidence = next(iter(findings.items()))
        raised = {alert.rule: alert for alert in facts.alerts if alert.queue == queue.name}
        if queue.verdict == "ok" and (alert := raised.get("stuck")):  # Only its source could tell.
            queue.verdict, queue.evidence = "stuck", alert.message.removeprefix(f"{queue.name}: ")
        queue.evidence += slowness(queue)
        alerts += (alert for alert in queue_alerts(queue, findings, limits) if alert.rule not in raised)
    alerts += totals_alerts(facts, limits, alerts)
    alerts = _without(limits.ignore, alerts, facts)
    critical = {alert.queue for alert in alerts if alert.severity == "critical"}
    queues.sort(
        key=lambda q: (q.name not in critical, VERDICTS.index(q.verdict), -_notable_wait_s(q), q.name)
    )
    places: dict[str | None, int] = {queue.name: place for place, queue in enumerate(queues)}
    alerts.sort(key=lambda a: (a.severity != "critical", _rank(a.rule), places.get(a.queue, len(places))))
    return _summed_up(replace(JudgedSnapshot(**asdict(facts)), queues=queues, alerts=alerts))


def narrow(snapshot: JudgedSnapshot, queues: Collection[str], ignore: Collection[str]) -> JudgedSnapshot:
    """The snapshot as it stands for some queues (all, if none is named), and without some rules."""
    kept = [queue for queue in snapshot.queues if not queues or queue.name in queues]
    alerts = [
        alert
        for alert in _without(ignore, snapshot.alerts, snapshot)
        if not queues or alert.queue is None or alert.queue in queues
    ]
    keeps_headline = snapshot.status != "ok" and (not queues or snapshot.headline_queue in (None, *queues))
    if len(alerts) == len(snapshot.alerts) and (keeps_headline or len(kept) == len(snapshot.queues)):
        return replace(snapshot, queues=kept)  # A newer qtop may have reasons that this one cannot see.
    return _summed_up(replace(snapshot, queues=kept, alerts=alerts))


def with_acknowledgements(snapshot: JudgedSnapshot, given: Sequence[Acknowledgement]) -> JudgedSnapshot:
    """Its acknowledged alerts stay listed, last, and count for neither the status nor the headline."""
    by_key, queues = {each.alert: each for each in given}, {queue.name: queue for queue in snapshot.queues}
    for alert in snapshot.alerts:
        if (known := by_key.get(alert.key)) is None or alert.is_worse_than(known.severity):
            continue
        if not (alert.rule == "dead_jobs" and _has_new_dead(queues[alert.queue or ""], known)):
            alert.acknowledged_by, alert.acknowledged_until = known.actor, known.until
    alerts = sorted(snapshot.alerts, key=lambda alert: alert.acknowledged_by is not None)
    return _summed_up(replace(snapshot, alerts=alerts))


def _has_new_dead(queue: JudgedQueue, since: Acknowledgement) -> bool:
    """A capped list stays at one count."""
    is_newer = queue.newest_dead_s is not None and queue.newest_dead_s + _SAME_MOMENT_S < since.age_s
    return is_newer or (queue.dead or 0) > since.dead


def lacking_evidence(snapshot: JudgedSnapshot, ignore: Collection[str] = ()) -> JudgedQueue | None:
    """A queue that cannot be called OK, though it raises no alert. Ignoring `wait` excuses a backlog."""
    unknown = (queue for queue in snapshot.queues if queue.verdict == "unknown")
    excused = {alert.queue for alert in snapshot.alerts if alert.rule == "wait" and alert.acknowledged_by}
    return next((q for q in unknown if not (q.pending and ("wait" in ignore or q.name in excused))), None)


def needs_second_poll(snapshot: JudgedSnapshot) -> bool:
    """Whether counts that moved could settle a verdict: an unknown one, or a first `no_workers`."""
    if snapshot.listened_s is not None and snapshot.listened_s < _LONG_ENOUGH_TO_HEAR_S:
        return True
    return any(
        (queue.pending or queue.processing or queue.failed)
        and (queue.verdict == "unknown" or (queue.verdict == "no_workers" and not queue.watched_s))
        for queue in snapshot.queues
    )


def needs_longer_listening(snapshot: JudgedSnapshot) -> bool:
    return any(queue.verdict == "unknown" and briefly_heard_failures(queue) for queue in snapshot.queues)


def wait_for_totals_s(snapshot: Snapshot) -> float:
    """How much later a second poll must come to show failures that leave no job. 0 if none is needed."""
    totals = snapshot.totals
    return totals.lag_s if totals and totals.may_hide_failures and totals.recent is None else 0


def _without(rules: Collection[str], alerts: list[Alert], snapshot: Snapshot) -> list[Alert]:
    """A missing store cannot be ignored, any more than an unreachable one."""
    return [alert for alert in alerts if alert.rule not in rules] if snapshot.store_exists else alerts


def _rank(rule: str) -> int:
    return RULES.index(rule) if rule in RULES else len(RULES)


def _notable_wait_s(queue: JudgedQueue) -> float:
    wait_s = queue.oldest_wait_s or 0
    return wait_s if wait_s >= _NOTABLE_WAIT_S else 0


def _summed_up(snapshot: JudgedSnapshot) -> JudgedSnapshot:
    """With its status and headline: the worst alert, else the worst queue, else how work is going."""
    if snapshot.unacknowledged:
        return _with_worst_alert(snapshot)
    acknowledged = {alert.queue for alert in snapshot.alerts}
    queues = [queue for queue in snapshot.queues if queue.name not in acknowledged]
    notable = [queue for queue in queues if queue.verdict != "ok"]
    notable += [queue for queue in queues if retrying(queue) or queue.slow_tasks]
    if not notable:
        return replace(snapshot, status="ok", message=_progress(snapshot), headline_queue=None)
    queue = notable[0]
    name = f"{queue.name} (alert ignored)" if queue.verdict in _VERDICTS_THAT_ALERT else queue.name
    return replace(snapshot, status="ok", message=f"{name}: {queue.evidence}", headline_queue=queue.name)


def _with_worst_alert(snapshot: JudgedSnapshot) -> JudgedSnapshot:
    """Dead jobs from trouble that is over count for the status, but lead only where nothing else is wrong."""
    over = {queue.name for queue in snapshot.queues if has_stopped_dying(queue)}
    alerts = snapshot.unacknowledged
    worst = alerts[0]
    going_on = [(a.queue, a.message) for a in alerts if a.rule != "dead_jobs" or a.queue not in over]
    going_on += [(q.name, f"{q.name}: {q.evidence}") for q in snapshot.queues if q.verdict == "saturated"]
    queue, message = going_on[0] if going_on else (worst.queue, worst.message)
    if message != worst.message:
        message += f"; also dead jobs in {worst.queue}"
    return replace(snapshot, status=worst.severity, message=message, headline_queue=queue)


def _progress(snapshot: JudgedSnapshot) -> str:
    parts = [] if snapshot.summary.active is None else [plural(snapshot.summary.active, "worker")]
    pending = total([queue.pending for queue in snapshot.queues])
    parts.append(f"{pending:,} pending" if pending else "nothing waiting")
    rates = [each.rate_out or 0 for each in ([snapshot.totals] if snapshot.totals else snapshot.queues)]
    if finishing := sum(rates):
        parts.append(f"finishing {rate(finishing)}")
    if caveat := next(filter(None, map(unseen_failures, snapshot.queues)), None):
        parts.append(caveat)
    if wait_for_totals_s(snapshot):
        parts.append("not yet seen whether jobs fail")
    if snapshot.alerts:
        parts.append(f"{plural(len(snapshot.alerts), 'alert')} acknowledged")
    return ", ".join(parts)

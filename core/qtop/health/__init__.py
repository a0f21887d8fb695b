"""Health rules: pure functions from snapshots to verdicts, alerts and a headline."""

from msgspec.structs import replace

from qtop.config import AlertSettings
from qtop.health.alerts import fleet_alerts, headline, queue_alerts
from qtop.health.flow import with_flow, with_workers
from qtop.health.verdicts import diagnose
from qtop.model import RULES, VERDICTS, Alert, Queue, Snapshot

_NOTABLE_WAIT_S = 5


def judge(snapshot: Snapshot, limits: AlertSettings) -> Snapshot:
    """The snapshot with verdicts and alerts, each worst first."""
    queues, alerts = [], [*snapshot.alerts, *fleet_alerts(snapshot, limits)]
    for queue in with_workers(snapshot):
        queue = with_flow(queue)
        findings = diagnose(queue, limits)
        queue.verdict, queue.evidence = next(iter(findings.items()))
        queues.append(queue)
        raised = {alert.rule for alert in snapshot.alerts if alert.queue == queue.name}
        alerts += (alert for alert in queue_alerts(queue, findings, limits) if alert.rule not in raised)
    critical = {alert.queue for alert in alerts if alert.severity == "critical"}
    queues.sort(key=lambda queue: (queue.name not in critical, *_worst_first(queue)))
    rank = {queue.name: position for position, queue in enumerate(queues)}
    alerts.sort(
        key=lambda a: (a.severity != "critical", RULES.index(a.rule), rank.get(a.queue or "", len(rank)))
    )
    return _concluded(snapshot, queues, [alert for alert in alerts if alert.rule not in limits.ignore])


def narrow(snapshot: Snapshot, queue: str | None, ignore: tuple[str, ...]) -> Snapshot:
    """A judged snapshot as it stands for one queue, or without some rules."""
    queues = [each for each in snapshot.queues if queue in (None, each.name)]
    alerts = [
        alert
        for alert in snapshot.alerts
        if alert.rule not in ignore and (queue is None or alert.queue in (None, queue))
    ]
    return _concluded(snapshot, queues, alerts)


def _worst_first(queue: Queue) -> tuple[int, float, str]:
    # A wait of a moment is no reason for two queues to swap places at each poll.
    wait_s = queue.oldest_wait_s or 0
    return VERDICTS.index(queue.verdict), -wait_s if wait_s >= _NOTABLE_WAIT_S else 0, queue.name


def _concluded(snapshot: Snapshot, queues: list[Queue], alerts: list[Alert]) -> Snapshot:
    judged = replace(snapshot, queues=queues, alerts=alerts, status=alerts[0].severity if alerts else "ok")
    judged.message = headline(judged)
    return judged

"""A snapshot as Prometheus metrics. What the source cannot know has no sample."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from qtop.errors import QtopError
from qtop.model import ALL_QUEUES, STATES, Alert, JudgedSnapshot, Queue
from qtop.server.reply import Reply
from qtop.server.request import ApiRequest

_MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_UP = "Whether the last poll of the target succeeded."


class Sample(NamedTuple):
    labels: dict[str, str]
    value: float | None


def metrics(request: ApiRequest) -> Reply:
    try:
        return request.poll.reply(_exposition)
    except QtopError:
        return _encoded([_metric("up", _UP, [Sample({}, 0)])])


def _exposition(snapshot: JudgedSnapshot) -> Reply:
    return _encoded(_metrics(snapshot))


def _metrics(snapshot: JudgedSnapshot) -> Iterator[Metric]:
    summary, queues, alerts = snapshot.summary, snapshot.queues, snapshot.unacknowledged

    def per_queue(name: str, meaning: str, *, field: str, together: int | None = None) -> Metric:
        samples = [Sample({"queue": each.name}, getattr(each, field)) for each in queues]
        return _metric(name, meaning, [*samples, Sample({"queue": ALL_QUEUES}, together)])

    yield _metric("up", _UP, [Sample({}, 1)])
    by_status = [Sample({"status": "active"}, summary.active), Sample({"status": "stale"}, summary.stale)]
    yield _metric("workers", "Workers by status.", by_status)
    yield _metric("max_workers", "The most workers that may run.", [Sample({}, snapshot.max_workers)])
    yield _metric("active_jobs", "Jobs that workers say they are running.", [Sample({}, summary.active_jobs)])
    yield _metric("jobs", "Jobs now in each state.", (each for queue in queues for each in _by_state(queue)))
    yield per_queue(
        "oldest_wait_seconds", "For how long the oldest pending job has been due.", field="oldest_wait_s"
    )
    yield per_queue("queue_paused", "Whether the queue is paused.", field="paused")
    yield per_queue("queue_workers", "Live workers that serve the queue.", field="workers")
    yield per_queue("jobs_enqueued_total", "Jobs ever added.", field="enqueued_total")
    processed, failed = (
        (snapshot.totals.processed, snapshot.totals.failed) if snapshot.totals else (None, None)
    )
    yield per_queue(
        "jobs_processed_total", "Jobs ever finished.", field="processed_total", together=processed
    )
    yield per_queue(
        "attempts_failed_total", "Attempts that ever failed.", field="failed_total", together=failed
    )
    verdicts = (Sample({"queue": queue.name, "verdict": queue.verdict}, 1) for queue in queues)
    yield _metric("queue_verdict", "1 for each queue's verdict.", verdicts)
    severities = [alert.severity for alert in alerts]
    counts = (Sample({"severity": each}, severities.count(each)) for each in ("warning", "critical"))
    yield _metric("alerts", "How many alerts are firing.", counts)
    yield _metric("alert", "1 for each alert that is firing, unless it is acknowledged.", _labelled(alerts))
    acknowledged = [alert for alert in snapshot.alerts if alert.acknowledged_by is not None]
    yield _metric("alert_acknowledged", "1 for each alert that is acknowledged.", _labelled(acknowledged))


def _labelled(alerts: list[Alert]) -> Iterator[Sample]:
    distinct = dict.fromkeys((alert.rule, alert.severity, alert.queue or "") for alert in alerts)
    for rule, severity, queue in distinct:
        yield Sample({"rule": rule, "severity": severity, "queue": queue}, 1)


def _by_state(queue: Queue) -> Iterator[Sample]:
    counts = queue.other_states | {state: getattr(queue, state) for state in STATES}
    return (Sample({"queue": queue.name, "state": state}, count) for state, count in counts.items())


def _metric(name: str, meaning: str, samples: Iterable[Sample]) -> Metric:
    kind = "counter" if name.endswith("_total") else "gauge"
    metric = Metric(f"qtop_{name.removesuffix('_total')}", meaning, kind)
    for sample in samples:
        if sample.value is not None:
            metric.add_sample(f"qtop_{name}", sample.labels, sample.value)
    return metric


def _encoded(families: Iterable[Metric]) -> Reply:
    class Known(Collector):
        def collect(self) -> list[Metric]:
            return [family for family in families if family.samples]

    return Reply(generate_latest(Known()), _MEDIA_TYPE)

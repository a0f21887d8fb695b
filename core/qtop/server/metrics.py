"""A snapshot as Prometheus metrics. What the source cannot know has no sample."""

from collections.abc import Iterable, Iterator

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from qtop.errors import QtopError
from qtop.model import STATES, JudgedSnapshot, Queue
from qtop.server.calls import Call
from qtop.server.content import Content

_MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_UP = "Whether the last poll of the target succeeded."
_PER_QUEUE = (
    ("oldest_wait_seconds", "oldest_wait_s", "For how long the oldest pending job has been due."),
    ("queue_paused", "paused", "Whether the queue is paused."),
    ("queue_workers", "workers", "Live workers that serve the queue."),
    ("jobs_enqueued_total", "enqueued_total", "Jobs ever added."),
    ("jobs_processed_total", "processed_total", "Jobs ever finished."),
    ("attempts_failed_total", "failed_total", "Attempts that ever failed."),
)

Sample = tuple[dict[str, str], float | None]


def metrics(call: Call) -> Content:
    try:
        return call.poll.show(_exposition)
    except QtopError:
        return _encoded([_metric("up", _UP, [({}, 0)])])


def _exposition(snapshot: JudgedSnapshot) -> Content:
    return _encoded(_metrics(snapshot))


def _metrics(snapshot: JudgedSnapshot) -> Iterator[Metric]:
    summary, queues, alerts = snapshot.summary, snapshot.queues, snapshot.alerts
    yield _metric("up", _UP, [({}, 1)])
    by_status = [({"status": "active"}, summary.active), ({"status": "stale"}, summary.stale)]
    yield _metric("workers", "Workers by status.", by_status)
    yield _metric("max_workers", "The most workers that may run.", [({}, snapshot.max_workers)])
    yield _metric("active_jobs", "Jobs that workers say they are running.", [({}, summary.active_jobs)])
    yield _metric("jobs", "Jobs now in each state.", (each for queue in queues for each in _by_state(queue)))
    for name, field, meaning in _PER_QUEUE:
        yield _metric(name, meaning, (({"queue": queue.name}, getattr(queue, field)) for queue in queues))
    verdicts = (({"queue": queue.name, "verdict": queue.verdict}, 1) for queue in queues)
    yield _metric("queue_verdict", "1 for each queue's verdict.", verdicts)
    severities = [alert.severity for alert in alerts]
    counts = (({"severity": each}, severities.count(each)) for each in ("warning", "critical"))
    yield _metric("alerts", "How many alerts are firing.", counts)
    firing = dict.fromkeys((alert.rule, alert.severity, alert.queue or "") for alert in alerts)
    labelled = (({"rule": rule, "severity": severity, "queue": queue}, 1) for rule, severity, queue in firing)
    yield _metric("alert", "1 for each alert that is firing.", labelled)


def _by_state(queue: Queue) -> Iterator[Sample]:
    counts = queue.other_states | {state: getattr(queue, state) for state in STATES}
    return (({"queue": queue.name, "state": state}, count) for state, count in counts.items())


def _metric(name: str, meaning: str, samples: Iterable[Sample]) -> Metric:
    kind = "counter" if name.endswith("_total") else "gauge"
    metric = Metric(f"qtop_{name.removesuffix('_total')}", meaning, kind)
    for labels, value in samples:
        if value is not None:
            metric.add_sample(f"qtop_{name}", labels, value)
    return metric


def _encoded(families: Iterable[Metric]) -> Content:
    class Known(Collector):
        def collect(self) -> list[Metric]:
            return [family for family in families if family.samples]

    return Content(generate_latest(Known()), _MEDIA_TYPE)

"""The scripted source, with a past: an error storm, a slow-down and a supervisor crash, all over by 16:00."""

from msgspec.structs import replace

from qtop.errors import BadInput
from qtop.model import AlertSpan, Event, History, HistoryRow, Receipt, TaskInfo
from qtop.text import timestamp
from qtop.times import epoch_s
from tests.console.scripted import NOW, ScriptedSource


def at(clock):
    return epoch_s(f"{NOW[:11]}{clock}Z")


STORM = at("15:10:00"), at("15:16:00")
SLOW = at("15:22:00"), at("15:28:00")
CRASH = at("15:34:00"), at("15:40:00")


def span(rule, severity, queue, task, message, times):
    began, ended = times
    return AlertSpan(
        rule=rule,
        severity=severity,
        queue=queue,
        task=task,
        message=message,
        started_at=timestamp(began),
        ended_at=ended and timestamp(ended),
        duration_s=(ended or epoch_s(NOW)) - began,
    )


def task(name, queue="mail", **fields):
    usual = {"kind": "python", "retries": 3, "retry_delay_s": 5, "timeout_s": 1800, "priority": 0}
    usual |= {"coalesce": False, "debounce_s": 0, "lock": None, "processed_total": 0, "failed_total": 0}
    return TaskInfo(name=name, queue=queue, **usual | fields)


def row(start, span_s):
    def during(times):
        return times[0] <= start < times[1]

    if during(CRASH):
        return HistoryRow(timestamp(start), span_s)
    failed, run_s = (span_s if during(STORM) else 0), (7 if during(SLOW) else 0.3)
    pending = int(start - SLOW[0]) if during(SLOW) else 0
    done = span_s * (1 if during(STORM) or during(SLOW) else 2)
    return HistoryRow(
        timestamp(start), span_s, 2 * span_s, done, failed, pending, 3, pending / 2, run_s, run_s * 1.5
    )


class SourceWithPast(ScriptedSource):
    keeps_history = True

    def __init__(self):
        super().__init__()
        self.abilities |= {"history", "tasks", "enqueue"}
        self.recorded_from = epoch_s(NOW) - 30 * 86400
        self.spans = [
            span("supervisor_down", "critical", None, None, "supervisor shop on app1 is down", CRASH),
            span(
                "slow_task", "warning", "reports", "render", "reports: render takes 7.0s, usually 300ms", SLOW
            ),
            span("failure_rate", "warning", "billing", "charge", "billing: 50% failing, 60 in 1m", STORM),
        ]
        pause = Event(
            at=timestamp(at("15:45:00")), age_s=900, actor="ana@ops1", action="pause", message="queue mail"
        )
        self.log = [pause]
        ran = {"last_success_at": timestamp(at("15:58:00")), "run_p50_s": 0.3, "run_p95_s": 0.45}
        self.known_tasks = [
            task("send", processed_total=1_234_567, next_run_at=timestamp(at("16:30:00")), **ran),
            task("render", "reports", slow_run_s=7, pending=12, processed_total=87, **ran),
            task(
                "charge", "billing", last_failure_at=timestamp(at("15:59:00")), failed_total=31, dead=3, **ran
            ),
        ]
        self.asked = []
        self.trends_asked = []
        self.requests = []

    def history(self, wanted):
        if self.fault:
            raise self.fault
        self.asked.append(wanted)
        until = wanted.until or epoch_s(NOW)
        spans = [
            each
            for each in self.spans
            if wanted.task in (None, each.task)
            and epoch_s(each.started_at) <= until
            and epoch_s(each.ended_at or NOW) >= wanted.since
        ]
        actions = [event for event in self.log if wanted.since <= epoch_s(event.at) <= until]
        return History(self._rows(wanted.since, until, wanted.span_s), spans, actions)

    def trends(self, by, names, span_s, rows):
        self.trends_asked.append(list(names))
        return dict.fromkeys(names, self._rows(epoch_s(NOW) - span_s * (rows - 1), epoch_s(NOW) + 1, span_s))

    def alert_spans(self, limit):
        return self.spans[:limit]

    def tasks(self):
        return [replace(each) for each in self.known_tasks]

    def enqueue(self, requests):
        if len(requests[0].args) > 2:
            raise BadInput("It takes at most 2 arguments.")
        self.requests += requests
        return [Receipt(17, "billing", merged=False, served=True)]

    def _rows(self, since, until, span_s):
        first = int(max(since, self.recorded_from)) // span_s * span_s
        return [row(start, span_s) for start in range(first, int(until), span_s)]

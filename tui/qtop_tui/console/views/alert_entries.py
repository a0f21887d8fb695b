"""The rows of the Alerts screen: alerts that fire, alerts that have ended, and the log."""

from collections.abc import Hashable, Sequence

from msgspec import Struct

from qtop.model import RULES, Alert, AlertSpan, Event
from qtop.times import epoch_s
from qtop_tui.console.lines import Tone

_ENDED_ABOVE_THE_LOG = 8


class Entry(Struct, kw_only=True):
    identity: Hashable
    who: str
    kind: str  # The alert's rule, or the log entry's action.
    tone: Tone
    message: str
    began: float | None
    ended: float | None = None
    duration_s: float | None = None
    queue: str | None = None
    task: str | None = None
    alert: Alert | None = None
    event: Event | None = None

    @property
    def what(self) -> str:
        return self.kind.replace("_", " ")

    @property
    def is_firing(self) -> bool:
        return self.event is None and self.ended is None

    @property
    def is_bad(self) -> bool:
        return self.tone in ("warning", "critical")


def entries_of(alerts: Sequence[Alert], spans: Sequence[AlertSpan], events: Sequence[Event]) -> list[Entry]:
    """The latest alerts to end come before the log, or a busy log would bury them."""
    going_on = {(span.rule, span.queue): span for span in spans if span.ended_at is None}
    firing = [_of_alert(alert, going_on.get((alert.rule, alert.queue))) for alert in alerts]
    # The poll says which rules fire. A span stays open for as long as nobody is recording.
    listed = {(alert.rule, alert.queue) for alert in alerts}
    firing += [
        _of_span(span)
        for span in spans
        if span.ended_at is None and span.rule not in RULES and (span.rule, span.queue) not in listed
    ]
    ended = [_of_span(span) for span in spans if span.ended_at is not None]
    log = [*map(_of_event, events), *ended[_ENDED_ABOVE_THE_LOG:]]
    return [
        *sorted(firing, key=lambda entry: (entry.tone != "critical", not entry.is_bad)),
        *ended[:_ENDED_ABOVE_THE_LOG],
        *sorted(log, key=lambda entry: -(entry.ended or entry.began or 0)),
    ]


def _of_alert(alert: Alert, span: AlertSpan | None) -> Entry:
    """Its span knows when it began, even if that was before this console opened."""
    since = span.started_at if span else alert.since
    return Entry(
        identity=(alert.rule, alert.queue),
        who=alert.acknowledged_by or alert.severity,
        kind=alert.rule,
        tone="muted" if alert.acknowledged_by else alert.severity,
        message=alert.message,
        began=epoch_s(since) if since else None,
        duration_s=span.duration_s if span else alert.firing_s,
        queue=alert.queue,
        task=span.task if span else None,
        alert=alert,
    )


def _of_span(span: AlertSpan) -> Entry:
    return Entry(
        identity=(span.rule, span.queue, span.task, span.started_at),
        who="ended" if span.ended_at else span.severity,
        kind=span.rule,
        tone=span.severity,
        message=span.message,
        began=epoch_s(span.started_at),
        ended=epoch_s(span.ended_at) if span.ended_at else None,
        duration_s=span.duration_s,
        queue=span.queue,
        task=span.task,
    )


def _of_event(event: Event) -> Entry:
    return Entry(
        identity=(event.at, event.message),
        who=event.actor,
        kind=event.action,
        tone="plain" if event.level == "info" else event.level,
        message=event.message,
        began=epoch_s(event.at),
        event=event,
    )

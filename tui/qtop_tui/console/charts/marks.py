"""Alerts and operators' actions, as things that happened at a time."""

from msgspec import Struct

from qtop.model import AlertSpan, Event, History
from qtop.times import epoch_s
from qtop_tui import format
from qtop_tui.console.lines import Tone


class Mark(Struct, frozen=True):
    kind: str  # The alert's rule, or the action.
    tone: Tone
    message: str
    began: float
    ended: float | None  # None while it goes on.
    duration_s: float | None = None  # None for an action.
    queue: str | None = None
    task: str | None = None

    @classmethod
    def of_span(cls, span: AlertSpan) -> "Mark":
        began, ended = epoch_s(span.started_at), epoch_s(span.ended_at) if span.ended_at else None
        return cls(
            span.rule, span.severity, span.message, began, ended, span.duration_s, span.queue, span.task
        )

    @classmethod
    def of_action(cls, event: Event) -> "Mark":
        at = epoch_s(event.at)
        return cls(event.action, "accent", f"{event.actor}: {event.message}", at, at)

    @property
    def what(self) -> str:
        return self.kind.replace("_", " ")

    @property
    def is_action(self) -> bool:
        return self.duration_s is None

    @property
    def identity(self) -> tuple[object, ...]:
        return (self.what, self.began, self.queue, self.task, self.is_action and self.message)

    def began_text(self, now: float) -> str:
        return format.brief_clock(self.began, now)

    def ended_text(self) -> str:
        if self.ended is None:
            return "ongoing"
        return "" if self.is_action else format.brief_clock(self.ended, self.began)

    def duration_text(self) -> str:
        return "" if self.is_action else format.length(self.duration_s)


def marks_in(history: History) -> list[Mark]:
    """Alerts, so that no run of actions can push them out of sight, and then actions. Each latest first."""
    marks = [*map(Mark.of_span, history.alerts), *map(Mark.of_action, history.actions)]
    return sorted(marks, key=lambda mark: (mark.is_action, -mark.began))

"""Decides what one receiver is told of one target, and when. It does no I/O, and keeps all in its fields."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from qtop.config import Receiver
from qtop.model import Alert, JudgedSnapshot
from qtop.text import timestamp

Event = Literal["firing", "resolved"]

_GATHERED_S = 15  # Alerts that start or end within this long of the first go in its message.
# Two messages of a kind may follow each other at once. Further ones wait this long, doubled each time.
_SPACING_S, _LONGEST_SPACING_S, _SPACED_WITHIN_S = 30, 300, 900
# An alert that has come back must stay away this long, doubled each time, to count as over.
_RETURNED_S, _LONGEST_RETURNED_S, _REMEMBERED_S = 30, 1800, 3600
_TRIED_OFTEN_S, _LONGEST_REST_S = 120, 1800  # For a receiver that fails.
_EARLY_SHARE, _MOST_EARLY_S = 0.05, 3  # Leeway, as cron's next run often just misses `after`.


class Tracked(Struct, kw_only=True):
    alert: Alert
    fired_s: float  # In all, so that one that keeps coming back adds up.
    seen_at: float
    cleared_at: float | None = None
    is_due: bool = False  # It must be told, even if it ends first.
    told_at: float | None = None
    told_message: str = ""
    told_as: str | None = None  # Its worst severity then. None if it is to be told again.
    returns: int = 0  # How often it has come back after it was told to be over.

    @property
    def is_untold(self) -> bool:
        """The receiver has not been told of it, and no message about it is due."""
        return not self.is_due and self.told_at is None


class Notification(Struct):
    event: Event
    alerts: list[Alert]
    still_firing: int  # Others that the receiver has been told of.


class Tracker(Struct):
    alerts: dict[str, Tracked] = {}
    outbox: list[Notification] = []  # Decided on, and not yet delivered.
    sent_at: dict[Event, list[float]] = {}
    observed_at: float | None = None
    failing_since: float | None = None
    failed_at: float | None = None  # None once there is news, which is tried at once.
    systems: list[str] = []  # Of a target's own tracker: those that were last found there.

    def observe(self, outcome: JudgedSnapshot | Alert, receiver: Receiver, now: float) -> None:
        """A poll that has failed is given as the alert that says so."""
        self._follow_clock(now)
        alerts = [outcome] if isinstance(outcome, Alert) else outcome.alerts
        firing = {alert.key: alert for alert in reversed(alerts)}
        for alert in reversed(firing.values()):
            self._note_firing(alert, receiver, now)
        for key, tracked in list(self.alerts.items()):
            if key not in firing and _shows_end(outcome, tracked.alert):
                tracked.cleared_at = now if tracked.cleared_at is None else tracked.cleared_at
                clear_s = now - tracked.cleared_at
                if clear_s > receiver.after and tracked.is_untold:
                    tracked.fired_s = 0
                    if not tracked.returns or clear_s > _REMEMBERED_S:
                        del self.alerts[key]
        self.observed_at = now
        self._decide_firing(receiver, now)
        self._decide_resolved(receiver, now)

    def is_ready(self, now: float) -> bool:
        """Whether to try the outbox. A receiver that keeps failing may still get each try, in part."""
        if self.failing_since is None or self.failed_at is None:
            return bool(self.outbox)
        failing_s = self.failed_at - self.failing_since
        rest_s = 0 if failing_s < _TRIED_OFTEN_S else min(failing_s / 2, _LONGEST_REST_S)
        return not 0 <= now - self.failed_at < rest_s

    def note_attempt(self, delivered: Sequence[Notification], has_failed: bool, now: float) -> None:
        self.outbox = [each for each in self.outbox if each not in delivered]
        self.failing_since = (self.failing_since or now) if has_failed else None
        self.failed_at = now if has_failed else None

    def end_all(self) -> None:
        """For a target that is watched no longer."""
        self._add("resolved", [each for each in self.alerts.values() if each.told_at is not None], 0)
        self.alerts = {}

    def _follow_clock(self, now: float) -> None:
        """After a step back, times that lie ahead would put everything off."""
        if self.observed_at is not None and (step_s := now - self.observed_at) < 0:
            self.sent_at = {event: [at + step_s for at in times] for event, times in self.sent_at.items()}
            for each in self.alerts.values():
                each.seen_at += step_s
                each.cleared_at = each.cleared_at and each.cleared_at + step_s
                each.told_at = each.told_at and each.told_at + step_s
            self.observed_at = now

    def _note_firing(self, alert: Alert, receiver: Receiver, now: float) -> None:
        is_wanted = receiver.severity in ("warning", alert.severity)
        known = self.alerts.get(alert.key)
        if known is None and not is_wanted:
            return
        tracked = self.alerts[alert.key] = known or Tracked(alert=alert, fired_s=0, seen_at=now)
        since = tracked.alert.since if tracked.fired_s or tracked.told_at else None
        tracked.fired_s += self._fired_since_last_poll_s(alert, known, receiver, now)
        tracked.alert = replace(alert, since=since or alert.since or timestamp(now))
        tracked.seen_at, tracked.cleared_at = now, None
        if alert.acknowledged_by:
            tracked.is_due, tracked.told_as = False, None
        elif is_wanted and _has_passed(tracked.fired_s, receiver.after):
            tracked.is_due |= tracked.told_as not in ("critical", alert.severity)

    def _fired_since_last_poll_s(
        self, alert: Alert, known: Tracked | None, receiver: Receiver, now: float
    ) -> float:
        if known and known.cleared_at is None:
            return now - known.seen_at
        between_polls_s = float("inf") if self.observed_at is None else now - self.observed_at
        fired_s = min(alert.firing_s or 0, between_polls_s)
        if known and now - known.seen_at <= receiver.after:
            return max(fired_s, between_polls_s / 2)  # So that flapping at each poll still adds up.
        return fired_s

    def _decide_firing(self, receiver: Receiver, now: float) -> None:
        live = [
            each
            for each in self.alerts.values()
            if each.seen_at == now and not each.alert.acknowledged_by
            if receiver.severity in ("warning", each.alert.severity)
        ]
        due = [each for each in self.alerts.values() if each.is_due]
        waited_s = [each.fired_s - receiver.after for each in live if each.is_due]
        coming_s = [receiver.after - each.fired_s for each in live if each.is_untold]
        if due and (_is_gathering(waited_s, coming_s) or not self._take_turn("firing", now)):
            return
        repeated = [each for each in live if each.told_at is not None and not each.is_due]
        if receiver.repeat and any(_has_passed(now - (e.told_at or 0), receiver.repeat) for e in repeated):
            due += repeated
        for each in due:
            each.is_due, each.told_at, each.told_message = False, now, each.alert.message
            each.told_as = "critical" if each.told_as == "critical" else each.alert.severity
        self._add("firing", due, self._told() - len(due))

    def _decide_resolved(self, receiver: Receiver, now: float) -> None:
        over, waited_s, coming_s = [], [], []
        for each in self.alerts.values():
            if each.told_at is not None and each.cleared_at is not None and not each.is_due:
                clear_s, needed_s = now - each.cleared_at, _time_to_stay_away_s(each, receiver)
                if _has_passed(clear_s, needed_s):
                    over.append(each)
                    waited_s.append(clear_s - needed_s)
                else:
                    coming_s.append(needed_s - clear_s)
        if over and not _is_gathering(waited_s, coming_s) and self._take_turn("resolved", now):
            for each in over:
                each.told_at = each.told_as = None
                each.fired_s, each.returns = 0, each.returns + 1
            self._add("resolved", over, self._told())

    def _take_turn(self, event: Event, now: float) -> bool:
        recent = [at for at in self.sent_at.get(event, ()) if now - at < _SPACED_WITHIN_S]
        if recent[1:] and now - recent[-1] < min(_SPACING_S * 2 ** (len(recent) - 2), _LONGEST_SPACING_S):
            return False
        self.sent_at[event] = [*recent, now]
        return True

    def _told(self) -> int:
        return sum(each.told_at is not None for each in self.alerts.values())

    def _add(self, event: Event, tracked: Sequence[Tracked], still_firing: int) -> None:
        if not tracked:
            return
        alerts = _worst_first(replace(each.alert, message=each.told_message) for each in tracked)
        self.outbox.append(Notification(event, alerts, still_firing))
        if self.failing_since is not None:
            self.outbox, self.failed_at = _summed_up(self.outbox), None


def _worst_first(alerts: Iterable[Alert]) -> list[Alert]:
    return sorted(alerts, key=lambda alert: alert.severity != "critical")


def _summed_up(outbox: Sequence[Notification]) -> list[Notification]:
    """For a receiver that has been down: one of all that has fired, and one of what is over."""
    alerts: dict[Event, dict[str, Alert]] = {"firing": {}, "resolved": {}}
    for notification in outbox:
        for alert in notification.alerts:
            alerts["resolved"].pop(alert.key, None)
            alerts[notification.event][alert.key] = alert
    last = outbox[-1]
    firing = last.still_firing + len(last.alerts) * (last.event == "firing")
    others = {"firing": firing - len(alerts["firing"].keys() - alerts["resolved"].keys()), "resolved": firing}
    return [
        Notification(event, _worst_first(each.values()), others[event])
        for event, each in alerts.items()
        if each
    ]


def _shows_end(outcome: JudgedSnapshot | Alert, alert: Alert) -> bool:
    """A poll that fails, or that cannot judge the queue, does not show that its trouble is over."""
    if isinstance(outcome, Alert) or not outcome.store_exists:
        return False
    if queue := next((each for each in outcome.queues if each.name == alert.queue), None):
        return queue.verdict != "unknown"
    return alert.queue is None or not any(each.rule == "store" for each in outcome.alerts)


def _has_passed(elapsed_s: float, wanted_s: float) -> bool:
    return elapsed_s >= wanted_s - min(wanted_s * _EARLY_SHARE, _MOST_EARLY_S)


def _is_gathering(waited_s: Sequence[float], coming_s: Sequence[float]) -> bool:
    """Whether to hold those that are ready, and have waited so long, for others that soon will be."""
    return bool(waited_s and coming_s) and max(waited_s) + min(coming_s) <= _GATHERED_S


def _time_to_stay_away_s(tracked: Tracked, receiver: Receiver) -> float:
    if not tracked.returns:
        return receiver.after
    doubled_s: float = max(receiver.after, _RETURNED_S) * 2 ** min(tracked.returns, 10)
    return max(receiver.after, min(doubled_s, _LONGEST_RETURNED_S))

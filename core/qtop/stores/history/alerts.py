"""Each alert from its start to its end, with a line in the log for both."""

import re
from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from qtop.model import AlertSpan, JudgedSnapshot, least
from qtop.stores.database import Transaction, columns
from qtop.stores.history.acknowledgements import forget_ended
from qtop.stores.history.periods import HOUR, KEPT_S, LONGEST_GAP_BRIDGED_S
from qtop.stores.records import LogEntry, SupervisorStatus
from qtop.text import cut, duration, timestamp

_ACTOR = "qtop"
_SUPERVISOR_DOWN = "supervisor_down"
_MOST_SPANS = 100_000
_LONGEST_MESSAGE = 500


class Trouble(Struct):
    """Something that is wrong now."""

    rule: str
    subject: str
    severity: Literal["warning", "critical"]
    queue: str | None
    task: str | None
    message: str
    age_s: float = 0
    last_failure_s: float | None = None  # For a failure rate that is still rising.

    @classmethod
    def of_lost(cls, supervisor: SupervisorStatus) -> "Trouble":
        message = f"supervisor {supervisor.name} on {supervisor.hostname} is down"
        return cls(_SUPERVISOR_DOWN, supervisor.id, "critical", None, None, message, supervisor.silent_s)


class _SpanRow(Struct):
    id: int
    rule: str
    subject: str
    severity: Literal["warning", "critical"]
    queue: str | None
    task: str | None
    message: str
    started_at: float
    last_failure_at: float | None
    ended_at: float | None


_SELECT = f"SELECT {columns(_SpanRow)} FROM alerts INDEXED BY alerts_by_end"
# It starts no earlier than its last span ended, though its trouble may be older.
_OPEN = """INSERT INTO alerts (rule, subject, severity, queue, task, message, started_at)
    VALUES (:rule, :subject, :severity, :queue, :task, :message, greatest(:started_at,
        (SELECT coalesce(max(ended_at), 0) FROM alerts WHERE subject = :subject AND rule = :rule)))"""


def _troubles_in(snapshot: JudgedSnapshot) -> Iterator[Trouble]:
    queues = {queue.name: queue for queue in snapshot.queues}
    for alert in snapshot.alerts:
        queue = queues.get(alert.queue or "")
        message = re.sub(r" \(first \w+ ago\)$", "", alert.message)  # It will be read much later.
        trouble = Trouble(alert.rule, alert.queue or "", alert.severity, alert.queue, alert.task, message)
        trouble.age_s = alert.firing_s or 0
        if alert.rule == "failure_rate" and queue and queue.latest and queue.latest.failed:
            top = queue.top_failure
            trouble.last_failure_s = least(queue.latest.window_s, top.last_seen_s if top else None)
        yield trouble
    for queue in snapshot.queues:
        for slow in queue.slow_tasks or ():
            subject, message = f"{queue.name}\n{slow.task}", f"{queue.name}: {slow.evidence}"
            yield Trouble("slow_task", subject, "warning", queue.name, slow.task, message, slow.slow_for_s)


def track(tx: Transaction, snapshot: JudgedSnapshot, previous_at: float, *, may_begin: bool = True) -> None:
    """Any alert that the snapshot lacks has ended, at some time since the previous one."""
    going_on = {
        (row.rule, row.subject): row for row in tx.fetch(_SpanRow, f"{_SELECT} WHERE ended_at IS NULL")
    }
    # After the spans, since another host may mark a supervisor as lost and open its span meanwhile.
    lost = {(_SUPERVISOR_DOWN, each) for each in tx.values("SELECT id FROM supervisors WHERE is_lost")}
    present = {(each.rule, tx.storable(each.subject)): each for each in reversed([*_troubles_in(snapshot)])}
    for key, row in going_on.items():
        if key not in present and key not in lost:
            _close_span(tx, row, previous_at)
    forget_ended(tx, snapshot)
    for key, trouble in present.items() if may_begin else ():
        if (known := going_on.get(key)) is None:
            open_span(tx, trouble)
            tx.log(LogEntry(_ACTOR, "alert", f"{trouble.rule} began. {trouble.message}", trouble.severity))
        elif (known.severity, trouble.severity) == ("warning", "critical"):
            sql = "UPDATE alerts SET severity = 'critical', message = :message, task = :task WHERE id = :id"
            tx.run(sql, id=known.id, **_words_of(tx, trouble))
        elif trouble.last_failure_s is not None:
            sql = "UPDATE alerts SET last_failure_at = :at, message = :message, task = :task WHERE id = :id"
            tx.run(sql, at=tx.now - trouble.last_failure_s, id=known.id, **_words_of(tx, trouble))


def _words_of(tx: Transaction, trouble: Trouble) -> dict[str, str | None]:
    return {"message": _stored(tx, trouble.message), "task": trouble.task and tx.storable(trouble.task)}


def open_span(tx: Transaction, trouble: Trouble) -> None:
    row = {
        name: _stored(tx, value) if name == "message" else tx.storable(value) if type(value) is str else value
        for name, value in msgspec.structs.asdict(trouble).items()
    }
    tx.run(_OPEN, started_at=tx.now - trouble.age_s, **row)


def spans(
    tx: Transaction, limit: int, since: float = 0, until: float = 1e18, queues: set[str] | None = None
) -> list[AlertSpan]:
    """Those that go on, and then the latest to end. With `queues`, theirs and the whole target's."""
    bearing = "started_at <= :until" + (
        "" if queues is None else " AND (queue IS NULL OR queue = ANY(:queues))"
    )
    values = {"limit": limit, "since": since, "until": until, "queues": sorted(queues or [""])}
    rows = [
        row
        for condition in ("ended_at IS NULL", "ended_at >= :since")
        for row in tx.fetch(
            _SpanRow,
            f"{_SELECT} WHERE {condition} AND {bearing} ORDER BY ended_at DESC, started_at DESC LIMIT :limit",
            **values,
        )
    ]
    return [
        AlertSpan(
            rule=row.rule,
            severity=row.severity,
            queue=row.queue,
            task=row.task,
            message=row.message,
            started_at=timestamp(row.started_at),
            ended_at=None if row.ended_at is None else timestamp(row.ended_at),
            duration_s=round(max(0, (row.ended_at or tx.now) - row.started_at), 1),
        )
        for row in rows[:limit]
    ]


def purge_spans(tx: Transaction) -> None:
    tx.run("DELETE FROM alerts WHERE ended_at < :before", before=tx.now - KEPT_S[HOUR])
    sql = "DELETE FROM alerts WHERE id <= (SELECT max(id) FROM alerts) - :most AND ended_at + 0 IS NOT NULL"
    tx.run(sql, most=_MOST_SPANS)


def _close_span(tx: Transaction, row: _SpanRow, last_seen_at: float) -> None:
    gap_s = tx.now - last_seen_at
    is_end_known = gap_s <= LONGEST_GAP_BRIDGED_S or row.rule == _SUPERVISOR_DOWN
    # A failure rate covers a minute, so it goes on firing after the last failure.
    ended_at = max(row.started_at, (row.last_failure_at or tx.now) if is_end_known else last_seen_at)
    tx.run("UPDATE alerts SET ended_at = :at WHERE id = :id", at=ended_at, id=row.id)
    unseen = "" if is_end_known else f" or more, in the {duration(gap_s)} that nobody recorded"
    message = f"{row.rule} ended after {duration(ended_at - row.started_at)}{unseen}. It was: {row.message}"
    tx.log(LogEntry(_ACTOR, "resolved", message, "ok"))


def _stored(tx: Transaction, message: str) -> str:
    return tx.storable(cut(message, _LONGEST_MESSAGE))

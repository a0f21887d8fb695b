"""Reads the log."""

from msgspec import Struct

from qtop.actions import ACTIONS
from qtop.model import Event, EventFilter, Level
from qtop.stores.database import Operations, Transaction, columns, like_pattern, reads
from qtop.text import timestamp

_DELIBERATE = [*ACTIONS, "ack", "start", "stop", "reload", "deploy"]
_MOST_ACTIONS = 500


class _EventRow(Struct):
    at: float
    actor: str
    action: str
    message: str
    level: Level
    job: int | None


_SELECT = f"SELECT {columns(_EventRow)} FROM events"


class Events(Operations):
    @reads
    def newest(self, tx: Transaction, limit: int, wanted: EventFilter) -> list[Event]:
        words = (wanted.search or "").lower().split()
        patterns = {f"word{number}": like_pattern(word) for number, word in enumerate(words)}
        text = "actor || ' ' || action || ' ' || message"
        conditions = [f"{text} ILIKE :{name} ESCAPE '!'" for name in patterns]
        conditions += ["at >= :since"] * (wanted.since is not None)
        conditions += ["at <= :until"] * (wanted.until is not None)
        order = "id DESC" if wanted.since is wanted.until is None else "at DESC, id DESC"
        sql = f"{_SELECT} WHERE {' AND '.join(conditions) or 'TRUE'} ORDER BY {order} LIMIT :limit"
        rows = tx.fetch(_EventRow, sql, limit=limit, since=wanted.since, until=wanted.until, **patterns)
        return [
            _event(tx, row)
            for row in rows
            if all(word in f"{row.actor} {row.action} {row.message}".lower() for word in words)
        ]


def operators_actions(tx: Transaction, since: float, until: float, queues: set[str] | None) -> list[Event]:
    """Newest first, without the pauses of other queues than these."""
    # `action <> 'run'` selects the partial index.
    sql = f"""{_SELECT} INDEXED BY events_besides_runs WHERE action <> 'run' AND action = ANY(:actions)
        AND at BETWEEN :since AND :until ORDER BY at DESC LIMIT :limit"""
    rows = tx.fetch(_EventRow, sql, actions=_DELIBERATE, since=since, until=until, limit=_MOST_ACTIONS)
    return [
        _event(tx, row)
        for row in rows
        if queues is None
        or row.action not in ("pause", "resume")
        or row.message.removeprefix("queue ") in queues
    ]


def _event(tx: Transaction, row: _EventRow) -> Event:
    return Event(
        at=timestamp(row.at),
        age_s=tx.age(row.at),
        actor=row.actor,
        action=row.action,
        message=row.message,
        level=row.level,
        job=row.job,
    )

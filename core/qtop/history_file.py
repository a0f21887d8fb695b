"""The history of a system that keeps none for qtop, in a private file that all of this user's qtops share."""

import os
from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b

import msgspec

from qtop.actions import Plan
from qtop.config import writable_state_folder
from qtop.errors import QtopError
from qtop.health import needs_second_poll
from qtop.health.recent_polls import RecentPolls, Sample
from qtop.model import (
    Acknowledgement,
    AckRequest,
    AlertSpan,
    Event,
    EventFilter,
    History,
    HistoryFilter,
    HistoryRow,
    JudgedSnapshot,
)
from qtop.stores import Store
from qtop.stores.history.polls import Polls
from qtop.stores.records import LogEntry
from qtop.stores.sqlite.database import SqliteDatabase
from qtop.targets import Target

_RECORD_EVERY_S = 4
_SAVE_POLLS_EVERY_S = 60
_PURGE_EVERY_S = 600
_LOCK_TIMEOUT_S = 0.5
_RECENT_POLLS = "recent"


class HistoryFile:
    """It has a store's schema, and no jobs. A failure to write it costs only the history."""

    def __init__(self, watched: Target, system: str) -> None:
        name = blake2b(os.fsencode(f"{system} {watched.place}"), digest_size=8).hexdigest()
        path = str(writable_state_folder() / "history" / f"{name}.db")
        file = Target(kind="sqlite", address=path, label=path, is_default=True)
        self._store = Store(SqliteDatabase(file, "normal", _LOCK_TIMEOUT_S, is_seldom_written=True))
        self._polls = Polls(self._store.database)
        self._recorded_at = self._saved_at = self._purged_at = 0.0
        self._recorded_alerts: set[str] | None = None
        self._is_current = False

    def saved(self, name: str) -> bytes | None:
        if not self._is_current:
            self._store.migrate_if_old()
            self._is_current = True
        return self._polls.saved(name)

    def save(self, name: str, value: bytes) -> None:
        self._polls.save(name, value)

    def recent_polls(self) -> RecentPolls:
        """As the last qtop to watch this system left them."""
        with suppress(QtopError, msgspec.DecodeError):
            return msgspec.msgpack.decode(self.saved(_RECENT_POLLS) or b"", type=RecentPolls)
        return RecentPolls()

    def save_recent_polls(self, recent: RecentPolls) -> None:
        with suppress(QtopError):
            self.save(_RECENT_POLLS, msgspec.msgpack.encode(recent))

    def record(self, snapshot: JudgedSnapshot, recent: RecentPolls, began_at: float) -> None:
        """`recent` ends with this snapshot."""
        alerts = set(recent.firing)
        if abs(began_at - self._recorded_at) < _RECORD_EVERY_S and alerts == self._recorded_alerts:
            return
        is_settled = bool(self._recorded_at) or not needs_second_poll(snapshot)
        self._recorded_at, self._recorded_alerts = began_at, alerts if is_settled else None
        with suppress(QtopError, msgspec.DecodeError):
            self._polls.record(
                snapshot,
                began_at,
                msgspec.msgpack.encode(recent.latest_samples()),
                lambda earlier: recent.activity_since(
                    msgspec.msgpack.decode(earlier, type=dict[str, Sample])
                ),
                is_settled=is_settled,
            )
            if abs(began_at - self._saved_at) > _SAVE_POLLS_EVERY_S:
                self._saved_at = began_at
                self.save_recent_polls(recent)
            if abs(began_at - self._purged_at) > _PURGE_EVERY_S:
                self._store.recorder.limit_minutes()
                has_more = self._store.recorder.purge() | self._store.retention.purge_records()
                self._purged_at = 0 if has_more else began_at

    def log_action(self, plan: Plan, actor: str) -> None:
        subject = plan.subject or "1 worker"
        with suppress(QtopError):
            self._store.admin.log(LogEntry(actor, plan.action.name, subject))

    def acknowledgements(self) -> list[Acknowledgement]:
        return self._store.acknowledgements.current()

    def acknowledge(self, request: AckRequest, snapshot: JudgedSnapshot) -> None:
        self._store.acknowledgements.add(request, snapshot)

    def history(self, wanted: HistoryFilter) -> History:
        return self._store.history.history(wanted)

    def trends(self, queues: Sequence[str], span_s: int, rows: int) -> dict[str, list[HistoryRow]]:
        return self._store.history.trends("queue", queues, span_s, rows)

    def alert_spans(self, limit: int) -> list[AlertSpan]:
        return self._store.history.alert_spans(limit)

    def events(self, limit: int, wanted: EventFilter) -> list[Event]:
        return self._store.events.newest(limit, wanted)

    def close(self) -> None:
        if self._recorded_at:
            with suppress(QtopError):
                self._polls.end_turn()
        self._store.close()

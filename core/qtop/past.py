"""A target's log and history: its own if it keeps them, and else those in a file of this user's."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from qtop.errors import QtopError, Unavailable
from qtop.job_filters import check_search
from qtop.masking import mask_text
from qtop.model import AlertSpan, Event, EventFilter, History, HistoryFilter, HistoryRow, Series
from qtop.sources.base import Source
from qtop.targets import Target

if TYPE_CHECKING:
    from qtop.history_file import HistoryFile

Worded = TypeVar("Worded", Event, AlertSpan)

MOST_EVENTS = 100_000


class Past:
    """It masks what it returns."""

    def __init__(
        self, target: Target, source: Callable[[], Source], require_queue: Callable[[str], None]
    ) -> None:
        self.opened_file: HistoryFile | None = None
        self._target, self._source, self._require_queue = target, source, require_queue

    @property
    def is_in_source(self) -> bool:
        return self._source().keeps_history

    @property
    def is_log_in_source(self) -> bool:
        return self.is_in_source or "log" in self._source().capabilities().abilities

    def keeper(self) -> "Source | HistoryFile":
        return self._source() if self.is_in_source else self._file()

    def usable_file(self) -> "HistoryFile | None":
        with suppress(QtopError):
            return None if self.is_in_source else self._file()
        return None

    def events(
        self,
        limit: int = 200,
        search: str | None = None,
        since: float | None = None,
        until: float | None = None,
    ) -> list[Event]:
        """The newest entries of the whole log that show every word of `search`."""
        check_search(search)
        words, wanted = (search or "").lower().split(), EventFilter(search, since, until)
        log = self._source() if self.is_log_in_source else self._file()

        def shown(events: list[Event]) -> list[Event]:
            return list(islice((event for event in map(_masked, events) if _mentions(event, words)), limit))

        candidates = log.events(limit, wanted)
        found = shown(candidates)
        if len(found) < len(candidates) == limit:
            # The source matched masked text. A short page would give that away, and miss older entries.
            found = shown(log.events(MOST_EVENTS, wanted))
        return found

    def history(self, wanted: HistoryFilter) -> History:
        if self.is_in_source:
            found = self._source().history(wanted)
        elif wanted.task is not None:
            raise self._source().lacks("show a task's history, only a queue's")
        else:
            if wanted.queue is not None:
                with suppress(Unavailable):  # The record of a system matters most while it is down.
                    self._require_queue(wanted.queue)
            found = self._file().history(wanted)
        return History(found.rows, list(map(_masked, found.alerts)), list(map(_masked, found.actions)))

    def trends(self, by: Series, names: Sequence[str], span_s: int, rows: int) -> dict[str, list[HistoryRow]]:
        """The latest rows of each, oldest first. The name "" is the whole target."""
        if self.is_in_source:
            return self._source().trends(by, names, span_s, rows)
        return self._file().trends(names, span_s, rows) if by == "queue" else {}

    def alert_spans(self, limit: int = 200) -> list[AlertSpan]:
        """Those that go on, and then the latest to end."""
        return list(map(_masked, self.keeper().alert_spans(limit)))

    def _file(self) -> "HistoryFile":
        if self.opened_file is None:
            from qtop.history_file import HistoryFile

            self.opened_file = HistoryFile(self._target, self._source().name)
        return self.opened_file


def _mentions(event: Event, words: list[str]) -> bool:
    text = f"{event.actor} {event.action} {event.message}".lower()
    return all(word in text for word in words)


def _masked(entry: Worded) -> Worded:
    return replace(entry, message=mask_text(entry.message))

"""What is failing, how often and since when?"""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import ClassVar

from msgspec.structs import replace
from textual.binding import BindingType

from qtop.errors import QtopError
from qtop.model import FailureGroup, JobFilter
from qtop.text import cut, timestamp
from qtop_tui import format
from qtop_tui.console.actions import Selection
from qtop_tui.console.background import Fetcher
from qtop_tui.console.keys import FILTER, HISTORY, OUTPUT, SORT, Key, bindings
from qtop_tui.console.lines import Line, fields, paragraph
from qtop_tui.console.poller import Poller
from qtop_tui.console.views.base import EmptyText, HistorySubject, View
from qtop_tui.console.widgets.columns import Column, cell, count_column
from qtop_tui.console.widgets.details import DetailsContent

_ACTION_KEYS = (
    Key("t", "act('retry')", "retry", "Retry the group's jobs", needs="retry"),
    Key("d", "act('discard')", "discard", "Discard the group's jobs", needs="discard"),
)


class FailuresView(View[FailureGroup]):
    NOUN = "failure group"
    ABILITY = "failures"
    KEYS = (
        Key("enter", "open", "jobs", "Show the group's jobs"),
        replace(OUTPUT, help="Read the output of its latest job"),
        *_ACTION_KEYS,
        replace(HISTORY, help="History of the group's task"),
        FILTER,
        SORT,
    )
    BINDINGS: ClassVar[list[BindingType]] = bindings(_ACTION_KEYS)

    def __init__(self, poller: Poller) -> None:
        super().__init__(poller)
        self._fetcher: Fetcher[list[FailureGroup]] = Fetcher(self, self._show_groups)
        self._read_at = 0.0  # When the groups' ages were true.
        self._columns: list[Column[FailureGroup]] = [
            Column("Cause", lambda group: cell(format.text(group.cause), "muted"), optional=2),
            count_column("Jobs", attrgetter("count"), "warning"),
            count_column("Dead", attrgetter("dead"), "critical"),
            Column("Task", lambda g: cell(format.text(g.task), "strong"), attrgetter("task"), shrinks_to=14),
            Column("Error", lambda group: cell(format.text(group.error)), shrinks_to=34),
            Column("Queues", lambda group: cell(format.names(group.queues)), shrinks_to=12, optional=1),
            self._time_column("First", "first_seen_s"),
            self._time_column("Last", "last_seen_s"),
        ]
        self._queue_to_select: str | None = None
        self._open_when_loaded = False  # Enter came before the rows did.

    def identify(self, row: FailureGroup) -> str:
        return row.cause

    def columns(self) -> Sequence[Column[FailureGroup]]:
        return self._columns

    def load(self) -> None:
        self._fetcher.fetch(self.poller.monitor.failures)

    def searchable(self, row: FailureGroup) -> str:
        return f"{row.cause} {row.task} {row.error} {' '.join(row.queues)}"

    def describe(self, row: FailureGroup) -> DetailsContent:
        return DetailsContent(row.task, partial(self._draw_group, row))

    def selection(self, row: FailureGroup) -> Selection:
        return Selection(JobFilter(states=("failed", "dead"), cause=row.cause), scope=_named(row))

    def name_of(self, row: FailureGroup) -> str:
        return f"{row.count:,} × {_named(row)}"

    def job_of(self, row: FailureGroup) -> JobFilter:
        return JobFilter(cause=row.cause)  # In any state: a failed job whose retry is due counts as pending.

    def history_subject(self, row: FailureGroup) -> HistorySubject:
        return self.task_history(row.task, row.queues[0] if len(row.queues) == 1 else None)

    def empty_text(self) -> EmptyText:
        return EmptyText("No failures", "No job is dead or waiting for a retry.")

    def applies(self, key: Key) -> bool:
        return bool(self.rows)

    def show_queue(self, queue: str | None) -> None:
        """Select the queue's largest group, once the groups are up to date."""
        self._queue_to_select = queue
        self.load()

    async def action_open(self) -> None:
        if self.rows is None or self._queue_to_select:
            self._open_when_loaded = True
        elif self.display and (group := self.table.selected):
            await self.navigator.show_jobs(self.job_of(group), _named(group))

    def _show_groups(self, result: list[FailureGroup] | QtopError) -> None:
        self.set_error(result if isinstance(result, QtopError) else None)
        if isinstance(result, list):
            self._read_at = self.poller.source_time
            self.set_rows(result)
            if largest := next((group for group in result if self._queue_to_select in group.queues), None):
                self.select(largest.cause)
            if self._open_when_loaded:
                self.call_later(self.action_open)
        self._queue_to_select, self._open_when_loaded = None, False

    def _time_column(self, title: str, field: str) -> Column[FailureGroup]:
        age = attrgetter(field)
        return Column(title, lambda group: cell(format.short_clock(self._at(age(group)))), age, numeric=True)

    def _at(self, age_s: float | None) -> str | None:
        return None if age_s is None else timestamp(self._read_at - age_s)

    def _seen(self, age_s: float | None) -> str:
        return format.UNKNOWN if age_s is None else f"{format.clock(self._at(age_s))}, {format.ago(age_s)}"

    def _draw_group(self, group: FailureGroup, width: int) -> list[Line]:
        facts = {
            "Jobs": format.count(group.count),
            "Dead": format.count(group.dead),
            "Will retry": format.count(group.count - group.dead),
            "First seen": self._seen(group.first_seen_s),
            "Queues": format.names(group.queues),
            "Last seen": self._seen(group.last_seen_s),
            "Cause": format.text(group.cause),
        }
        return [*paragraph(group.error, width, "critical"), *fields(facts, width)]


def _named(group: FailureGroup) -> str:
    return cut(format.text(f"{group.task}: {group.error}"), 200)

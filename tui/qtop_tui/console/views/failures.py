"""What is failing, how often and since when?"""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import ClassVar

from textual.binding import BindingType

from qtop.errors import QtopError
from qtop.model import FailureGroup, JobFilter
from qtop.text import cut
from qtop_tui import format
from qtop_tui.console.actions import Selection
from qtop_tui.console.background import Fetcher
from qtop_tui.console.keys import FILTER, SORT, Key, bindings
from qtop_tui.console.lines import Line, fields, paragraph
from qtop_tui.console.poller import Poller
from qtop_tui.console.views.base import EmptyText, View
from qtop_tui.console.widgets.columns import Column, cell, count_column
from qtop_tui.console.widgets.details import DetailsContent

_ACTION_KEYS = (
    Key("t", "act('retry')", "retry group", "Retry the group's jobs", needs="retry"),
    Key("d", "act('discard')", "discard group", "Discard the group's jobs", needs="discard"),
)


def _age_column(title: str, field: str) -> Column[FailureGroup]:
    age = attrgetter(field)
    return Column(title, lambda group: cell(format.ago(age(group))), age, numeric=True)


_COLUMNS: list[Column[FailureGroup]] = [
    count_column("Jobs", attrgetter("count"), "warning"),
    count_column("Dead", attrgetter("dead"), "critical"),
    Column("Task", lambda group: cell(format.text(group.task), "strong"), attrgetter("task"), shrinks_to=14),
    Column("Error", lambda group: cell(format.text(group.error)), shrinks_to=34),
    Column("Queues", lambda group: cell(format.names(group.queues)), shrinks_to=12, optional=1),
    _age_column("First", "first_seen_s"),
    _age_column("Last", "last_seen_s"),
]


class FailuresView(View[FailureGroup]):
    NOUN = "failure group"
    ABILITY = "failures"
    KEYS = (Key("enter", "open", "jobs", "Show the group's jobs"), *_ACTION_KEYS, FILTER, SORT)
    BINDINGS: ClassVar[list[BindingType]] = bindings(_ACTION_KEYS)

    def __init__(self, poller: Poller) -> None:
        super().__init__(poller)
        self._fetcher: Fetcher[list[FailureGroup]] = Fetcher(self, self._show_groups)
        self._queue_to_select: str | None = None
        self._open_when_loaded = False  # Enter came before the rows did.

    def identify(self, row: FailureGroup) -> str:
        return row.cause

    def columns(self) -> Sequence[Column[FailureGroup]]:
        return _COLUMNS

    def load(self) -> None:
        self._fetcher.fetch(self.poller.monitor.failures)

    def searchable(self, row: FailureGroup) -> str:
        return f"{row.task} {row.error} {' '.join(row.queues)}"

    def describe(self, row: FailureGroup) -> DetailsContent:
        return DetailsContent(row.task, partial(_draw_group, row))

    def selection(self, row: FailureGroup) -> Selection:
        return Selection(JobFilter(states=("failed", "dead"), cause=row.cause), scope=_named(row))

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
            await self.navigator.show_jobs(JobFilter(cause=group.cause), _named(group))

    def _show_groups(self, result: list[FailureGroup] | QtopError) -> None:
        self.set_error(result if isinstance(result, QtopError) else None)
        if isinstance(result, list):
            self.set_rows(result)
            if largest := next((group for group in result if self._queue_to_select in group.queues), None):
                self.select(largest.cause)
            if self._open_when_loaded:
                self.call_later(self.action_open)
        self._queue_to_select, self._open_when_loaded = None, False


def _named(group: FailureGroup) -> str:
    return cut(format.text(f"{group.task}: {group.error}"), 200)


def _draw_group(group: FailureGroup, width: int) -> list[Line]:
    facts = {
        "Jobs": format.count(group.count),
        "Dead": format.count(group.dead),
        "Will retry": format.count(group.count - group.dead),
        "First seen": format.ago(group.first_seen_s),
        "Last seen": format.ago(group.last_seen_s),
        "Queues": format.names(group.queues),
    }
    return [*paragraph(group.error, width, "critical"), *fields(facts, width)]

"""Are the workers alive?"""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import ClassVar

from textual.binding import BindingType

from qtop.model import Summary, Worker
from qtop_tui import format
from qtop_tui.console.actions import Selection
from qtop_tui.console.keys import FILTER, SORT, START_KEYS, START_WORKER, Key, bindings
from qtop_tui.console.lines import Line, Span, badge, fields
from qtop_tui.console.messages import Notice
from qtop_tui.console.poller import Poller
from qtop_tui.console.views.base import EmptyText, View
from qtop_tui.console.widgets.cards import Card
from qtop_tui.console.widgets.columns import Column, Order, cell, count_column
from qtop_tui.console.widgets.details import DetailsContent

_UNREGISTER = Key("u", "act('unregister')", "unregister", "Unregister the worker", needs="unregister")
_CLEAR_STALE = Key("U", "clear_stale", "clear stale", "Unregister every stale worker", needs="unregister")
_ENGINES = ("sqlite", "postgres")


def _status(worker: Worker) -> Line:
    return [badge(f"{worker.status:<6}", "ok" if worker.status == "active" else "warning")]


def _actions(worker: Worker) -> Line:
    return [Span("u Unregister", "muted", action=_UNREGISTER.action)]


def _own_id(worker: Worker) -> Line:
    return [] if worker.id == worker.name else [Span(worker.id, "muted")]


class WorkersView(View[Worker]):
    NOUN = "worker"
    STARTS_WITH_DETAILS = False
    KEYS = (
        FILTER,
        SORT,
        Key("enter", "open", "details", "Show or hide the details"),
        _UNREGISTER,
        _CLEAR_STALE,
        *START_KEYS,
    )
    BINDINGS: ClassVar[list[BindingType]] = bindings([_UNREGISTER, _CLEAR_STALE, *START_KEYS])

    def __init__(self, poller: Poller) -> None:
        super().__init__(poller)
        self._ids_differ = False
        self._by_status: Column[Worker] = Column("Status", _status, lambda w: w.status == "active")
        self._columns: list[Column[Worker]] = [
            Column(
                "Worker",
                lambda w: cell(format.text(w.name), "strong"),
                attrgetter("name"),
                shrinks_to=10,
                cuts_middle=True,
            ),
            Column("Queues", lambda w: cell(format.names(w.queues)), attrgetter("queues"), shrinks_to=6),
            Column("Host", lambda w: cell(format.text(w.hostname)), shrinks_to=24, optional=1),
            self._by_status,
            count_column("Active", attrgetter("active_jobs")),
            count_column("Processed", attrgetter("processed")),
            count_column("Failed", attrgetter("failed"), "critical"),
            Column("Last Seen", self._last_seen, attrgetter("last_seen_s"), numeric=True, ticks=True),
            Column("Uptime", lambda w: cell(format.span(w.uptime_s)), numeric=True, optional=2),
            Column("Actions", _actions),
        ]

    def identify(self, row: Worker) -> str:
        return row.id

    def columns(self) -> Sequence[Column[Worker]]:
        return self._columns if self.allows(_UNREGISTER) else self._columns[:-1]

    def load(self) -> None:
        assert self.poller.latest
        workers = self.poller.latest.snapshot.workers or ()
        self._ids_differ = any(worker.id != worker.name for worker in workers)
        self.set_rows(sorted(workers, key=attrgetter("name")))

    def second_line(self) -> Callable[[Worker], Line] | None:
        return _own_id if self._ids_differ else None

    def searchable(self, row: Worker) -> str:
        return f"{row.name} {row.id} {row.status} {row.hostname or ''} {' '.join(row.queues)}"

    def cards(self) -> list[Card]:
        summary = self.poller.latest.snapshot.summary if self.poller.latest else Summary()
        stale = bool(summary.stale)
        return [
            Card("Total", format.count(summary.total)),
            Card("Active", format.count(summary.active), "ok" if summary.active else "strong"),
            Card("Stale", format.count(summary.stale), "warning" if stale else "strong", highlighted=stale),
            Card("Active Jobs", format.count(summary.active_jobs)),
        ]

    def describe(self, row: Worker) -> DetailsContent:
        facts = {
            **({"Id": format.text(row.id)} if row.id != row.name else {}),
            "Queues": format.names(row.queues),
            "Status": row.status,
            "Host": format.text(row.hostname),
            "PID": format.text(row.pid),
            "Concurrency": format.count(row.concurrency),
            "Active": format.count(row.active_jobs),
            "Processed": format.count(row.processed),
            "Failed": format.count(row.failed),
            "Last seen": self._last_seen(row)[0].text,
            "Uptime": format.span(row.uptime_s),
            "Registered": format.moment(row.registered_at),
        }
        return DetailsContent(row.name, lambda width: fields(facts, width))

    def summary(self) -> str:
        return super().summary() if self._has_rows() else ""

    def applies(self, key: Key) -> bool:
        if key in START_KEYS:
            return not (self.poller.latest and self.poller.latest.snapshot.summary.active)
        if key is _CLEAR_STALE:
            return bool(self.poller.latest and self.poller.latest.snapshot.summary.stale)
        return bool(self.rows)

    def empty_text(self) -> EmptyText:
        assert self.poller.latest
        source = self.poller.monitor.source.name
        if not self._has_rows():
            return EmptyText(
                f"{source} does not list its workers", "What it counts is above, and under 2 Queues."
            )
        if self.poller.latest.snapshot.kind not in _ENGINES:
            return EmptyText("No workers", f"Start a worker for {source}, and it will appear here.")
        target = self.poller.monitor.target
        option = f" --target {target.label}" if target.kind in _ENGINES and not target.is_default else ""
        where = "" if target.kind in _ENGINES else " on that host"
        at_once = "\nOr press w to start one now." if self.allows(START_WORKER) else ""
        return EmptyText("No workers", f"Start some{where} with:  qtop work{option}{at_once}")

    def show_stale(self) -> None:
        self.set_filter("")
        self.table.move_to(0)
        self.sort(Order(self._by_status))

    def selection(self, row: Worker) -> Selection:
        which = "It is" if row.id == row.name else f"{row.id}:"
        return Selection([row.id], row.name, f"{which} {row.status}, last seen {self.ago(row.last_seen_s)}")

    async def action_clear_stale(self) -> None:
        if stale := [worker for worker in self.rows or () if worker.status == "stale"]:
            scope = f"Every stale worker: {format.names([worker.name for worker in stale])}"
            await self.start_action(
                "unregister", Selection([each.id for each in stale], stale[0].name, scope)
            )
        else:
            self.post_message(Notice("No worker is stale.", "warning"))

    def _has_rows(self) -> bool:
        return self.poller.latest is not None and self.poller.latest.snapshot.workers is not None

    def _last_seen(self, worker: Worker) -> Line:
        return cell(self.ago(worker.last_seen_s), "warning" if worker.status == "stale" else "plain")

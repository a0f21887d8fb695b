"""Are the workers alive?"""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, ClassVar

from msgspec.structs import replace
from textual.app import ComposeResult
from textual.binding import BindingType

from qtop.model import RunningJob, Summary, Worker
from qtop_tui import format
from qtop_tui.console.actions import Selection
from qtop_tui.console.keys import FILTER, OUTPUT, SORT, START_KEYS, START_WORKER, Key, bindings
from qtop_tui.console.lines import Line, Span, badge, cropped, elided, fields, gap, label, width_of
from qtop_tui.console.messages import Notice
from qtop_tui.console.poller import Poller
from qtop_tui.console.views.base import EmptyText, View
from qtop_tui.console.widgets.canvas import Canvas
from qtop_tui.console.widgets.cards import Card
from qtop_tui.console.widgets.columns import Column, Order, cell, count_column
from qtop_tui.console.widgets.details import DetailsContent

if TYPE_CHECKING:
    from qtop_tui.console.views.trends import Trends

_UNREGISTER = Key("u", "act('unregister')", "unregister", "Unregister the worker", needs="unregister")
_QUIET = Key("Q", "act('quiet')", "quiet", "Have the worker take no more jobs", needs="quiet")
_CLEAR_STALE = Key("U", "clear_stale", "clear stale", "Unregister every stale worker", needs="unregister")
_OUTPUT = replace(OUTPUT, help="Read its running job's output")
_WIDE_TERMINAL = 130
_AROUND_THE_ROWS = 10
_LEAST_FOR_CHARTS = 13
_ENGINES = ("sqlite", "postgres")


def _status(worker: Worker) -> Line:
    return [badge(f"{worker.condition:<6}", "ok" if worker.condition == "active" else "warning")]


def _actions(worker: Worker) -> Line:
    return [Span("u Unregister", "muted", action=_UNREGISTER.action)]


def _longest_job(worker: Worker) -> RunningJob | None:
    return max(worker.jobs or (), key=attrgetter("running_s"), default=None)


def _named(job: RunningJob) -> Line:
    name = [Span(format.text(job.task), "accent"), Span(f" #{elided(format.text(job.id), 12)}", "muted")]
    return name if job.done is None else [*name, Span(f" {int(job.done * 100)}%")]


def _others(worker: Worker) -> Line:
    others = max(worker.active_jobs or 0, len(worker.jobs or ())) - 1
    return [Span(f" +{others:,}", "muted")] if others > 0 else []


def _job(worker: Worker) -> Line:
    return [*_named(job), *_others(worker)] if (job := _longest_job(worker)) else []


class WorkersView(View[Worker]):
    NOUN = "worker"
    STARTS_WITH_DETAILS = False
    KEYS = (
        FILTER,
        SORT,
        Key("enter", "open", "details", "Show or hide the details"),
        _OUTPUT,
        _QUIET,
        _UNREGISTER,
        _CLEAR_STALE,
        *START_KEYS,
    )
    BINDINGS: ClassVar[list[BindingType]] = bindings([_QUIET, _UNREGISTER, _CLEAR_STALE, *START_KEYS])

    def __init__(self, poller: Poller) -> None:
        super().__init__(poller)
        self._trends: Trends | None = None
        self._charts = Canvas(self._draw_charts)
        self._ids_differ = False
        self._knows_jobs = False
        self._job_columns: list[Column[Worker]] = [
            Column("Job", _job, shrinks_to=12),
            Column("For", self._for, lambda w: (job := _longest_job(w)) and job.running_s, numeric=True),
        ]
        self._by_status: Column[Worker] = Column(
            "Status", _status, lambda w: (w.status == "active", not w.quiet)
        )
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

    def compose(self) -> ComposeResult:
        yield from super().compose()
        yield self._charts

    def show_details(self) -> None:
        super().show_details()
        self._charts.dimmed = self.table.dimmed
        self._charts.redraw()
        if self._room_for_charts:
            self.call_after_refresh(self._follow_trends)

    def identify(self, row: Worker) -> str:
        return row.id

    def columns(self) -> Sequence[Column[Worker]]:
        *columns, actions = self._columns
        if self._has_job_columns:
            after = columns.index(self._by_status) + 1
            columns[after:after] = self._job_columns
        has_room = self._is_wide or not self._has_job_columns
        return [*columns, actions] if has_room and self.allows(_UNREGISTER) else columns

    def load(self) -> None:
        assert self.poller.latest
        workers = self.poller.latest.snapshot.workers or ()
        self._ids_differ = any(worker.id != worker.name for worker in workers)
        self._knows_jobs = self._knows_jobs or any(worker.jobs is not None for worker in workers)
        self.set_rows(sorted(workers, key=attrgetter("name")))

    def second_line(self) -> Callable[[Worker], Line] | None:
        return self._id_and_job if self._ids_differ or (self._knows_jobs and not self._is_wide) else None

    def searchable(self, row: Worker) -> str:
        tasks = " ".join([job.task for job in row.jobs]) if row.jobs else ""
        return f"{row.name} {row.id} {row.condition} {row.hostname or ''} {' '.join(row.queues)} {tasks}"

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
            "Status": row.condition,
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
        jobs = [[*label("Running"), *_named(job), Span(" for "), self._time(job)] for job in row.jobs or ()]
        return DetailsContent(row.name, lambda width: [*fields(facts, width), *jobs])

    def summary(self) -> str:
        return super().summary() if self._has_rows() else ""

    def applies(self, key: Key) -> bool:
        if key in START_KEYS:
            return not (self.poller.latest and self.poller.latest.snapshot.summary.active)
        if key is _OUTPUT:
            return bool(self.table.selected and self.table.selected.jobs)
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
        return Selection(
            [row.id], row.name, f"{which} {row.condition}, last seen {self.ago(row.last_seen_s)}"
        )

    def name_of(self, row: Worker) -> str:
        return f"{row.name}  {row.condition}{'' if row.id == row.name else f'  {row.id}'}"

    async def action_output(self) -> None:
        worker = self.table.selected
        if worker is None:
            self.post_message(Notice("No worker is selected.", "warning"))
        elif not worker.jobs:
            why = "is running no job" if worker.active_jobs == 0 else "does not say which job it is running"
            self.post_message(Notice(f"{worker.name} {why}.", "warning"))
        elif len(worker.jobs) == 1:
            await self.show_output(worker.jobs[0].id)
        else:
            await self._choose_job(worker.jobs)

    async def action_clear_stale(self) -> None:
        if stale := [worker for worker in self.rows or () if worker.status == "stale"]:
            scope = f"Every stale worker: {format.names([worker.name for worker in stale])}"
            await self.start_action(
                "unregister", Selection([each.id for each in stale], stale[0].name, scope)
            )
        else:
            self.post_message(Notice("No worker is stale.", "warning"))

    async def _choose_job(self, jobs: Sequence[RunningJob]) -> None:
        from qtop_tui.console.screens.chooser import Choice, Chooser

        async def choose(job_id: str | None) -> None:
            if job_id is not None:
                await self.show_output(job_id)

        choices = [Choice(str(job.id), f"{job.task} #{job.id}", self._time(job).text) for job in jobs]
        await self.app.push_screen(Chooser("Read the output of", choices), choose)

    def _follow_trends(self) -> None:
        """The charts' code loads only once the workers are on screen."""
        from qtop_tui.console.views.trends import WHOLE_TARGET, Trends

        self._trends = self._trends or Trends(self, "queue")
        self._trends.follow([WHOLE_TARGET])

    def _draw_charts(self, width: int) -> list[Line]:
        height = self._room_for_charts
        return self._trends.overview(width, height) if self._trends and height else []

    @property
    def _room_for_charts(self) -> int:
        spare = self.app.size.height - _AROUND_THE_ROWS - self.rows_height
        return spare if self.rows and spare >= _LEAST_FOR_CHARTS and not self.wants_details else 0

    @property
    def _is_wide(self) -> bool:
        return self.app.size.width >= _WIDE_TERMINAL

    @property
    def _has_job_columns(self) -> bool:
        """A narrow table has the job on each row's second line, unless it is compact."""
        return self._knows_jobs and (self._is_wide or self.poller.monitor.settings.console.compact)

    def _id_and_job(self, worker: Worker) -> Line:
        line = [] if worker.id == worker.name else [Span(worker.id, "muted")]
        if self._has_job_columns or not (job := _longest_job(worker)):
            return line
        time = [Span(" for ", "muted"), self._time(job), *_others(worker)]
        own = [*cropped(line, self.size.width // 2), gap(2)] if line else []
        return [*own, *cropped(_named(job), self.size.width - width_of([*own, *time]) - 2), *time]

    def _for(self, worker: Worker) -> Line:
        return [self._time(job)] if (job := _longest_job(worker)) else []

    def _time(self, job: RunningJob) -> Span:
        seconds = job.running_s + self.poller.elapsed_s
        is_late = job.orphaned or (job.warn_after_s is not None and seconds > job.warn_after_s)
        return Span(format.span(seconds), "warning" if is_late else "plain")

    def _has_rows(self) -> bool:
        return self.poller.latest is not None and self.poller.latest.snapshot.workers is not None

    def _last_seen(self, worker: Worker) -> Line:
        return cell(self.ago(worker.last_seen_s), "warning" if worker.status == "stale" else "plain")

"""How is each task doing, and when does it next run?"""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import ClassVar

from msgspec.structs import replace
from textual.binding import BindingType

from qtop.errors import QtopError
from qtop.model import JobFilter, Receipt, TaskInfo
from qtop.monitor import Monitor
from qtop.text import plural, timestamp
from qtop.times import epoch_s
from qtop_tui import format
from qtop_tui.console.alert_jobs import AlertJobs
from qtop_tui.console.background import Fetcher
from qtop_tui.console.charts.figures import FAILURES, FLOW, RUN_TIMES, USUAL_RUN, WAITS
from qtop_tui.console.keys import FILTER, HISTORY, OUTPUT, SORT, Key, bindings
from qtop_tui.console.lines import Line, Span, Tone, fields, gap, label, paragraph
from qtop_tui.console.messages import Acted, Notice
from qtop_tui.console.poller import Poller
from qtop_tui.console.tones import SYMBOLS
from qtop_tui.console.views.base import EmptyText, HistorySubject, View
from qtop_tui.console.views.trends import Trends
from qtop_tui.console.widgets.columns import Column, cell, count_column
from qtop_tui.console.widgets.details import DetailsContent
from qtop_tui.schedule_previews import schedule_previews
from qtop_tui.task_requests import receipt_notes

_QUEUE = Key("n", "queue", "queue it", "Queue the task, with arguments", needs="enqueue")
_OUTPUT = replace(OUTPUT, help="Read its latest output")
_FAILED_LATELY_S = 300
_OVERNIGHT_S = 12 * 3600
_SPARK_WIDTH = 7
_WIDE_SPARK_WIDTH = 20
_WIDE_TERMINAL = 140


def _is_failing(task: TaskInfo) -> bool:
    return (task.last_failure_at or "") > (task.last_success_at or "")


def _read_tasks(monitor: Monitor, now: float) -> list[TaskInfo]:
    """The troubled first. One that fails now and then stays among them, or it would jump with each run."""
    lately, overnight = timestamp(now - _FAILED_LATELY_S), timestamp(now - _OVERNIGHT_S)

    def rank(task: TaskInfo) -> tuple[int, str]:
        groups = (
            _is_failing(task) and (task.last_success_at or "") <= lately,
            (task.last_failure_at or "") > lately,
            task.slow_run_s,
            (task.last_failure_at or "") > overnight,
            task.last_success_at or task.pending or task.processing or task.scheduled,
        )
        return next((index for index, is_in in enumerate(groups) if is_in), len(groups)), task.name

    return sorted(monitor.tasks(), key=rank)


def _run_time(task: TaskInfo) -> Line:
    usual = format.running_time(task.run_p50_s)
    if task.slow_run_s is None:
        return cell(usual)
    return [Span(f"{usual}→", "muted"), Span(format.running_time(task.slow_run_s), "warning")]


def _total_column(title: str, field: str, tone: Tone = "plain") -> Column[TaskInfo]:
    value = attrgetter(field)
    return Column(
        title,
        lambda t: cell(format.brief_count(value(t)), tone if value(t) else "muted"),
        value,
        numeric=True,
    )


class TasksView(View[TaskInfo]):
    NOUN = "task"
    ABILITY = "tasks"
    KEYS = (Key("enter", "open", "jobs", "Show the task's jobs"), _OUTPUT, HISTORY, _QUEUE, FILTER, SORT)
    BINDINGS: ClassVar[list[BindingType]] = bindings([_QUEUE])

    def __init__(self, poller: Poller) -> None:
        super().__init__(poller)
        self._fetcher: Fetcher[list[TaskInfo]] = Fetcher(self, self._show_tasks)
        self._trends = Trends(self, "task")
        self._troubles: Line = []
        self._columns: list[Column[TaskInfo]] = [
            Column("  Task", self._task_name, attrgetter("name"), shrinks_to=15),
            Column(
                "Queue", lambda t: cell(format.text(t.queue)), attrgetter("queue"), shrinks_to=8, optional=4
            ),
            self._time_column("Last ok", "last_success_at"),
            self._time_column("Last fail", "last_failure_at"),
            self._time_column("Next", "next_run_at"),
            count_column("Pending", attrgetter("pending"), optional=1),
            count_column("Running", attrgetter("processing"), optional=6),
            _total_column("Done", "processed_total"),
            _total_column("Fails", "failed_total", "warning"),
            count_column("Dead", attrgetter("dead"), "critical", optional=5),
            Column("Run time", _run_time, lambda task: task.slow_run_s or task.run_p50_s, numeric=True),
            Column("Trend", self._trend),
        ]

    def identify(self, row: TaskInfo) -> str:
        return row.name

    def columns(self) -> Sequence[Column[TaskInfo]]:
        return self._columns

    def load(self) -> None:
        if self._fetcher.is_due:
            self.reload()

    def reload(self) -> None:
        if self.is_supported:
            read = partial(_read_tasks, self.poller.monitor, self.poller.source_time)
            self._fetcher.fetch(read)

    def searchable(self, row: TaskInfo) -> str:
        return f"{row.name} {row.queue}{' slow' * bool(row.slow_run_s)}{' failing' * _is_failing(row)}"

    def filters(self) -> Line:
        return self._troubles

    def history_subject(self, row: TaskInfo) -> HistorySubject:
        return HistorySubject(task=row.name)

    def job_of(self, row: TaskInfo) -> JobFilter | AlertJobs | None:
        if row.processing:
            return JobFilter(task=row.name, states=("processing",))
        if row.last_failure_at and _is_failing(row):
            return AlertJobs.of("failure_rate", None, row.name, epoch_s(row.last_failure_at), None)
        return JobFilter(task=row.name, states=("processed",)) if row.last_success_at else None

    def describe(self, row: TaskInfo) -> DetailsContent:
        text = partial(self._draw_details, row)
        return DetailsContent(
            row.name, partial(self._trends.with_charts, row.name, (RUN_TIMES, FLOW, FAILURES, WAITS), text)
        )

    def show_details(self) -> None:
        self._trends.follow([self.table.rows[at].name for at in self.table.in_view])
        self._trends.size_details()
        super().show_details()

    def empty_text(self) -> EmptyText:
        return EmptyText("No tasks", "A Python task is known once a worker has loaded it.")

    def applies(self, key: Key) -> bool:
        task = self.table.selected
        if key is _OUTPUT:
            return task is not None and self.job_of(task) is not None
        return key in (FILTER, HISTORY) or task is not None

    async def action_open(self) -> None:
        if task := self.table.selected:
            await self.navigator.show_jobs(JobFilter(task=task.name))

    async def action_queue(self) -> None:
        from qtop_tui.console.screens.queue_task import QueueTaskDialog

        task = self.table.selected
        if (refusal := self.poller.refusal("enqueue")) or task is None:
            self.post_message(Notice(refusal or "No task is selected.", "warning"))
        else:
            await self.app.push_screen(
                QueueTaskDialog(self.poller.monitor, task), partial(self._report, task)
            )

    def _report(self, task: TaskInfo, receipt: Receipt | None) -> None:
        if receipt:
            notes = receipt_notes(task.name, receipt)
            text = " ".join([f"Queued {task.name} as job {receipt.id}.", *notes])
            self.post_message(Notice(text, "warning" if notes else "ok"))
            self.post_message(Acted())

    def _show_tasks(self, result: list[TaskInfo] | QtopError) -> None:
        self.set_error(result if isinstance(result, QtopError) else None)
        if isinstance(result, list):
            counts: dict[tuple[str, Tone], int] = {
                ("failing", "critical"): sum(map(_is_failing, result)),
                ("slow", "warning"): sum(task.slow_run_s is not None for task in result),
                ("from your settings, unused here", "muted"): sum(map(self._is_unused, result)),
            }
            self._troubles = [
                Span(f"{SYMBOLS[tone]} {count:,} {word}  ", tone)
                for (word, tone), count in counts.items()
                if count
            ]
            self.set_rows(result)

    def _is_unused(self, task: TaskInfo) -> bool:
        """This host's commands can be queued in any store, so they are listed even for another's."""
        monitor = self.poller.monitor
        jobs = task.pending, task.scheduled, task.processing, task.processed_total, task.failed_total
        return monitor.target.is_store and task.name in monitor.settings.tasks and not any((*jobs, task.dead))

    def _task_name(self, task: TaskInfo) -> Line:
        if self._is_unused(task):
            return [Span(f"{SYMBOLS['muted']} {format.text(task.name)}", "muted")]
        tone: Tone | None = "critical" if _is_failing(task) else "warning" if task.slow_run_s else None
        return [Span(f"{SYMBOLS[tone]} ", tone) if tone else gap(2), Span(format.text(task.name), "strong")]

    def _time_column(self, title: str, field: str) -> Column[TaskInfo]:
        def show(task: TaskInfo) -> Line:
            is_bad = field == "last_failure_at" and _is_failing(task)
            age_s = (at := getattr(task, field)) and self.poller.source_time - epoch_s(at)
            is_due = field == "next_run_at" and at and age_s > -1
            return cell("due" if is_due else format.ago(age_s), "critical" if is_bad else "plain")

        def order(task: TaskInfo) -> float | None:
            """The nearest to now comes first."""
            at = getattr(task, field)
            return at and epoch_s(at) * (-1 if field == "next_run_at" else 1)

        return Column(title, show, order, numeric=True)

    def _trend(self, task: TaskInfo) -> Line:
        if task.run_p50_s is None:
            return []
        figure = replace(USUAL_RUN, tone="warning") if task.slow_run_s else USUAL_RUN
        spark = self._trends.sparkline(
            task.name, figure, _WIDE_SPARK_WIDTH if self.app.size.width >= _WIDE_TERMINAL else _SPARK_WIDTH
        )
        return [*spark, Span(f" {self._trends.length(task.name):>3}", "muted")]

    def _draw_details(self, task: TaskInfo, width: int) -> list[Line]:
        lines = []
        usual = format.running_time(task.run_p50_s)
        if task.slow_run_s is not None:
            slow = f"Its latest runs took {format.running_time(task.slow_run_s)}; usually {usual}."
            lines += paragraph(slow, width, "warning", label("Slow"))
        if preview := schedule_previews(self.poller.monitor, [task]).get(task.name):
            text = f"Would run at {format.short_clock(preview)}, once `qtop work` loads it."
            lines += paragraph(text, width, lead=label("Schedule"))
        times = {
            "Last ok": task.last_success_at,
            "Last fail": task.last_failure_at,
            "Next run": task.next_run_at,
        }
        now = self.poller.source_time
        facts = {name: format.brief_clock(epoch_s(at), now) for name, at in times.items() if at}
        if task.cron:
            facts["Cron"] = format.text(f"{task.cron} ({task.timezone})" if task.timezone else task.cron)
        if task.run_p50_s is not None:
            facts["Run time"] = f"{usual}, p95 {format.running_time(task.run_p95_s)}"
        lines += fields(facts, width)
        for name, text in (("Jobs", _counts(task)), ("Options", _options(task))):
            lines += paragraph(text, width, lead=label(name))
        return lines


def _counts(task: TaskInfo) -> str:
    by_state = {
        state: getattr(task, state) for state in ("pending", "scheduled", "processing", "failed", "dead")
    }
    parts = [f"{count:,} {state}" for state, count in by_state.items() if count]
    if task.processed_total is not None and task.failed_total is not None:
        parts += [f"{task.processed_total:,} done", plural(task.failed_total, "failed attempt")]
    return format.names(parts)


def _options(task: TaskInfo) -> str:
    options = [
        task.kind,
        f"queue {task.queue}",
        f"retries {task.retries}",
        f"timeout {format.running_time(task.timeout_s)}",
        task.priority and f"priority {task.priority}",
        task.lock and f"lock {task.lock}",
        task.rate and f"rate {task.rate}",
        task.coalesce and "coalesces",
        task.expires_s and f"expires after {format.span(task.expires_s)}",
        *(f"on success {line}" for line in task.on_success),
        *(f"on failure {line}" for line in task.on_failure),
        task.keep_s and f"kept {format.span(task.keep_s)}",
    ]
    return format.names([str(option) for option in options if option])

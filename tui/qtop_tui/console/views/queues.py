"""Which queue is in trouble, and why?"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import ClassVar

from textual.binding import BindingType

from qtop.model import STATES, VERDICTS, JobFilter, JudgedQueue, QueueStatus, TaskShare
from qtop_tui import format
from qtop_tui.console.keys import FILTER, SORT, START_KEYS, Key, bindings
from qtop_tui.console.lines import Line, Span, badge, gap, label, paragraph, sparkline
from qtop_tui.console.poller import Poller
from qtop_tui.console.tones import VERDICT_TONES
from qtop_tui.console.views.base import EmptyText, View
from qtop_tui.console.widgets.cards import Card
from qtop_tui.console.widgets.columns import Column, cell, count_column
from qtop_tui.console.widgets.details import DetailsContent

_JOBS = Key("enter", "open", "jobs", "Show the queue's jobs")
_PAUSE = Key("P", "act('pause')", "pause queue", "Pause the queue", needs="pause")
_RESUME = Key("R", "act('resume')", "resume queue", "Resume the queue", needs="resume")
_ACTION_KEYS = (_PAUSE, _RESUME, *START_KEYS)
_TALL_TERMINAL = 28
_TABLE_SPARK = 8
_SPARK_LEVELS = 6  # Lower than the line, so that neighbouring rows do not run together.


def _verdict(queue: JudgedQueue) -> Line:
    return [badge(queue.verdict.replace("_", " ").ljust(len("no workers")), VERDICT_TONES[queue.verdict])]


def _evidence(queue: JudgedQueue) -> Line:
    return [Span(queue.evidence, "muted")]


def _drain(queue: JudgedQueue) -> Line:
    text = format.drain(queue)
    return cell(text, "warning" if text in (format.NEVER, "growing") else "plain")


def _workers_card(status: QueueStatus) -> Card:
    if status.max_workers is None:
        return Card("Workers", format.count(status.workers))
    if status.workers is None:
        return Card("Max Workers", format.count(status.max_workers))
    return Card("Workers", f"{status.workers:,} of {status.max_workers:,}")


def _number_column(
    title: str, field: str, formatter: Callable[[float | None], str], optional: int = 0
) -> Column[JudgedQueue]:
    value = attrgetter(field)
    return Column(title, lambda queue: cell(formatter(value(queue))), value, numeric=True, optional=optional)


class QueuesView(View[JudgedQueue]):
    NOUN = "queue"
    KEYS = (_JOBS, *_ACTION_KEYS, FILTER, SORT)
    BINDINGS: ClassVar[list[BindingType]] = bindings(_ACTION_KEYS)

    def __init__(self, poller: Poller) -> None:
        super().__init__(poller)
        self._columns: list[Column[JudgedQueue]] = [
            Column("Queue", lambda q: cell(format.text(q.name), "strong"), attrgetter("name"), shrinks_to=12),
            Column("Verdict", _verdict, lambda q: VERDICTS.index(q.verdict)),
            count_column("Pending", attrgetter("pending")),
            _number_column("Oldest", "oldest_wait_s", format.span),
            count_column("Running", attrgetter("processing"), optional=3),
            count_column("Scheduled", attrgetter("scheduled"), optional=7),
            count_column("Processed", attrgetter("processed"), optional=8),
            count_column("Failed", attrgetter("failed"), "warning", optional=4),
            count_column("Dead", attrgetter("dead"), "critical"),
            count_column("Workers", attrgetter("workers"), optional=5),
            _number_column("In", "rate_in", format.speed, optional=2),
            Column("", lambda q: [self._spark(q, "rate_in", _TABLE_SPARK)], optional=6),
            _number_column("Out", "rate_out", format.speed, optional=1),
            Column("", lambda q: [self._spark(q, "rate_out", _TABLE_SPARK)], optional=6),
            Column("Drain", _drain, attrgetter("drain_s"), numeric=True),
        ]

    def identify(self, row: JudgedQueue) -> str:
        return row.name

    def columns(self) -> Sequence[Column[JudgedQueue]]:
        return self._columns

    def load(self) -> None:
        assert self.poller.latest
        self.set_rows(self.poller.latest.snapshot.queues)

    def second_line(self) -> Callable[[JudgedQueue], Line] | None:
        return _evidence if self.app.size.height >= _TALL_TERMINAL else None

    def searchable(self, row: JudgedQueue) -> str:
        return f"{row.name} {row.verdict}"

    def cards(self) -> list[Card]:
        latest = self.poller.latest
        status = QueueStatus.of(latest.snapshot) if latest else QueueStatus(None, None, None, None, None)
        cards = [
            Card("Due Tasks", format.count(status.tasks)),
            Card("Future Tasks", format.count(status.future_tasks)),
            _workers_card(status),
            Card("Worker Lifetime", format.text(status.worker_lifetime)),
        ]
        return [card for card in cards if latest is None or card.value != format.UNKNOWN]

    def describe(self, row: JudgedQueue) -> DetailsContent:
        return DetailsContent(row.name, partial(self._draw_details, row))

    def empty_text(self) -> EmptyText:
        return EmptyText("No queues", "A queue appears with its first job or worker.")

    def applies(self, key: Key) -> bool:
        queue = self.table.selected
        if key is _JOBS:
            return bool(queue and self.poller.latest and "jobs" in self.poller.latest.abilities)
        if key in (_PAUSE, _RESUME):
            return queue is not None and bool(queue.paused) == (key is _RESUME)
        return True

    async def action_open(self) -> None:
        if queue := self.table.selected:
            await self.navigator.show_jobs(JobFilter(queue=queue.name))

    def _spark(self, queue: JudgedQueue, field: str, width: int) -> Span:
        values = [getattr(sample, field) for sample in self.poller.monitor.samples(queue.name)[-width:]]
        return Span(sparkline(values, width, _SPARK_LEVELS), "ok" if field == "rate_out" else "accent")

    def _draw_details(self, queue: JudgedQueue, width: int) -> list[Line]:
        lines = paragraph(queue.evidence, width, VERDICT_TONES[queue.verdict], label("Evidence"))
        for name, text in _findings(queue).items():
            lines += paragraph(text, width, lead=label(name))
        if flow := self._flow(queue, max(4, min(40, (width - 44) // 2))):
            lines.append([*label("Flow"), *flow])
        for name, text in _counts(queue).items():
            lines += paragraph(text, width, lead=label(name))
        return lines

    def _flow(self, queue: JudgedQueue, spark_width: int) -> Line:
        flow: Line = []
        for name, field in (("in", "rate_in"), ("out", "rate_out")):
            if (rate := getattr(queue, field)) is not None:
                flow += [
                    Span(f"{name} {format.speed(rate):<7} "),
                    self._spark(queue, field, spark_width),
                    gap(2),
                ]
        return flow


def _counts(queue: JudgedQueue) -> dict[str, str]:
    by_state = {state: getattr(queue, state) for state in STATES} | queue.other_states
    jobs = ", ".join(f"{number:,} {format.text(state)}" for state, number in by_state.items() if number)
    workers = {"live": queue.workers, "idle": queue.idle_workers if queue.workers != 0 else None}
    counts = {
        "Jobs": jobs or ("" if queue.pending is None else "none"),
        "Workers": ", ".join(f"{number:,} {kind}" for kind, number in workers.items() if number is not None),
    }
    return {name: text for name, text in counts.items() if text}


def _findings(queue: JudgedQueue) -> dict[str, str]:
    found = {}
    if queue.paused and queue.paused_at:
        found["Paused"] = f"by {format.text(queue.paused_by)} at {format.moment(queue.paused_at)}"
    if queue.tasks:
        found["Top tasks"] = format.names([_task_share(share, queue) for share in queue.tasks])
    if queue.running:
        jobs = [f"{job.task} #{job.id} for {format.running_time(job.running_s)}" for job in queue.running]
        found["Running"] = format.names(jobs)
    if top := queue.top_failure:
        since = "" if top.first_seen_s is None else f", first {format.ago(top.first_seen_s)}"
        found["Top error"] = f"{top.count:,} × {format.text(top.task)}{since}: {format.text(top.error)}"
    return found


def _task_share(share: TaskShare, queue: JudgedQueue) -> str:
    jobs = f"{share.pending:,}" if share.pending else f"{share.scheduled:,} due later"
    unknown = " (no worker knows it)" if share.served is False and queue.workers else ""
    return f"{share.task} {jobs}{unknown}"

"""Which queue is in trouble, and why?"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import ClassVar

from textual.binding import BindingType

from qtop.model import STATES, VERDICTS, JobFilter, JudgedQueue, QueueStatus, TaskShare
from qtop_tui import format
from qtop_tui.console.charts.figures import BACKLOG, FAILED, FAILURES, FLOW, IN, OUT, PENDING, WORKERS, Figure
from qtop_tui.console.keys import FILTER, HISTORY, SORT, START_KEYS, Key, bindings
from qtop_tui.console.lines import Line, Span, badge, gap, label, paragraph
from qtop_tui.console.poller import Poller
from qtop_tui.console.tones import SYMBOLS, VERDICT_TONES
from qtop_tui.console.views.base import EmptyText, HistorySubject, View
from qtop_tui.console.views.trends import WHOLE_TARGET, Trends
from qtop_tui.console.widgets.cards import Card, draw_cards
from qtop_tui.console.widgets.columns import Column, cell, count_column
from qtop_tui.console.widgets.details import DetailsContent

_JOBS = Key("enter", "open", "jobs", "Show the queue's jobs")
_PAUSE = Key("P", "act('pause')", "pause queue", "Pause the queue", needs="pause")
_RESUME = Key("R", "act('resume')", "resume queue", "Resume the queue", needs="resume")
_ACTION_KEYS = (_PAUSE, _RESUME, *START_KEYS)
_TALL_TERMINAL = 28
_FEW_QUEUES = 5
_TABLE_SPARK = 8
_RATE_CARDS_FIT = 100


def _name(queue: JudgedQueue) -> Line:
    slow = [Span(f" {SYMBOLS['warning']} slow", "warning")] if queue.slow_tasks else []
    return [*cell(format.text(queue.name), "strong"), *slow]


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


def _total_rate(queues: Sequence[JudgedQueue], field: str) -> str:
    rates = [getattr(queue, field) for queue in queues]
    return format.speed(None if None in rates or not rates else sum(rates))


def _number_column(
    title: str, field: str, formatter: Callable[[float | None], str], optional: int = 0
) -> Column[JudgedQueue]:
    value = attrgetter(field)
    return Column(title, lambda queue: cell(formatter(value(queue))), value, numeric=True, optional=optional)


class QueuesView(View[JudgedQueue]):
    NOUN = "queue"
    KEYS = (_JOBS, HISTORY, *_ACTION_KEYS, FILTER, SORT)
    BINDINGS: ClassVar[list[BindingType]] = bindings(_ACTION_KEYS)

    def __init__(self, poller: Poller) -> None:
        super().__init__(poller)
        self._trends = Trends(self, "queue")
        self._columns: list[Column[JudgedQueue]] = [
            Column("Queue", _name, attrgetter("name"), shrinks_to=12),
            Column("Verdict", _verdict, lambda q: VERDICTS.index(q.verdict)),
            count_column("Pending", attrgetter("pending")),
            self._spark_column(PENDING, optional=2),
            _number_column("Oldest", "oldest_wait_s", format.span),
            count_column("Running", attrgetter("processing"), optional=4),
            count_column("Scheduled", attrgetter("scheduled"), optional=9),
            count_column("Processed", attrgetter("processed"), optional=10),
            count_column("Failed", attrgetter("failed"), "warning", optional=5),
            self._spark_column(FAILED, optional=8),
            count_column("Dead", attrgetter("dead"), "critical"),
            count_column("Workers", attrgetter("workers"), optional=6),
            _number_column("In", "rate_in", format.speed, optional=3),
            _number_column("Out", "rate_out", format.speed, optional=1),
            self._spark_column(OUT, optional=7),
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
        return _evidence if self._is_tall or len(self.rows or ()) <= _FEW_QUEUES else None

    def searchable(self, row: JudgedQueue) -> str:
        return f"{row.name} {row.verdict}{' slow' * bool(row.slow_tasks)}"

    def cards(self) -> list[Card]:
        return self._figures() if self._is_tall else []

    def filters(self) -> Line:
        """On a short terminal the figures share the toolbar, which leaves three more rows for queues."""
        if self._is_tall or self.filter_text or self.is_filtering or self.poller.lacks_store:
            return []
        return [span for line in draw_cards(self._figures(), 0, tight=True) for span in line]

    def summary(self) -> str:
        length = self._trends.length(WHOLE_TARGET)
        return f"trends of {length} · {super().summary()}" if length else super().summary()

    def history_subject(self, row: JudgedQueue) -> HistorySubject:
        return HistorySubject(queue=row.name)

    def describe(self, row: JudgedQueue) -> DetailsContent:
        text = partial(self._draw_details, row)
        return DetailsContent(
            row.name, partial(self._trends.with_charts, row.name, (BACKLOG, FLOW, FAILURES, WORKERS), text)
        )

    def show_details(self) -> None:
        self._trends.follow([WHOLE_TARGET, *(self.table.rows[at].name for at in self.table.in_view)])
        self._trends.size_details()
        super().show_details()

    def empty_text(self) -> EmptyText:
        return EmptyText("No queues", "A queue appears with its first job or worker.")

    def applies(self, key: Key) -> bool:
        queue = self.table.selected
        if key is _JOBS:
            return queue is not None and "jobs" in self.poller.abilities
        if key in (_PAUSE, _RESUME):
            return queue is not None and bool(queue.paused) == (key is _RESUME)
        return True

    async def action_open(self) -> None:
        if queue := self.table.selected:
            await self.navigator.show_jobs(JobFilter(queue=queue.name))

    @property
    def _is_tall(self) -> bool:
        return self.app.size.height >= _TALL_TERMINAL

    def _figures(self) -> list[Card]:
        latest = self.poller.latest
        status = QueueStatus.of(latest.snapshot) if latest else QueueStatus(None, None, None, None, None)
        trend = partial(self._trends.sparkline, WHOLE_TARGET)
        cards = [
            Card("Due Tasks", format.count(status.tasks), trend=partial(trend, PENDING)),
            Card("Future Tasks", format.count(status.future_tasks)),
            _workers_card(status),
        ]
        if latest and self.app.size.width >= _RATE_CARDS_FIT:
            queues = latest.snapshot.queues
            cards.append(Card("In", _total_rate(queues, "rate_in"), trend=partial(trend, IN)))
            totals = latest.snapshot.totals
            out = format.speed(totals.rate_out) if totals else _total_rate(queues, "rate_out")
            cards.append(Card("Out", out, trend=partial(trend, OUT)))
        return [card for card in cards if latest is None or card.value != format.UNKNOWN]

    def _spark_column(self, figure: Figure, optional: int) -> Column[JudgedQueue]:
        return Column("", lambda q: self._trends.sparkline(q.name, figure, _TABLE_SPARK), optional=optional)

    def _draw_details(self, queue: JudgedQueue, width: int) -> list[Line]:
        lines = paragraph(queue.evidence, width, VERDICT_TONES[queue.verdict], label("Evidence"))
        if slow := [each.evidence for each in queue.slow_tasks or () if each.evidence not in queue.evidence]:
            lines += paragraph(format.text("; ".join(slow)), width, "warning", label("Slow"))
        for name, text in _findings(queue).items():
            lines += paragraph(text, width, lead=label(name))
        if flow := self._flow(queue, width):
            lines.append([*label("Flow"), *flow])
        for name, text in _counts(queue).items():
            lines += paragraph(text, width, lead=label(name))
        return lines

    def _flow(self, queue: JudgedQueue, width: int) -> Line:
        flow: Line = []
        for figure, rate in ((IN, queue.rate_in), (OUT, queue.rate_out)):
            if rate is not None:
                flow.append(Span(f"{figure.label} {format.speed(rate):<7} "))
                if not self._trends.charts_fit:
                    flow += [*self._trends.sparkline(queue.name, figure, max(4, (width - 40) // 2)), gap(2)]
        return flow


def _counts(queue: JudgedQueue) -> dict[str, str]:
    by_state = {state: getattr(queue, state) for state in STATES} | queue.other_states
    jobs = ", ".join(f"{number:,} {format.text(state)}" for state, number in by_state.items() if number)
    workers = {"live": queue.workers, "idle": queue.idle_workers if queue.workers != 0 else None}
    workers["quiet"] = queue.quiet_workers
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

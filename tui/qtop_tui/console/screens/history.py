"""What happened, and when? Charts of one queue, one task or the whole target."""

from functools import lru_cache, partial
from typing import TYPE_CHECKING, ClassVar, cast

from msgspec.structs import replace
from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.screen import Screen

from qtop.errors import QtopError
from qtop.model import JobFilter
from qtop_tui.console import bars
from qtop_tui.console.alert_jobs import AlertJobs, jobs_since
from qtop_tui.console.background import Fetcher
from qtop_tui.console.charts.figures import CHARTS, Chart
from qtop_tui.console.charts.mark_list import mark_columns
from qtop_tui.console.charts.marks import Mark
from qtop_tui.console.charts.stack import Stack
from qtop_tui.console.charts.timeline import WHO_RECORDS, Timeline
from qtop_tui.console.charts.viewport import Viewport
from qtop_tui.console.lines import Line, Span, centered, gap, paragraph
from qtop_tui.console.poller import Poller
from qtop_tui.console.screens import history_keys
from qtop_tui.console.screens.history_header import header
from qtop_tui.console.views.base import HistorySubject
from qtop_tui.console.widgets.canvas import Canvas
from qtop_tui.console.widgets.table import Table

if TYPE_CHECKING:
    from qtop_tui.console.app import ConsoleApp

_WHOLE_MESSAGE_FITS = 140
_JUMPS_PER_WINDOW = 8


class HistoryScreen(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = "Table"
    BINDINGS: ClassVar[list[BindingType]] = history_keys.BINDINGS

    def __init__(self, poller: Poller, subject: HistorySubject) -> None:
        super().__init__()
        self._poller = poller
        self._queue, self._task_name = subject.queue, subject.task
        self._viewport = Viewport()
        if subject.at is not None:
            self._viewport = Viewport.showing(subject.at, subject.duration_s, poller.source_time)
        self._is_opening = True
        self._charts: tuple[Chart, ...] = CHARTS
        self._timeline: Timeline | None = None
        self._error: str | None = None
        self._fetcher: Fetcher[Timeline] = Fetcher(self, self._show, every_s=2)
        self._draw_charts = lru_cache(1)(Stack.draw)  # Each layout and repaint asks again.
        self._top = Canvas(self._draw_top)
        self._stack = Canvas(self._draw_stack)
        self._table: Table[Mark] = Table(lambda mark: mark.identity)
        self._table.use_columns(mark_columns(lambda: poller.source_time))
        self._table.placeholder = self._draw_no_marks
        self._message = Canvas(self._draw_message)
        self._footer = Canvas(self._draw_footer, "surface", id="footer")

    def compose(self) -> ComposeResult:
        yield from (self._top, self._stack, self._table, self._message, self._footer)

    def on_mount(self) -> None:
        self._load()
        self.set_interval(1, self._tick)

    def on_resize(self) -> None:
        self._redraw()

    # Keys and clicks.

    def action_close(self) -> None:
        if self.is_active:
            self.dismiss()

    def action_refresh(self) -> None:
        self._load()

    def action_toggle_polling(self) -> None:
        self._poller.toggle_pause()
        self._top.redraw()

    async def action_help(self) -> None:
        from qtop_tui.console.screens.help import HelpDialog

        await self.app.push_screen(HelpDialog(*history_keys.HELP_SECTIONS))

    def action_step(self, rows: int) -> None:
        self._move_by(rows * (self._timeline.span_s if self._timeline else 0))

    def action_jump(self, direction: int) -> None:
        self._move_by(direction * self._viewport.length_s / _JUMPS_PER_WINDOW)

    def action_zoom(self, steps: int) -> None:
        self._viewport.zoom(steps, self._poller.source_time)
        self._reload()

    def action_zoom_to(self, length_s: int) -> None:
        self._viewport.zoom_to(length_s, self._poller.source_time)
        self._reload()

    def action_now(self) -> None:
        self._viewport = Viewport(self._viewport.length_s)
        self._reload()

    def action_step_mark(self, rows: int) -> None:
        """The first press takes the time cursor to the mark that is selected already."""
        self._table.action_step(0 if self._viewport.cursor is None else rows)
        self._go_to_mark()

    def action_next_chart(self) -> None:
        choices: list[tuple[Chart, ...]] = [CHARTS, *((chart,) for chart in CHARTS)]
        self._charts = choices[(choices.index(self._charts) + 1) % len(choices)]
        self._reload()

    def action_narrow(self) -> None:
        if subject := self._subject_of_mark():
            self._show_subject(*subject)

    def action_widen(self) -> None:
        self._show_subject(None, None)

    async def action_jobs(self) -> None:
        if wanted := self._jobs_of_mark():
            self.action_close()
            await cast("ConsoleApp", self.app).main.show_jobs(wanted)

    async def action_output(self) -> None:
        if jobs := self._output_of_mark():
            await cast("ConsoleApp", self.app).main.view.show_output(jobs)

    def on_table_moved(self) -> None:
        self._redraw()

    async def on_table_clicked(self) -> None:
        await self.action_jobs()

    def on_click(self, event: events.Click) -> None:
        stack, timeline = self._layout_of_stack(), self._timeline
        if event.widget is self._table:
            self._go_to_mark()
        elif event.widget is self._stack and timeline and (x := event.screen_x - stack.margin) >= 0:
            self._move_to(timeline.since + (x + 0.5) / stack.plot_width * timeline.length_s)

    def _go_to_mark(self) -> None:
        if mark := self._table.selected:
            self._move_to(max(mark.began, self._viewport.window(self._poller.source_time)[0] + 1))

    def _move_by(self, seconds: float) -> None:
        self._move_to((self._viewport.cursor or self._poller.source_time) + seconds)

    def _move_to(self, at: float) -> None:
        until = self._viewport.until
        self._viewport.move_to(at, self._poller.source_time)
        if self._viewport.until == until:
            self._redraw()
        else:
            self._reload()

    def _show_subject(self, queue: str | None, task: str | None) -> None:
        if (queue, task) != (self._queue, self._task_name):
            self._queue, self._task_name, self._timeline = queue, task, None
            self._reload()

    def _subject_of_mark(self) -> tuple[str | None, str | None] | None:
        """Its task, or else its queue; unless that is on screen already."""
        if (mark := self._table.selected) is None or not (mark.queue or mark.task):
            return None
        subject = (None, mark.task) if mark.task and "tasks" in self._poller.abilities else (mark.queue, None)
        return None if subject == (self._queue, self._task_name) else subject

    def _jobs_of_mark(self) -> JobFilter | None:
        if (mark := self._table.selected) is None or mark.is_action or "jobs" not in self._poller.abilities:
            return None
        return jobs_since(mark.began, mark.queue, mark.task)

    def _output_of_mark(self) -> AlertJobs | None:
        mark = self._table.selected
        return AlertJobs.of(mark.kind, mark.queue, mark.task, mark.began, mark.ended) if mark else None

    # Loading.

    def _tick(self) -> None:
        if self._fetcher.is_due and not self._poller.paused:
            self._load()
        self._top.redraw()

    def _reload(self) -> None:
        """What is wanted has changed, so a reply that is on its way is of no use."""
        self._is_opening = False
        self._fetcher.cancel()
        self._load()
        self._redraw()

    def _load(self) -> None:
        now = self._poller.source_time
        window, width = self._viewport.window(now), self._layout_of_stack().plot_width
        read = partial(Timeline.read, self._poller.monitor, self._queue, self._task_name, window, now, width)
        self._fetcher.fetch(read)

    def _show(self, result: Timeline | QtopError) -> None:
        self._error = str(result) if isinstance(result, QtopError) else None
        if isinstance(result, Timeline):
            if self._is_opening and self._viewport.fit(result.recorded_s):
                self._reload()
                return
            is_first, self._timeline, self._is_opening = self._timeline is None, result, False
            self._table.show(result.marks)
            if is_first and result.marks and (at := self._viewport.cursor):
                self._table.move_to(
                    result.marks.index(min(result.marks, key=lambda mark: abs(mark.began - at)))
                )
        self._redraw()

    # Drawing.

    def _redraw(self) -> None:
        self._stack.dimmed = self._table.dimmed = bool(self._error and self._timeline)
        for widget in (self._top, self._stack, self._table, self._message, self._footer):
            widget.redraw()

    def _layout_of_stack(self) -> Stack:
        return Stack(self.app.size.width, self._stack_height(), self._charts)

    def _stack_height(self) -> int:
        width, height = self.app.size
        listed = min(len(self._table.rows), height // 6) + 1 + len(self._draw_message(width))
        return height - len(self._draw_top(width)) - listed - 1

    def _draw_top(self, width: int) -> list[Line]:
        title = header(self._poller, self._queue, self._task_name, self._viewport.length_s, width)
        error = bars.message(self._error, "critical", width)[:1] if self._error and self._timeline else []
        return [title, *error]

    def _draw_stack(self, width: int) -> list[Line]:
        timeline = self._timeline
        if timeline and (timeline.rows or timeline.marks):
            return self._draw_charts(
                self._layout_of_stack(), timeline, self._viewport.cursor, self._table.selected
            )
        if timeline:
            lines = paragraph(f"Nothing was recorded {timeline.description}", width, "strong")
            lines += [[], *paragraph(f"{WHO_RECORDS} Press - to look further back.", min(width, 70), "muted")]
        else:
            lines = paragraph(
                self._error or "Loading history…", width - 4, "critical" if self._error else "muted"
            )
        return [*([] for _ in range(self._stack_height() // 3)), *(centered(line, width) for line in lines)]

    def _draw_no_marks(self, width: int) -> list[Line]:
        is_drawn = self._timeline and self._timeline.rows
        return [[Span("No alerts or actions in this time", "muted")]] if is_drawn else []

    def _draw_message(self, width: int) -> list[Line]:
        mark = self._table.selected
        return [[gap(1), Span(mark.message, mark.tone)]] if mark and width < _WHOLE_MESSAGE_FITS else []

    def _draw_footer(self, width: int) -> list[Line]:
        narrower = self._subject_of_mark()
        hints = {
            history_keys.EVENT: self._table.rows,
            history_keys.JOBS: self._jobs_of_mark(),
            history_keys.OUTPUT: self._output_of_mark(),
            replace(
                history_keys.NARROW, hint="its task" if narrower and narrower[1] else "its queue"
            ): narrower,
            history_keys.WIDEN: self._queue or self._task_name,
            history_keys.NOW: self._viewport.cursor,
        }
        return history_keys.footer([key for key, applies in hints.items() if applies], width)

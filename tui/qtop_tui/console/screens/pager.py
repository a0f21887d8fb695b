"""A job's output, full screen. It has no borders, so that a mouse selects only the text."""

import time
from collections.abc import Callable
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal
from textual.screen import Screen

from qtop.errors import NotFound, QtopError, Unsupported
from qtop.text import duration, plural
from qtop_tui.console import bars, clipboard
from qtop_tui.console.background import Fetcher
from qtop_tui.console.job_output import JobOutput, Which
from qtop_tui.console.keys import HELP, RESUME_POLLING, TYPING_HINTS
from qtop_tui.console.lines import Line, Span, Tone, paragraph
from qtop_tui.console.poller import OFFLINE_AFTER_S, Poller
from qtop_tui.console.screens import pager_bars, pager_keys
from qtop_tui.console.screens.help import HelpDialog
from qtop_tui.console.widgets.canvas import Canvas
from qtop_tui.console.widgets.filter_box import FilterBox
from qtop_tui.console.widgets.text_window import TextWindow

_FOLLOW_S = 0.5
_WAIT_S = 2.0  # Between reads while the job waits for its next attempt, or the source is out of reach.
_NOTICE_S = 5


class PagerScreen(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = pager_keys.BINDINGS

    def __init__(self, poller: Poller, which: Which) -> None:
        super().__init__()
        self._poller = poller
        self._which = which
        self._attempt: int | None = None  # As requested, like `_reveal`. `_read` may lag behind both.
        self._reveal = False
        self._read: JobOutput | None = None
        self._error: QtopError | None = None
        self._asked_at = 0.0
        self._notice: tuple[str, Tone, float] = "", "ok", 0.0  # With the time until which it shows.
        self._fetcher: Fetcher[JobOutput] = Fetcher(self, self._show)
        self._header = Canvas(self._draw_header, "surface")
        self._window = TextWindow()
        self._window.placeholder = self._draw_placeholder
        self._messages = Canvas(self._draw_messages)
        self._box = FilterBox("type to search")
        self._footer = Canvas(self._draw_footer, "surface")

    def compose(self) -> ComposeResult:
        yield from (self._header, self._window, self._messages)
        yield Horizontal(self._box, self._footer, classes="toolbar")

    def on_mount(self) -> None:
        self.action_refresh()
        self.set_interval(_FOLLOW_S, self._tick)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not (self._box.display and action in ("attempt", "start", "end"))

    def action_step(self, rows: int) -> None:
        self._window.step(rows)

    def action_page(self, pages: int) -> None:
        self._window.step(pages * max(1, self._window.size.height - 1))

    def action_start(self) -> None:
        self._window.go_to_start()

    def action_end(self) -> None:
        self._window.go_to_end()

    def action_search(self) -> None:
        self._box.value = ""
        self._set_typing(True)

    async def action_keep_search(self) -> None:
        await self._box.caught_up()
        self.on_input_changed()
        self._set_typing(False)

    def action_match(self, direction: int) -> None:
        self._window.next_match(direction)
        self._footer.redraw()

    async def action_back(self) -> None:
        if self._box.display or self._box.value:
            await self._box.caught_up()
            self._box.value = ""
            await self.action_keep_search()
        else:
            self.action_close()

    def action_attempt(self, direction: int) -> None:
        if self._read is None:
            return
        wanted = (self._attempt or self._read.output.attempt) + direction
        if 1 <= wanted <= self._read.output.attempts:
            self._attempt = wanted
            self.action_refresh()
        else:
            self._say(f"There is no {'later' if direction > 0 else 'earlier'} attempt.", "warning")

    def action_reveal(self) -> None:
        self._reveal = not self._reveal
        self.action_refresh()

    def action_refresh(self) -> None:
        self._fetcher.cancel()
        self._fetch(partial(JobOutput.read, self._poller.monitor, self._which, self._attempt, self._reveal))

    def action_toggle_polling(self) -> None:
        self._poller.toggle_pause()
        self._redraw_bars()

    def action_copy(self) -> None:
        if not (self._read and (text := self._read.text)):
            self._say("There is nothing to copy.", "warning")
            return
        copied = clipboard.copy(self.app, text)
        if len(copied) == len(text):
            self._say(f"Copied {plural(text.count(chr(10)) + 1, 'line')}.", "ok")
        else:
            whole = f"For all of it:  qtop output {self._read.job.id}"
            self._say(f"Copied only the last {len(copied):,} characters. {whole}", "warning")

    async def action_help(self) -> None:
        await self.app.push_screen(HelpDialog({"Output": pager_keys.KEYS}, {"Moving": pager_keys.MOVING}))

    def action_close(self) -> None:
        if self.is_active:
            self.dismiss()

    def on_input_changed(self) -> None:
        if self._box.value != self._window.wanted:
            self._window.search(self._box.value)
            self._footer.redraw()

    def on_text_window_moved(self) -> None:
        self._footer.redraw()

    def _set_typing(self, typing: bool) -> None:
        self._box.display = typing
        self.set_focus(self._box if typing else None)
        self._footer.redraw()

    def _fetch(self, call: Callable[[], JobOutput]) -> None:
        self._asked_at = time.monotonic()
        self._fetcher.fetch(call)

    def _tick(self) -> None:
        self._redraw_bars()
        read = self._read
        if self._fetcher.busy or self._poller.paused or self._is_lasting_error or self._is_held:
            return
        is_due = time.monotonic() - self._asked_at >= _WAIT_S
        if read is None or (self._attempt or 0, self._reveal) != (read.output.attempt, read.revealed):
            if is_due:
                self.action_refresh()
        elif (read.is_active and not self._error) or (is_due and (self._error or not read.is_final)):
            self._fetch(partial(read.continued, self._poller.monitor))

    def _show(self, result: JobOutput | QtopError) -> None:
        self._error = result if isinstance(result, QtopError) else None
        if isinstance(result, JobOutput):
            before, self._read = self._read, result
            self._which, self._attempt = str(result.job.id), result.output.attempt or None
            is_another = before is None or before.output.attempt != result.output.attempt
            if before is None or is_another or result.text != before.text:
                self._window.show(result.text, from_end=is_another)
        self._window.redraw()
        self._redraw_bars()

    @property
    def _is_lasting_error(self) -> bool:
        return isinstance(self._error, NotFound | Unsupported)

    @property
    def _is_held(self) -> bool:
        """Reading a flood afresh would take away the part that is being looked at."""
        return self._read is not None and self._read.is_full and not self._window.is_at_end

    def _problem(self) -> str | None:
        if self._error:
            return str(self._error) if self._is_lasting_error else f"{self._error} Trying again."
        if self._fetcher.busy and (waited := time.monotonic() - self._asked_at) > OFFLINE_AFTER_S:
            return f"No reply from {self._poller.monitor.target.label} for {duration(waited)}."
        return None

    def _say(self, text: str, tone: Tone) -> None:
        self._notice = text, tone, time.monotonic() + _NOTICE_S
        self._messages.redraw()

    def _redraw_bars(self) -> None:
        for bar in (self._header, self._messages, self._footer):
            bar.redraw()

    def _draw_header(self, width: int) -> list[Line]:
        if self._read is None:
            title = f" Job {self._which}" if isinstance(self._which, str) else " Output"
            return [[Span(title, "accent")], []]
        return [pager_bars.title(self._read, width), *pager_bars.attempt(self._read)]

    def _draw_placeholder(self, width: int) -> list[Line]:
        if self._read:
            return pager_bars.nothing_printed(self._read, width)
        return paragraph("No output to show" if self._error else "Loading…", width, "strong")

    def _draw_messages(self, width: int) -> list[Line]:
        text, tone, until = self._notice
        lines = bars.message(problem, "critical", width) if (problem := self._problem()) else []
        return lines + (bars.message(text, tone, width) if time.monotonic() < until else [])

    def _draw_footer(self, width: int) -> list[Line]:
        found = [Span(f" {self._window.found} ", "strong")] if self._window.wanted else []
        if self._box.display:
            return bars.footer(TYPING_HINTS, [], width, found)
        status = found or [Span(f" {self._window.position} ", "muted")]
        if self._read and not self._read.is_final and not self._problem():
            if self._poller.paused:
                status = [Span(" ○ Paused", "warning"), *status]
            elif self._read.output.is_running and self._window.is_at_end:
                status = [Span(" ● Following", "ok"), *status]
        hints = pager_keys.hints(self._read, self._window) if self._read else []
        if self._poller.paused_by_user:
            hints.insert(0, RESUME_POLLING)
        return bars.footer(hints, [HELP, pager_keys.CLOSE], width, status)

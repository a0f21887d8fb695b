"""Asks for a task's arguments, and queues it."""

from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType

from qtop.engine.requests import split_words
from qtop.errors import QtopError
from qtop.model import JobRequest, Receipt, TaskInfo
from qtop.monitor import Monitor
from qtop_tui.console import background
from qtop_tui.console.keys import bind
from qtop_tui.console.lines import Line, paragraph
from qtop_tui.console.screens.dialog import Dialog
from qtop_tui.console.widgets.canvas import Canvas
from qtop_tui.console.widgets.filter_box import FilterBox


class QueueTaskDialog(Dialog[Receipt]):
    """It stays open after a refusal, so that the arguments can be put right."""

    DEFAULT_CSS = """
    QueueTaskDialog FilterBox { margin: 1 0; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [bind("enter", "queue")]

    def __init__(self, monitor: Monitor, task: TaskInfo) -> None:
        super().__init__()
        self._monitor = monitor
        self._info = task
        self._is_sending = False
        self._error = ""
        self._box = FilterBox(shown=True)
        self._box.placeholder = "arguments, if it takes any"
        self._box.styles.width = "100%"
        self._advice = Canvas(self._draw_advice, "surface")

    def compose(self) -> ComposeResult:
        question = partial(paragraph, f"Add {self._info.name} to queue {self._info.queue}?", tone="strong")
        yield self.framed(
            "Queue a task", "enter queue · esc close", Canvas(question, "surface"), self._box, self._advice
        )

    def on_mount(self) -> None:
        self.set_focus(self._box)

    def action_close(self) -> None:
        """Not while the request is on its way, or nobody would learn how it went."""
        if not self._is_sending:
            super().action_close()

    async def action_queue(self) -> None:
        if not self._is_sending:
            self._is_sending = True
            await self._box.caught_up()
            self._advice.redraw()
            self.run_worker(self._send(self._box.value))

    async def _send(self, line: str) -> None:
        def enqueue() -> Receipt:
            return self._monitor.enqueue([JobRequest(self._info.name, list(split_words(line, "arguments")))])[
                0
            ]

        result = await background.run(enqueue)
        if isinstance(result, QtopError):
            self._error, self._is_sending = str(result), False
            self._advice.redraw()
        else:
            self.dismiss(result)

    def _draw_advice(self, width: int) -> list[Line]:
        if self._is_sending:
            return paragraph("Queueing…", width, "accent")
        if self._error:
            return paragraph(self._error, width, "critical")
        return paragraph("Quote as in a shell: 'two words'. Nothing is expanded.", width, "muted")

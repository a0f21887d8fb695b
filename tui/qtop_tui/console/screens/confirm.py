"""Asks before an action, naming exactly what it will touch."""

import asyncio
from collections.abc import Callable, Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.widgets import Button

from qtop.actions import Action, Plan
from qtop.text import clean
from qtop_tui.console.keys import bind
from qtop_tui.console.lines import Line, Span, gap, paragraph
from qtop_tui.console.screens.dialog import Dialog
from qtop_tui.console.widgets.canvas import Canvas

_NAMES_IN_VIEW = 8


class ConfirmDialog(Dialog[None]):
    AUTO_FOCUS = "#cancel"
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("y,Y", "answer(True)"),
        bind("n,N,q,escape", "answer(False)"),
        bind("enter", "press_focused"),
        bind("left,right,h,l", "app.focus_next"),
        bind("up,k,pageup", "scroll(-1)"),
        bind("down,j,pagedown", "scroll(1)"),
    ]

    def __init__(
        self,
        action: Action,
        target: str,
        scope: str,
        names: Sequence[str],
        on_answer: Callable[[bool], object],
        *,
        ids_known: bool,
    ) -> None:
        super().__init__(classes="destructive" if action.destroys else "")
        self._title = action.title
        self._target = clean(target, 300)
        self._scope = clean(scope, 300)
        self._on_answer = on_answer
        self._ids_known = ids_known
        self._plan: Plan | None = None
        self._question = Canvas(self._draw_question, "surface")
        listed = Canvas(lambda width: [[gap(2), Span(name)] for name in names], "surface")
        self._names = VerticalScroll(listed, classes="names", can_focus=False)
        self._names.display = bool(names)
        self._hints = "↑↓ scroll the list" if len(names) > _NAMES_IN_VIEW else ""
        self._names.styles.max_height = _NAMES_IN_VIEW
        self._consequence = Canvas(self._draw_consequence, "surface")
        self._answer: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    def compose(self) -> ComposeResult:
        refusal = "Go back" if self._title == "Cancel" else "Cancel"
        buttons = Horizontal(
            Button(f"n {refusal}", id="cancel", compact=True),
            Button(f"y {self._title}", id="confirm", compact=True),
            classes="buttons",
        )
        yield self.framed(self._title, self._hints, self._question, self._names, self._consequence, buttons)

    async def ask(self, plan: Plan) -> bool:
        self._plan = plan
        if not self._answer.done():
            self._question.redraw()
            self._consequence.redraw()
        return await self._answer

    def action_answer(self, yes: bool) -> None:
        # For a filter or marks, a yes counts only once the number of jobs has been shown.
        if self._answer.done() or (yes and self._plan is None and not self._ids_known):
            return
        self._answer.set_result(yes)
        self._on_answer(yes)
        self.action_close()

    def action_scroll(self, direction: int) -> None:
        self._names.scroll_relative(y=direction * _NAMES_IN_VIEW // 2, animate=False, immediate=True)

    def action_press_focused(self) -> None:
        self.action_answer(self.focused is not None and self.focused.id == "confirm")

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.action_answer(event.button.id == "confirm")

    def _draw_question(self, width: int) -> list[Line]:
        where = paragraph(self._target, width, "accent", [Span("On ", "muted")])
        if self._plan is None:
            return [*paragraph("Working out what this will touch…", width, "muted"), *where]
        lines = [*paragraph(clean(self._plan.question), width, "strong"), *where]
        if self._scope:
            lines += paragraph(self._scope, width, "muted")
        return lines

    def _draw_consequence(self, width: int) -> list[Line]:
        return [[], *paragraph(self._plan.consequence, width)] if self._plan else []

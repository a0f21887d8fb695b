"""Asks before an action, naming exactly what it will touch."""

import asyncio
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal
from textual.widgets import Button

from qtop.actions import Action, Plan
from qtop.text import clean
from qtop_tui.console.keys import bind
from qtop_tui.console.lines import Line, paragraph
from qtop_tui.console.screens.dialog import Dialog
from qtop_tui.console.widgets.canvas import Canvas


class ConfirmDialog(Dialog[None]):
    AUTO_FOCUS = "#cancel"
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("y,Y", "answer(True)"),
        bind("n,N,q,escape", "answer(False)"),
        bind("enter", "press_focused"),
        bind("left,right,h,l", "app.focus_next"),
    ]

    def __init__(self, action: Action, scope: str, *, ids_known: bool) -> None:
        super().__init__(classes="destructive" if action.destroys else "")
        self._title = action.title
        self._scope = clean(scope, 300)
        self._ids_known = ids_known
        self._plan: Plan | None = None
        self._text = Canvas(self._draw, "surface")
        self._answer: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    def compose(self) -> ComposeResult:
        refusal = "Go back" if self._title == "Cancel" else "Cancel"
        buttons = Horizontal(
            Button(f"n {refusal}", id="cancel", compact=True),
            Button(f"y {self._title}", id="confirm", compact=True),
            classes="buttons",
        )
        yield self.framed(self._title, "", self._text, buttons)

    async def ask(self, plan: Plan) -> bool:
        self._plan = plan
        if not self._answer.done():
            self._text.redraw()
        return await self._answer

    def action_answer(self, yes: bool) -> None:
        # For a filter, a yes counts only once the number of jobs has been shown.
        if self._answer.done() or (yes and self._plan is None and not self._ids_known):
            return
        self._answer.set_result(yes)
        self.action_close()

    def action_press_focused(self) -> None:
        self.action_answer(self.focused is not None and self.focused.id == "confirm")

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.action_answer(event.button.id == "confirm")

    def _draw(self, width: int) -> list[Line]:
        if self._plan is None:
            return paragraph("Working out what this will touch…", width, "muted")
        lines = paragraph(clean(self._plan.question), width, "strong")
        if self._scope:
            lines += paragraph(self._scope, width, "muted")
        return [*lines, [], *paragraph(self._plan.consequence, width)]

"""A titled box over the main screen."""

from typing import ClassVar, TypeVar

from textual.binding import BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget

from qtop_tui.console.keys import bind

Result = TypeVar("Result")


class Dialog(ModalScreen[Result]):
    BINDINGS: ClassVar[list[BindingType]] = [bind("escape", "close")]

    def framed(self, title: str, hints: str, *content: Widget) -> VerticalScroll:
        frame = VerticalScroll(*content, classes="frame", can_focus=False)
        frame.border_title, frame.border_subtitle = Content(title), hints
        return frame

    def action_close(self) -> None:
        if self.is_active:
            self.dismiss()

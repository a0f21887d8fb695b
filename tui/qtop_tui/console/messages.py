"""What views and actions tell the main screen."""

from dataclasses import dataclass

from textual.message import Message

from qtop_tui.console.lines import Tone


@dataclass
class Notice(Message):
    text: str
    tone: Tone
    lasting: bool = False


class Acted(Message):
    """An action has ended, so what is on screen is out of date."""


class HintsChanged(Message):
    """Other keys apply now."""

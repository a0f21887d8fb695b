"""What views and operations ask of the main screen."""

from dataclasses import dataclass

from textual.message import Message

from qtop.model import Alert, JobFilter
from qtop_tui.console.lines import Tone


@dataclass
class Notice(Message):
    text: str
    tone: Tone
    lasting: bool = False


@dataclass
class ShowJobs(Message):
    wanted: JobFilter
    cause_label: str = ""


@dataclass
class ShowAlert(Message):
    alert: Alert


class Acted(Message):
    """An action has ended, so what is on screen is out of date."""


class HintsChanged(Message):
    """Other keys apply now."""

"""The History screen's keys, and their hints."""

from textual.binding import BindingType

from qtop_tui.console import bars
from qtop_tui.console.keys import HELP, REFRESH, TOGGLE_POLLING, Key, bind, bindings
from qtop_tui.console.lines import Line

_STEP = Key("←→", "", "time", "Move the time cursor")
_JUMP = Key("[ ]", "", "jump", "Further; also shift ← →")
_ZOOM = Key("+-", "", "zoom", "Zoom in or out, about the cursor")
NOW = Key("n", "now", "now", "Back to the present")
EVENT = Key("↑↓", "", "event", "Go to an alert or action")
JOBS = Key("enter", "jobs", "jobs", "Show the alert's jobs")
OUTPUT = Key("l", "output", "output", "Read what one of them printed")
NARROW = Key("t", "narrow", "its task", "Only the alert's task or queue")
WIDEN = Key("a", "widen", "all", "All queues")
_CHART = Key("c", "next_chart", "chart", "Enlarge each chart in turn")
_BACK = Key("escape", "close", "back", "Go back; also q")

HELP_SECTIONS = (
    {"Time": (_STEP, _JUMP, _ZOOM, NOW), "Events": (EVENT, JOBS, OUTPUT, NARROW)},
    {"History": (WIDEN, _CHART, REFRESH, TOGGLE_POLLING, _BACK)},
)
BINDINGS: list[BindingType] = [
    *bindings([NOW, JOBS, OUTPUT, NARROW, WIDEN, _CHART, _BACK, REFRESH, TOGGLE_POLLING, HELP]),
    bind("q,h", "close"),
    bind("0", "app.fleet"),
    bind("left", "step(-1)"),
    bind("right", "step(1)"),
    bind("shift+left,left_square_bracket", "jump(-1)"),
    bind("shift+right,right_square_bracket", "jump(1)"),
    bind("plus,equals_sign", "zoom(1)"),
    bind("minus,underscore", "zoom(-1)"),
    bind("up,k", "step_mark(-1)"),
    bind("down,j", "step_mark(1)"),
]


def footer(applying: list[Key], width: int) -> list[Line]:
    return bars.footer([_STEP, _ZOOM, *applying, _CHART, _JUMP], [HELP, _BACK], width)

"""The History screen's keys, and the bars above and below its charts."""

from textual.binding import BindingType

from qtop_tui.console import bars
from qtop_tui.console.charts.viewport import ZOOMS
from qtop_tui.console.keys import HELP, REFRESH, TOGGLE_POLLING, Key, bind, bindings
from qtop_tui.console.lines import Line, Span, badge, gap, spread, width_of
from qtop_tui.console.poller import Poller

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


def header(poller: Poller, queue: str | None, task: str | None, length_s: int, width: int) -> Line:
    kind, name = ("task", task) if task else ("queue", queue)
    subject = [Span(f"{kind} ", "muted"), Span(name, "strong")] if name else [Span("all queues", "strong")]
    zooms = [gap(1)]
    for label, each_s in ZOOMS.items():
        is_current, action = each_s == length_s, f"zoom_to({each_s})"
        zooms.append(badge(label, "accent") if is_current else Span(f" {label} ", "muted", action=action))
    left = [Span(" History  ", "accent"), *subject, gap(2), bars.status(poller), gap(2)]
    target = bars.shortened(poller.monitor.target.name, width - width_of([*left, *zooms]))
    return spread([*left, Span(target, "muted")], zooms, width)


def footer(applying: list[Key], width: int) -> list[Line]:
    return bars.footer([_STEP, _ZOOM, *applying, _CHART, _JUMP], [HELP, _BACK], width)

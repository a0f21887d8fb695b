"""The pager's keys, and which of them are worth a hint."""

from textual.binding import BindingType

from qtop_tui.console.job_output import JobOutput
from qtop_tui.console.keys import HELP, REFRESH, TOGGLE_POLLING, Key, bind, bindings
from qtop_tui.console.widgets.text_window import TextWindow

_SEARCH = Key("/", "search", "search", "Search")
_NEXT = Key("n", "match(1)", "next", "Next match")
_PREVIOUS = Key("N", "match(-1)", "previous", "Previous match")
_EARLIER = Key("[", "attempt(-1)", "earlier", "Earlier attempt; also ←")
_LATER = Key("]", "attempt(1)", "later", "Later attempt; also →")
_COPY = Key("y", "copy", "copy", "Copy the text")
_REVEAL = Key("v", "reveal", None, "Reveal or mask secrets")
_END = Key("G", "end", "follow", "Go to the end, and follow")
CLOSE = Key("q", "close", "close", "Close; also esc")
KEYS = (_SEARCH, _NEXT, _PREVIOUS, _EARLIER, _LATER, _COPY, _REVEAL, REFRESH, TOGGLE_POLLING, CLOSE)
MOVING = (
    Key("↑↓ jk", "", None, "A line"),
    Key("space", "", None, "A page down; page keys too"),
    Key("b", "", None, "A page up"),
    Key("g", "", None, "Go to the start"),
    _END,
)
BINDINGS: list[BindingType] = [
    *bindings([*KEYS, _END, HELP]),
    bind("0", "app.fleet"),
    bind("up,k", "step(-1)"),
    bind("down,j", "step(1)"),
    bind("pageup,ctrl+b,b", "page(-1)"),
    bind("pagedown,ctrl+f,space", "page(1)"),
    bind("home,g", "start"),
    bind("end", "end"),
    bind("left", "attempt(-1)"),
    bind("right", "attempt(1)"),
    bind("enter", "keep_search"),
    bind("escape", "back"),
]


def hints(read: JobOutput, window: TextWindow) -> list[Key]:
    output = read.output
    applies = {
        _END: output.is_running and not window.is_at_end,
        _NEXT: window.wanted,
        _PREVIOUS: window.wanted,
        _SEARCH: read.text,
        _EARLIER: output.attempt > 1,
        _LATER: output.attempt < output.attempts,
        _COPY: read.text,
    }
    return [key for key, shown in applies.items() if shown]

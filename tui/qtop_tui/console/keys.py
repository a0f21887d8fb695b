"""Each key is declared once. Bindings, the footer, help and the command palette are built from that."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace
from textual.binding import Binding, BindingType


class Key(Struct, frozen=True):
    key: str
    action: str
    hint: str | None  # For the footer, if it belongs there.
    help: str
    needs: str | None = None  # The monitor's action that must be permitted.

    @property
    def shown(self) -> str:
        return {"comma": ",", "escape": "esc"}.get(self.key, self.key)


def bind(keys: str, action: str) -> Binding:
    # Only priority bindings run in the order typed. Otherwise "/db" in one burst would run "d": discard.
    return Binding(keys, action, priority=True, show=False)


def bindings(keys: Iterable[Key]) -> list[BindingType]:
    return [bind(key.key, key.action) for key in keys]


FILTER = Key("/", "filter", "filter", "Filter the list")
SORT = Key("s", "sort", "sort", "Sort by the next column")
START_WORKER = Key("w", "start('start_worker')", "worker", "Start a worker", needs="start_worker")
START_KEYS = (
    START_WORKER,
    Key(
        "W",
        "start('start_temporary_worker')",
        "temporary",
        "Start a temporary worker",
        needs="start_temporary_worker",
    ),
)
HISTORY = Key("h", "history", "history", "History, in charts")
OUTPUT = Key("l", "output", "output", "Read the job's output")
REVERSE = Key("S", "reverse", None, "Reverse the order")
BACK = Key("escape", "back", None, "Close details, unmark, unfilter")
MARK = Key("space", "mark", "mark", "Mark rows for an action")
COPY = Key("y", "copy", "copy", "Copy the id")
LIST_KEYS = (FILTER, SORT, REVERSE, BACK, MARK, COPY, HISTORY, OUTPUT)
# For help, which shows several keys as one.
MOVING_KEYS = (
    Key("↑↓ jk", "", None, "Move; page keys too"),
    Key("g G", "", None, "First or last row"),
    Key("J K", "", None, "Scroll the details"),
)
TYPING_HINTS = (Key("enter", "", "keep", ""), Key("escape", "", "clear", ""))

FLEET = Key("0", "app.fleet", "fleet", "Back to the fleet")
REFRESH = Key("r", "refresh", "refresh", "Refresh now")
TOGGLE_POLLING = Key("p", "toggle_polling", "pause", "Pause or resume polling")
RESUME_POLLING = replace(TOGGLE_POLLING, hint="resume polling")
SETTINGS = Key("comma", "app.settings", "settings", "Settings")
PALETTE = Key(":", "app.command_palette", None, "Command palette")
HELP = Key("?", "help", "help", "Help")
QUIT = Key("q", "app.quit", "quit", "Quit")
GLOBAL_KEYS = (
    Key("!", "headline", None, "Go to the headline's subject"),
    REFRESH,
    TOGGLE_POLLING,
    Key("@", "app.contexts", None, "Switch context"),
    PALETTE,
    SETTINGS,
    HELP,
    QUIT,
)

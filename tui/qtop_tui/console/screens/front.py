"""What the screens for one target and for a fleet share: bars around a view, notices and the palette."""

from collections.abc import Iterable, Iterator
from functools import partial

from textual.app import SystemCommand
from textual.screen import Screen
from textual.timer import Timer
from textual.widget import Widget

from qtop_tui.console import bars
from qtop_tui.console.keys import PALETTE, Key
from qtop_tui.console.lines import Line
from qtop_tui.console.messages import Notice
from qtop_tui.console.widgets.canvas import Canvas

# A little over a second, so that at 1 s polls the poll comes first and the tick is never needed.
TICK_S = 1.05

_NOTICE_S = 8
_ERROR_NOTICE_S = 20


class FrontScreen(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = ""

    def __init__(self) -> None:
        super().__init__()
        self._top = Canvas(self._draw_top, id="top")
        self._footer = Canvas(self._draw_footer, "surface", id="footer")
        self._notice_timer: Timer | None = None

    def show_poll(self) -> None:
        raise NotImplementedError

    def redraw(self) -> None:
        raise NotImplementedError

    def redraw_bars(self) -> None:
        raise NotImplementedError

    def commands(self) -> Iterator[SystemCommand]:
        raise NotImplementedError

    @property
    def _notice(self) -> Canvas:
        raise NotImplementedError

    def _draw_top(self, width: int) -> list[Line]:
        raise NotImplementedError

    def _draw_footer(self, width: int) -> list[Line]:
        raise NotImplementedError

    def on_hints_changed(self) -> None:
        self._footer.redraw()

    def on_notice(self, notice: Notice) -> None:
        if self._notice_timer:
            self._notice_timer.stop()
        self._notice.show(partial(bars.message, notice.text, notice.tone))
        if not notice.lasting:
            seconds = _NOTICE_S if notice.tone == "ok" else _ERROR_NOTICE_S
            self._notice_timer = self.set_timer(seconds, partial(self._notice.show, None))


def palette_commands(owner: Widget, keys: Iterable[Key]) -> Iterator[SystemCommand]:
    for key in keys:
        if key is not PALETTE:
            yield SystemCommand(f"{key.help}  ({key.shown})", "", partial(owner.run_action, key.action))

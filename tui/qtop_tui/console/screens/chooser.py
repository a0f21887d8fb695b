"""Pick one of a list, typing to narrow it."""

from collections.abc import Sequence
from typing import ClassVar

from msgspec import Struct
from textual.app import ComposeResult
from textual.binding import BindingType

from qtop_tui.console.keys import bind
from qtop_tui.console.lines import Span
from qtop_tui.console.screens.dialog import Dialog
from qtop_tui.console.widgets.columns import Column, cell
from qtop_tui.console.widgets.filter_box import FilterBox
from qtop_tui.console.widgets.table import Table

_MOST_ROWS = 12


class Choice(Struct):
    value: str
    title: str
    note: str = ""


_COLUMNS: list[Column[Choice]] = [
    Column("", lambda choice: cell(choice.title), shrinks_to=30),
    Column("", lambda choice: cell(choice.note, "muted"), shrinks_to=10),
]


class Chooser(Dialog[str]):
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("up", "step(-1)"),
        bind("down", "step(1)"),
        bind("enter", "choose"),
    ]

    def __init__(self, title: str, choices: Sequence[Choice]) -> None:
        super().__init__()
        self._title = title
        self._choices = choices
        self._box = FilterBox(shown=True)
        self._table: Table[Choice] = Table(lambda choice: choice.value, "surface", titled=False)
        self._table.can_focus = False
        self._table.styles.height = min(len(choices), _MOST_ROWS)
        self._table.placeholder = lambda width: [[Span("Nothing matches", "muted")]]
        self._table.use_columns(_COLUMNS)

    def compose(self) -> ComposeResult:
        yield self.framed(self._title, "↑↓ move · enter choose · esc close", self._box, self._table)

    def on_mount(self) -> None:
        self.set_focus(self._box)
        self._table.show(self._choices)

    def on_input_changed(self) -> None:
        typed = self._box.value.strip().lower()
        matching = [each for each in self._choices if typed in each.title.lower()]
        if matching != self._table.rows:
            self._table.show(matching, from_top=True)

    async def action_choose(self) -> None:
        await self._box.caught_up()
        self.on_input_changed()
        if self.is_active and (choice := self._table.selected):
            self.dismiss(choice.value)

    async def on_table_clicked(self) -> None:
        await self.action_choose()

    def action_step(self, rows: int) -> None:
        self._table.action_step(rows)

"""The one-line box in which a filter is typed."""

from textual.widgets import Input

from qtop.text import clean


class FilterBox(Input):
    def __init__(self, *, shown: bool = False) -> None:
        super().__init__(placeholder="type to filter", compact=True, select_on_focus=False)
        self.cursor_blink = False
        self.display = shown

    def validate_value(self, value: str) -> str:
        """A paste can hold anything."""
        return clean(value)

"""The one-line box in which a filter or a search is typed."""

import asyncio

from textual import events
from textual.widgets import Input

from qtop.text import clean


class FilterBox(Input):
    def __init__(self, placeholder: str = "type to filter", *, shown: bool = False) -> None:
        super().__init__(placeholder=placeholder, compact=True, select_on_focus=False)
        self.cursor_blink = False
        self.display = shown

    def validate_value(self, value: str) -> str:
        """A paste can hold control characters."""
        return clean(value)

    def on_key(self, event: events.Key) -> None:
        """Textual runs the binding later, so in a burst of keys it would delete a letter typed after it."""
        if event.key == "backspace":
            event.stop()
            self.action_delete_left()

    async def caught_up(self) -> None:
        """Letters that were typed just before a key may still be in the box's message queue."""
        done = asyncio.Event()
        if self.call_later(done.set):
            await done.wait()

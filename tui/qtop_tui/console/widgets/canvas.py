"""Widgets that draw lines of spans, and send the terminal only what has changed."""

from collections.abc import Callable, Iterator
from itertools import zip_longest
from os.path import commonprefix
from typing import Protocol, cast

from textual import events
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from qtop_tui.console.lines import Line, fitted, width_of
from qtop_tui.console.painter import Background, Painter

Drawing = Callable[[int], list[Line]]  # From a width to the lines that fit it.


class _Themed(Protocol):
    painter: Painter


class LineWidget(Widget):
    """Keeps the lines that it last painted, and refreshes only the cells that differ."""

    dimmed = False

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._painted: list[Strip] = []
        self._painted_size: Size | None = None

    @property
    def painter(self) -> Painter:
        return cast(_Themed, self.app).painter

    def redraw(self) -> None:
        painted = self.paint()
        changed = list(_changed_regions(self._painted, painted))
        self._painted, self._painted_size = painted, self.size
        if changed:
            self.refresh(*changed)

    def paint(self) -> list[Strip]:
        raise NotImplementedError

    def render_lines(self, crop: Region) -> list[Strip]:
        # The Resize event comes only after a first frame at the new size, which would be stale or empty.
        self.on_resize()
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        strip = self._painted[y] if y < len(self._painted) else Strip([])
        width = self.size.width
        return strip if strip.cell_length >= width else strip.extend_cell_length(width, self.rich_style)

    def on_resize(self) -> None:
        if self.size != self._painted_size:
            self.fit()

    def fit(self) -> None:
        """Adapt to a new size."""
        self.redraw()


class Canvas(LineWidget):
    """As tall as its drawing."""

    def __init__(
        self, drawing: Drawing | None = None, background: Background = "background", id: str | None = None
    ) -> None:
        super().__init__(id)
        self._drawing = drawing
        self._background = background
        self._lines: list[Line] = []
        self._height = 0

    def show(self, drawing: Drawing | None) -> None:
        self._drawing = drawing
        self.redraw()

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        self._height = len(self._draw(width))
        return self._height

    def paint(self) -> list[Strip]:
        width = self.size.width or self.app.size.width
        self._lines = self._draw(width)
        if len(self._lines) != self._height:
            self._height = len(self._lines)
            self.refresh(layout=True)
        paint = self.painter.paint
        return [paint(fitted(line, width), self._background, dimmed=self.dimmed) for line in self._lines]

    async def on_click(self, event: events.Click) -> None:
        at = event.get_content_offset(self)
        if at is not None and at.y < len(self._lines) and (action := action_at(self._lines[at.y], at.x)):
            await self.app.run_action(action, self.screen)

    def _draw(self, width: int) -> list[Line]:
        return self._drawing(width) if self._drawing else []


def action_at(line: Line, x: int) -> str | None:
    for span in line:
        x -= width_of([span])
        if x < 0:
            return span.action
    return None


def _changed_regions(before: list[Strip], after: list[Strip]) -> Iterator[Region]:
    """For each changed line, the stretch from its first changed cell to its last."""
    for y, (old, new) in enumerate(zip_longest(before, after, fillvalue=Strip([]))):
        if old is not new and old != new:
            start, end = _shared_width(old, new, 1), max(old.cell_length, new.cell_length)
            if old.cell_length == new.cell_length:
                end -= _shared_width(old, new, -1)
            yield Region(start, y, max(1, end - start), 1)


def _shared_width(old: Strip, new: Strip, direction: int) -> int:
    """How many cells are the same, from the left (1) or from the right (-1)."""
    width = 0
    for ours, theirs in zip(list(old)[::direction], list(new)[::direction], strict=False):
        if ours != theirs:
            same = commonprefix([ours.text[::direction], theirs.text[::direction]])  # noqa: RUF071
            # Beyond ASCII, a character may join with the next one and change its width.
            return width + (len(same) if ours.style == theirs.style and same.isascii() else 0)
        width += ours.cell_length
    return width

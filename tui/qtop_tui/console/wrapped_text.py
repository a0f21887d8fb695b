"""A long text as rows of one width. Only what is looked at is ever measured, so its size hardly matters."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, islice

from rich.cells import chop_cells

from qtop.text import clean

# A long line is wrapped in blocks of about this many rows, so that no more need be measured.
_BLOCK_ROWS = 50


class WrappedText:
    """Places in it are offsets into `text`, which outlast a change of width."""

    def __init__(self, text: str = "", width: int = 80) -> None:
        self.text = text.expandtabs()
        self.width = width
        self._line = range(-1, -1)  # The last that was asked for. Finding a long one's ends takes a while.

    def row_at(self, offset: int) -> range:
        offset = max(0, min(offset, len(self.text)))
        line, width = self.line_at(offset), max(2, self.width)
        size = width * _BLOCK_ROWS
        offset = max(line.start, min(offset, line.stop - 1))
        start = offset - (offset - line.start) % size
        edges = _row_edges(self.text[start : min(start + size, line.stop)], width)
        row = min(bisect_right(edges, offset - start), len(edges) - 1)
        return range(start + edges[row - 1], start + edges[row])

    def line_at(self, offset: int) -> range:
        if not self._line.start <= offset <= self._line.stop:
            stop = self.text.find("\n", offset)
            self._line = range(self.text.rfind("\n", 0, offset) + 1, len(self.text) if stop < 0 else stop)
        return self._line

    def rows_from(self, offset: int) -> Iterator[range]:
        yield (row := self.row_at(offset))
        while row.stop < len(self.text):
            yield (row := self.row_at(row.stop + (self.text[row.stop] == "\n")))

    def moved(self, offset: int, rows: int) -> int:
        """The start of the row that is so many further down, or up if negative. It stops at either end."""
        if rows >= 0:
            return list(islice(self.rows_from(offset), rows + 1))[-1].start
        row = self.row_at(offset)
        for _ in range(-rows):
            row = self.row_at(row.start - 1)
        return row.start

    def line_number(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def find(self, wanted: str, offset: int, direction: int) -> int | None:
        """The first match at or after the offset (1), or the last before it (-1). Case is ignored."""
        wanted = _folded(wanted)
        if direction > 0:
            found = self._searchable.find(wanted, offset)
        else:
            found = self._searchable.rfind(wanted, 0, offset + len(wanted) - 1)
        return found if wanted and found >= 0 else None

    def count(self, wanted: str, stop: int | None = None) -> int:
        return self._searchable.count(_folded(wanted), 0, stop)

    def matches_in(self, wanted: str, row: range) -> Iterator[range]:
        """Those that run over from another row too."""
        wanted, stop = _folded(wanted), row.stop + len(wanted) - 1
        start = max(0, row.start - len(wanted) + 1)
        while wanted and (found := self._searchable.find(wanted, start, stop)) >= 0:
            start = found + len(wanted)
            yield range(found, start)

    @cached_property
    def _searchable(self) -> str:
        return _folded(self.text)


def _folded(text: str) -> str:
    """Lower case, one character for one."""
    return text.replace("İ", "i").lower().replace("ς", "σ")


@lru_cache(maxsize=256)
def _row_edges(block: str, width: int) -> Sequence[int]:
    rows = chop_cells(clean(block, len(block) + 1), width) or [""]
    return list(accumulate(map(len, rows), initial=0))

"""Round figures for the axes."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from msgspec import Struct

Units = Sequence[tuple[float, str]]  # Each one's size and suffix, smallest first.

COUNTS: Units = ((1, ""), (1e3, "k"), (1e6, "M"), (1e9, "G"))
SECONDS: Units = ((0.001, "ms"), (1, "s"), (60, "m"), (3600, "h"), (86400, "d"))
PER_SECOND: Units = ((1 / 3600, "/h"), (1 / 60, "/min"), (1, "/s"), (1e3, "k/s"), (1e6, "M/s"))

_TICK_MINUTES = (0.5, 1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 4320)
_WEEK_MINUTES = 10080
_CELLS_PER_TICK = 9


class Scale(Struct):
    """From zero to a round figure."""

    top: float
    size: float
    suffix: str

    @classmethod
    def holding(cls, peak: float, units: Units) -> "Scale":
        size, suffix = next((unit for unit in reversed(units) if unit[0] <= peak), units[0])
        if peak <= 0:
            size, suffix = next(unit for unit in units if unit[0] == 1)
        figure = max(1, peak / size)
        power = 10 ** math.floor(math.log10(figure))
        steps = (1, 2, 3, 4, 5, 6, 8, 10) if power == 1 else (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10)
        top = next(step * power for step in steps if step * power >= figure - 1e-9) * size
        return cls(top, *next((unit for unit in units if math.isclose(unit[0], top)), (size, suffix)))

    def label(self, share: float) -> str:
        return f"{self.top * share / self.size:g}{self.suffix}" if share else "0"


def time_ticks(since: float, until: float, width: int) -> Iterator[tuple[float, str]]:
    """Round local times, and their labels. Midnight is labelled with its date."""
    least = (until - since) / 60 * _CELLS_PER_TICK / width
    whole_weeks = math.ceil(least / _WEEK_MINUTES) * _WEEK_MINUTES
    step = timedelta(minutes=next((each for each in _TICK_MINUTES if each >= least), whole_weeks))
    # Steps are on the wall clock, so that ticks stay round across a change to summer time.
    moment = datetime.min + (datetime.fromtimestamp(since) - datetime.min) // step * step
    while (at := moment.timestamp()) < until:
        if at >= since and datetime.fromtimestamp(at) == moment:
            clock = f"{moment:%H:%M:%S}".removesuffix(":00")
            yield at, f"{moment:%b} {moment.day}" if clock == "00:00" else clock
        moment += step

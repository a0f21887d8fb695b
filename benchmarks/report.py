"""Figures, and the Markdown that shows them."""

import math
from dataclasses import dataclass, field
from statistics import median

RATE = "/s"  # The one unit in which more is better.


@dataclass
class Row:
    """qtop's samples beside those of others. The ratio is to the best of the others."""

    work: str
    unit: str
    ours: list[float]
    others: dict[str, list[float]] = field(default_factory=dict)
    times_better: float | None = None  # The target, as the least advantage,
    times_worse: float | None = None  # or as the greatest disadvantage,
    at_most: float | None = None  # or as a limit in `unit`.

    def cells(self):
        ours = median(self.ours)
        others = sorted(
            ((median(samples), name) for name, samples in self.others.items()), reverse=self.unit == RATE
        )
        beside = ", ".join(f"{name} {figure(value, self.unit)}" for value, name in others)
        advantage, ratio = None, ""
        if others:
            better, worse = (ours, others[0][0]) if self.unit == RATE else (others[0][0], ours)
            advantage = better / worse if worse else math.inf
            ratio = f"{figure(1 / advantage)}x the cost" if self.times_worse else f"{figure(advantage)}x"
        return [self.work, figure(ours, self.unit), beside, ratio, *self._judged(ours, advantage)]

    def _judged(self, ours, advantage):
        if self.times_better:
            target, is_met = f"{self.times_better:g}x", advantage >= self.times_better
        elif self.times_worse:
            target, is_met = f"at most {figure(self.times_worse)}x", advantage * self.times_worse >= 1
        elif self.at_most is not None:
            target, is_met = f"at most {figure(self.at_most, self.unit)}", ours <= self.at_most
        else:
            return "", ""
        return target, "yes" if is_met else "**no**"


def growth_cells(small, large):
    times = [figure(cost["seconds"] * 1000, "ms") for cost in (small, large)]
    memory = f"{small['peak_mb']:.0f} → {large['peak_mb']:,.0f} MB" if "peak_mb" in small else ""
    return [*times, f"{large['seconds'] / small['seconds']:.1f}x", memory]


def figure(value, unit=""):
    """To three significant digits."""
    rounded = float(f"{value:.3g}")
    number = f"{rounded:,.0f}" if rounded >= 1000 else f"{rounded:g}"
    return f"{number}{'' if unit in ('', RATE, '%') else ' '}{unit}"


def markdown_row(cells):
    return f"| {' | '.join(cells)} |"


def markdown_table(headings, rows=()):
    return "\n".join([markdown_row(headings), "|---" * len(headings) + "|", *map(markdown_row, rows)])

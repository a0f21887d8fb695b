"""Which figures are charted, and how each reads."""

from collections.abc import Callable

from msgspec import Struct

from qtop_tui import format
from qtop_tui.console.charts.scales import COUNTS, PER_SECOND, SECONDS, Units
from qtop_tui.console.lines import Tone


class Figure(Struct, frozen=True):
    field: str  # Of HistoryRow.
    tone: Tone
    label: str = ""
    is_rate: bool = False
    is_level: bool = False  # It is sampled, not added up, so it holds in a row that has just begun.


class Chart(Struct, frozen=True):
    title: str
    unit: str  # "{}" stands for the length of a row.
    figures: tuple[Figure, ...]
    units: Units
    spell: Callable[[float | None], str]
    is_area: bool = False
    is_minor: bool = False  # It needs less height, and its worst is not its peak.


def _count(value: float | None) -> str:
    return format.count(None if value is None else round(value))


PENDING = Figure("pending", "accent", is_level=True)
IN = Figure("enqueued", "accent", "in", is_rate=True)
OUT = Figure("processed", "ok", "out", is_rate=True)
FAILED = Figure("failed", "critical")
WAIT = Figure("wait_p95_s", "warning", "p95")
LONG_RUN = Figure("run_p95_s", "accent", "p95")
USUAL_RUN = Figure("run_p50_s", "ok", "p50")

BACKLOG = Chart("Backlog", "pending jobs", (PENDING,), COUNTS, _count, is_area=True)
FLOW = Chart("Flow", "jobs", (IN, OUT), PER_SECOND, format.speed)
FAILURES = Chart("Failures", "attempts per {}", (FAILED,), COUNTS, _count, is_area=True)
WAITS = Chart("Wait", "until a job starts", (WAIT,), SECONDS, format.running_time, is_area=True)
RUN_TIMES = Chart("Run time", "of an attempt", (LONG_RUN, USUAL_RUN), SECONDS, format.running_time)
WORKERS = Chart(
    "Workers", "live", (Figure("workers", "plain", is_level=True),), COUNTS, _count, is_minor=True
)

CHARTS = (BACKLOG, FLOW, FAILURES, WAITS, RUN_TIMES, WORKERS)

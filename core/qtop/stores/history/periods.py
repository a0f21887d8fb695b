"""The rows of `history`: the figures of one series in one period.

A series is the whole target, a queue, or a task in a queue. Every figure is written at three spans, each kept
for its own time. To save room, a series has no row where it is no different from `IDLE`, which is written
whenever someone is recording. So a figure that neither has is one that nobody recorded.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable
from hashlib import blake2b
from typing import NamedTuple

import msgspec
from msgspec import Struct

from qtop.stores.database import Transaction, columns
from qtop.stores.history.histograms import Histogram, add_to

SHORTEST = 10
MINUTE = 60
HOUR = 3600
KEPT_S = {SHORTEST: HOUR, MINUTE: 48 * HOUR, HOUR: 30 * 24 * HOUR}
LONGEST_GAP_BRIDGED_S = 90  # Between two samples. A longer one is a time that nobody recorded.

WHOLE = 0
IDLE = 1
COUNTS = ("enqueued", "processed", "failed")

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder().decode


class Key(NamedTuple):
    span_s: int
    at: int
    series: int


class Figures(Struct, gc=False):
    enqueued: int | None = None
    processed: int | None = None
    failed: int | None = None
    # The last sample. Over more than a minute: the most that were pending, and the fewest workers.
    pending: int | None = None
    workers: int | None = None
    # Of the attempts that ended.
    waits: Histogram | None = None
    runs: Histogram | None = None

    def add(self, other: "Figures") -> None:
        """Its counts and histograms."""
        for name in COUNTS:
            if (count := getattr(other, name)) is not None:
                setattr(self, name, (getattr(self, name) or 0) + count)
        if other.waits and other.runs:
            self.waits, self.runs = self.waits or {}, self.runs or {}
            add_to(self.waits, other.waits)
            add_to(self.runs, other.runs)

    def take_sample(self, sample: "Figures", span_s: int) -> None:
        if span_s > MINUTE:
            self.keep_worst(sample)
        else:
            self.pending, self.workers = sample.pending, sample.workers

    def keep_worst(self, other: "Figures") -> None:
        if other.pending is not None:
            self.pending = max(self.pending or 0, other.pending)
        if other.workers is not None:
            self.workers = other.workers if self.workers is None else min(self.workers, other.workers)


Changes = defaultdict[Key, Figures]

_NAMES = (*Key._fields, *Figures.__struct_fields__)
_SAVE = f"""INSERT INTO history ({", ".join(_NAMES)}) VALUES ({", ".join(f":{name}" for name in _NAMES)})
    ON CONFLICT (span_s, at, series) DO UPDATE SET
    {", ".join(f"{name} = excluded.{name}" for name in Figures.__struct_fields__)}"""


@functools.lru_cache(maxsize=20_000)
def series_of(queue: str, task: str = "") -> int:
    """The numbers are stored."""
    name = f"{len(queue)} {queue}{task}".encode(errors="replace")
    return IDLE + 1 + (int.from_bytes(blake2b(name, digest_size=6).digest()) >> 1)


def start_of(at: float, span_s: int) -> int:
    return int(at // span_s * span_s)


def load(
    tx: Transaction, span_s: int, times: Iterable[int], series: Iterable[int] | None = None
) -> dict[Key, Figures]:
    """Each time is probed, where a range would read every series."""
    among = "" if series is None else "AND series = ANY(:series)"
    sql = f"""SELECT at, series, {columns(Figures)} FROM history
        WHERE span_s = :span_s AND at = ANY(:times) {among}"""
    rows = tx.rows(sql, span_s=span_s, times=list(times), series=list(series or ()))
    return {
        Key(span_s, at, each): Figures(
            enqueued, processed, failed, pending, workers, waits and _decode(waits), runs and _decode(runs)
        )
        for at, each, enqueued, processed, failed, pending, workers, waits, runs in rows
    }


def save(tx: Transaction, rows: dict[Key, Figures]) -> None:
    spelled = [
        key._asdict()
        | msgspec.structs.asdict(figures)
        | {"waits": figures.waits and _encode(figures.waits), "runs": figures.runs and _encode(figures.runs)}
        for key, figures in rows.items()
    ]
    tx.run_each(_SAVE, spelled)


def add_changes(tx: Transaction, changes: Changes) -> None:
    """Adds counts and histograms to those that are stored."""
    by_period = defaultdict(list)
    for key in changes:
        by_period[key.span_s, key.at].append(key.series)
    for (span_s, at), series in by_period.items():
        for key, stored in load(tx, span_s, [at], series).items():
            stored.add(changes[key])
            changes[key] = stored
    save(tx, changes)


def set_gauges(tx: Transaction, span_s: int, at: int, samples: dict[int, Figures]) -> None:
    """`samples` has `IDLE`, which stands for each series that it lacks."""
    stored, idle, changed = load(tx, span_s, [at]), samples[IDLE], {}
    idle_workers = (stored.get(Key(span_s, at, IDLE)) or Figures()).workers
    is_needed = [each for each, sample in samples.items() if each in (WHOLE, IDLE) or _differs(sample, idle)]
    for key in stored.keys() | {Key(span_s, at, each) for each in is_needed}:
        figures, sample = (
            stored.get(key) or Figures(),
            samples.get(key.series) or Figures(pending=idle.pending),
        )
        before = figures.pending, figures.workers
        if figures.workers is None and sample.workers is not None and key.series != WHOLE:
            figures.workers = idle_workers  # It has had no row of its own so far.
        figures.take_sample(sample, span_s)
        if before != (figures.pending, figures.workers):
            changed[key] = figures
    save(tx, changed)


def _differs(sample: Figures, idle: Figures) -> bool:
    return sample.pending not in (None, idle.pending) or sample.workers not in (None, idle.workers)

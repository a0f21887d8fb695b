"""Samples whatever could grow during a soak, and judges whether each has levelled off."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from benchmarks.chaos.sql import query, tables
from benchmarks.report import markdown_table
from benchmarks.sandbox import is_postgres

_PERIODS = 5
# A gauge has levelled off if its last period is within this share, or these few units, of the middle one.
# One that grows steadily from nothing gains 80% between the two.
_TOLERANCE = 0.05, 1
_TOLERANCE_OF_ROWS = 0.3, 20
_TOLERANCE_OF_THREADS = 0, 4  # A pool grows towards its limit with each larger burst.
_ROWS = "Rows of"


class Growth:
    def __init__(self, processes, target, state_folder):
        """`processes` has an id for each name."""
        self._processes = {name: psutil.Process(pid) for name, pid in processes.items()}
        self._target, self._state_folder = target, state_folder
        self._samples = defaultdict(list)

    def sample(self):
        for gauge, value in (*self._of_processes(), *self._of_store(), *self._of_state_folder()):
            self._samples[gauge].append(value)

    def verdict(self, minutes):
        """The table of gauges, and a fault for each that grows."""
        rows, faults = [], []
        for gauge, values in self._samples.items():
            step = len(values) / _PERIODS
            periods = [median(values[int(n * step) : int((n + 1) * step)]) for n in range(_PERIODS)]
            share, units = _tolerance(gauge)
            middle = periods[_PERIODS // 2]
            is_level = periods[-1] - middle <= max(share * middle, units)
            figures = (f"{value:.1f}" for value in (*periods, max(values)))
            rows.append([gauge, *figures, "yes" if is_level else "NO"])
            if not is_level:
                faults.append(f"{gauge} is still growing.")
        ends = [f"To {minutes * (n + 1) / _PERIODS:g} min" for n in range(_PERIODS)]
        return markdown_table(["Median of", *ends, "Peak", "Levels off"], rows), faults

    def _of_processes(self):
        for name, process in self._processes.items():
            if not process.is_running() or process.status() == psutil.STATUS_ZOMBIE:
                raise RuntimeError(f"{name} left by itself.")
            yield f"{name}: memory, MB", process.memory_info().rss / 1e6
            yield f"{name}: open files", process.num_fds()
            yield f"{name}: threads", process.num_threads()

    def _of_store(self):
        target = self._target
        if is_postgres(target):
            sql = "SELECT pg_database_size(current_database()), (SELECT count(*) FROM pg_stat_activity)"
            ((size, sessions),) = query(target, sql)
            yield from (("Store, MB", size / 1e6), ("Sessions", sessions))
        else:
            yield "Store, MB", Path(target).stat().st_size / 1e6
            yield "WAL, MB", Path(f"{target}-wal").stat().st_size / 1e6
            yield "Files beside the store", len(_sizes(Path(target).parent))
        names = tables(target)
        (counts,) = query(target, "SELECT " + ", ".join(f"(SELECT count(*) FROM {name})" for name in names))
        yield from zip((f"{_ROWS} {name}" for name in names), counts, strict=True)

    def _of_state_folder(self):
        sizes = _sizes(self._state_folder)
        yield from (("State folder, MB", sum(sizes) / 1e6), ("State folder, files", len(sizes)))


def _tolerance(gauge):
    if gauge.endswith("threads"):
        return _TOLERANCE_OF_THREADS
    return _TOLERANCE_OF_ROWS if gauge.startswith(_ROWS) else _TOLERANCE


def _sizes(folder):
    sizes = []
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            sizes.append(path.stat().st_size)
    return sizes

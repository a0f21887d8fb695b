"""qtop with a supervisor that records no history. No setting does that, so the duties are emptied."""

import os
import sys

from benchmarks.contenders.on_qtop import engine, enqueue_each, enqueue_many, waiting

__all__ = ["engine", "enqueue_each", "enqueue_many", "waiting", "work"]

_SUPERVISOR = """
from qtop.engine.supervisor import assignment, recording
from qtop.stores.history.recorder import Recorder
from qtop_tui.cli import main

recording.TimingSaving.add = assignment.Assignment._add_quick_timings = lambda *_: None
recording.Sampling.run = lambda *_: float("inf")
Recorder.fold_counters = Recorder.purge = Recorder.limit_minutes = lambda _: False
main()
"""


def work():
    app = "benchmarks.contenders.on_qtop"
    os.execv(sys.executable, [sys.executable, "-c", _SUPERVISOR, "work", app, "--workers", "1"])

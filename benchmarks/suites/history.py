"""What history and live output cost, and how soon they show."""

import os
import random
import time
from functools import partial

from benchmarks import seeding
from benchmarks.contenders.stopwatch import Stopwatch
from benchmarks.contest import Contender, rate
from benchmarks.report import RATE, Row
from benchmarks.rounds import interleaved
from benchmarks.sandbox import STORES, TOKEN, stop
from benchmarks.terminal import Terminal
from qtop import Engine
from tests.support import QTOP

_DRAINED = {"sqlite": 600_000, "postgres": 200_000}  # Enough for several rounds of recording.
_ZOOM_STEPS = 6


def history(sandbox, rounds):
    for kind, label in STORES.items():
        store = sandbox.new_store(kind)
        with Engine(store) as engine:
            engine.task(Stopwatch().job).enqueue(0, "", 0)
        seeding.add_history(store, queues=5, tasks=20, days=30)
        opened, zoomed = zip(*[_open_history(sandbox, store) for _ in range(rounds)], strict=True)
        yield Row(f"{label}, 30 days of history: the screen opens", "ms", opened, at_most=100)
        yield Row("… its slowest zoom", "ms", zoomed)
        drains = {"qtop": "qtop", "with no recording": "qtop_unrecorded"}
        samples = interleaved(
            rounds, {name: partial(_drain, sandbox, each, kind) for name, each in drains.items()}
        )
        yield Row(f"{label}: drain, recording history", RATE, *samples.of(rate), times_worse=1 / 0.9)
    yield Row(
        "A printed line, to a console over HTTP", "ms", _output_delays(sandbox, rounds * 2), at_most=2000
    )


def _open_history(sandbox, store):
    with Terminal(sandbox, QTOP, store) as console:
        console.seconds_until("Live")
        console.seconds_to_paint("2", showing="Verdict")
        time.sleep(0.5)  # As long as it takes to choose a queue.
        opened_s = console.seconds_to_paint("h", showing="peak")
        console.seconds_to_paint("+" * _ZOOM_STEPS)
        zooms_s = [console.seconds_to_paint("-", showing="peak") for _ in range(_ZOOM_STEPS)]
    return opened_s * 1000, max(zooms_s) * 1000


def _drain(sandbox, name, kind):
    return Contender(sandbox, name, sandbox.new_store(kind)).drain(_DRAINED[kind])


def _output_delays(sandbox, lines):
    store, pipe = sandbox.new_store(), sandbox.folder / "pipe"
    os.mkfifo(pipe)
    sandbox.configure(tasks={"relay": {"command": ["cat", str(pipe)]}})
    sandbox.output(QTOP, "queue", "relay", "--target", store)
    supervisor = sandbox.start(QTOP, "work", "--target", store, "--workers", 1)
    _, client = sandbox.serve(store)
    delays_ms = []
    with (
        pipe.open("w", buffering=1) as printing,
        Terminal(sandbox, QTOP, client.base_url, env={"QTOP_TOKEN": TOKEN}) as console,
    ):
        printing.write("ready\n")
        console.seconds_until("relay")
        console.seconds_to_paint("l", showing="ready")
        for number in range(lines):
            time.sleep(random.uniform(0, 1))  # Out of step with the polls.
            console.press("")
            printing.write(f"line{number}\n")
            delays_ms.append(console.seconds_until(f"line{number}") * 1000)
    stop(supervisor)
    return delays_ms

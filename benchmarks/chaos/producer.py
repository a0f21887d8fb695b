"""producer NAME [--faults]: for each number on stdin, makes that many requests, and prints the jobs added."""

import itertools
import random
import sys
import time

from benchmarks.chaos import app, evidence
from benchmarks.chaos.app import coalescing, engine, fast, keyed
from qtop import QtopError
from qtop.model import JobFilter

_LARGEST_BATCH = 100
_COALESCING_KEYS = 8
_LOCK_KEYS = 3
_TICK_CHANCE = 0.1
_FAULT_CHANCE = 0.03
_TALKERS = (app.talks, app.talks_async)
_WAYS = (
    "batch",
    "single",
    "scheduled",
    "script",
    app.slow,
    coalescing,
    coalescing,
    app.locked,
    keyed,
    *_TALKERS,
)
_FAULTY_WAYS = (app.fails_once, app.overruns_once, app.dies)


def request(chance, keys, most, has_faults):
    """Returns the key and the id of each request made."""
    way = chance.choice(_FAULTY_WAYS if has_faults and chance.random() < _FAULT_CHANCE else _WAYS)
    if chance.random() < _TICK_CHANCE:
        engine.store.admin.run_now(
            engine.store.jobs.ids(JobFilter(("scheduled",), task="scheduled")), "producer"
        )
    if way == "batch":
        batch = list(itertools.islice(keys, chance.randint(1, min(most, _LARGEST_BATCH))))
        return list(zip(batch, fast.enqueue_many((key,) for key in batch), strict=True))
    key = f"{evidence.COALESCING}{chance.randrange(_COALESCING_KEYS)}" if way is coalescing else next(keys)
    if way is keyed:
        return [(key, keyed.enqueue(key, f"group{chance.randrange(_LOCK_KEYS)}"))]
    if way in _TALKERS:
        return [(key, way.enqueue(key, app.PASSWORD))]
    if way == "script":
        return [(key, engine.enqueue("script", key))]
    if way == "scheduled":
        return [(key, fast.schedule(chance.random(), key))]
    return [(key, (fast if way == "single" else way).enqueue(key))]


def produce(name, has_faults):
    chance = random.Random(name)
    keys = (f"{name}-{number}" for number in itertools.count())
    engine.store  # noqa: B018 - connect before saying that it is ready.
    print(0, flush=True)
    for line in sys.stdin:
        added = 0
        while added < int(line):
            asked_at = time.monotonic()
            try:
                made = request(chance, keys, int(line) - added, has_faults)
            except QtopError:  # The server is down. The request was not acknowledged, and may or may not run.
                time.sleep(0.05)
                continue
            evidence.write(evidence.ACKNOWLEDGED, [(key, job_id, asked_at) for key, job_id in made])
            added += sum(not key.startswith(evidence.COALESCING) for key, _ in made)
        print(added, flush=True)


if __name__ == "__main__":
    produce(sys.argv[1], "--faults" in sys.argv)

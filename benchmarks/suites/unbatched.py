"""Jobs that each take a claim of their own."""

import time
from functools import partial

from benchmarks.contest import Contender, cpu_per_100_000, rate
from benchmarks.report import RATE, Row
from benchmarks.rounds import interleaved
from benchmarks.sandbox import STORES
from qtop import Engine
from qtop.stores.records import AttemptResult, ClaimRequest, Implementation, Report

_CLAIMS = 10_000
_TIMED_CLAIMS = 4000
_LOCK_EACH = {"lock": "{recipient}"}


def unbatched(sandbox, rounds):
    def alone(name, options):
        return Contender(sandbox, name, sandbox.new_store("postgres"), "full", options=options).drain(3000)

    def together(name, options):
        contender = Contender(sandbox, name, sandbox.new_store(), wait_s=0.001, workers=8, options=options)
        return contender.drain_together(16_000)

    def race(drain, **options):
        return interleaved(rounds, {name: partial(drain, name, each) for name, each in options.items()})

    singly = race(alone, qtop={"retries": 0}, pgqueuer={"batch_size": 1})
    yield Row("PostgreSQL: jobs that are never batched, one worker", RATE, *singly.of(rate), times_better=2)
    yield Row("… CPU for 100,000 jobs", "s", *singly.of(cpu_per_100_000))
    sandbox.configure(engine={"sync": "normal"})
    locked = race(together, qtop=_LOCK_EACH | {"lock_keys": 16_000}, huey={})
    yield Row("SQLite: jobs of 1 ms with a lock each, 8 workers", RATE, *locked.of(rate), times_better=2)


def claims(sandbox, rounds):
    def drain(store, options):
        return 1000 / rate(
            Contender(sandbox, "qtop", sandbox.new_store(store), options=options).drain(_CLAIMS)
        )

    for store, label in STORES.items():
        for work, option, many, others in (
            ("5,000 tasks waiting", "tasks", 5000, {"expires": 3600}),
            ("10,000 lock keys", "lock_keys", 10_000, _LOCK_EACH),
        ):
            sizes = {"qtop": others | {option: many}, "with 10": others | {option: 10}}
            alone = {name: partial(_claim_ms, sandbox, store, each) for name, each in sizes.items()}
            yield Row(
                f"{label}: a claim, with {work}",
                "ms",
                *interleaved(rounds, alone).of(float),
                times_worse=1.25,
            )
            if option == "tasks":
                whole = interleaved(
                    min(rounds, 3), {name: partial(drain, store, each) for name, each in sizes.items()}
                )
                yield Row("… with its job and its history", "ms", *whole.of(float), times_worse=1.25)


def _claim_ms(sandbox, store, options):
    """The supervisor's transaction, which also records the last job's result."""
    contender = Contender(sandbox, "qtop", sandbox.new_store(store), options=options)
    contender.enqueue("bulk", 2 * _CLAIMS)
    known = dict.fromkeys(["job", *(f"job_{number}" for number in range(5000))], Implementation("python"))
    with Engine(contender.address) as engine:
        reports, began = [], time.perf_counter()
        for token in range(1, _TIMED_CLAIMS + 1):
            request = ClaimRequest(worker="w", token=token, tasks=known, queues=None)
            (job,) = engine.store.dispatch.exchange(reports, [request]).claims["w"].jobs
            result = AttemptResult(job_id=job.id, state="processed", attempts=1)
            reports = [Report(worker="w", token=token, results=[result])]
        return (time.perf_counter() - began) / _TIMED_CLAIMS * 1000

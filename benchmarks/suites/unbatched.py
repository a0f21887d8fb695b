"""Jobs that each take a claim of their own."""

from functools import partial

from benchmarks.contest import Contender, cpu_per_100_000, rate
from benchmarks.report import RATE, Row
from benchmarks.rounds import interleaved
from benchmarks.sandbox import STORES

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
    def drain(store, jobs, options):
        return Contender(sandbox, "qtop", sandbox.new_store(store), options=options).drain(jobs)

    for store, label in STORES.items():
        for work, option, many, others in (
            ("5,000 tasks waiting", "tasks", 5000, {"expires": 3600}),
            ("10,000 lock keys", "lock_keys", 10_000, _LOCK_EACH),
        ):
            sizes = {"qtop": many, "with 10": 10}
            drains = {name: partial(drain, store, 10_000, others | {option: n}) for name, n in sizes.items()}
            costs = interleaved(min(rounds, 3), drains).of(lambda result: 1000 / rate(result))
            yield Row(f"{label}: a claim and its job, with {work}", "ms", *costs, times_worse=1.25)

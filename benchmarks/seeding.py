"""Fills stores quickly. Only the set-up goes below the public interface."""

import itertools
import time
from collections import Counter
from functools import partial
from random import Random

import redis
import rq

from qtop import Engine
from qtop.stores.history import periods
from qtop.stores.history.histograms import bucket_of
from qtop.stores.records import AttemptResult, ClaimRequest, Report, WorkerRegistration

WORKER_PREFIX = "worker-0"

_STEP = 20_000
_STEPS_BETWEEN_TIDYING = 5  # As a supervisor does, after every 100,000 jobs.
_LONG_S = 3600
_CAUSES = ("TimeoutError", "ConnectionError", "KeyError", "PermissionError", "ValueError")


def queue_name(number):
    return f"queue-{number:04}"


def worker_id(number):
    return f"app1:{1000 + number}:9f2c41"


def worker_rows(count, queues=10):
    """The name and the queue of each."""
    return [(f"worker-{number:06}", queue_name(number % queues)) for number in range(count)]


def add_workers(target, count):
    """Or, if they are there, make them beat. They stay active for as long as a suite runs."""
    periods = dict.fromkeys(("heartbeat", "stale_after", "orphan_after"), _LONG_S)
    registrations = [
        WorkerRegistration(
            id=worker_id(number), name=name, queues=[queue], hostname="app1", pid=number, **periods
        )
        for number, (name, queue) in enumerate(worker_rows(count))
    ]
    with Engine(target) as engine:
        engine.store.workers.beat(registrations)


def add_jobs(task, *, pending=0, processed=0, dead=0):
    """Jobs of a task that takes a number, a recipient and a time, and has nothing pending yet."""
    total = pending + processed + dead
    for start in range(0, total, _STEP):
        task.enqueue_many((n, f"user{n}@example.com", 0) for n in range(start, min(total, start + _STEP)))
    _end_jobs(task, processed, lambda ids: {"quick_successes": ids})
    _end_jobs(task, dead, lambda ids: {"results": list(map(_death, ids, itertools.cycle(_CAUSES)))})


def _death(job_id, cause):
    return AttemptResult(job_id=job_id, state="dead", attempts=4, error=f"{cause}: order {job_id} failed")


def _end_jobs(task, count, outcome):
    dispatch, only = task.engine.store.dispatch, frozenset([task.name])
    for step in itertools.count():
        if not count:
            return
        if step and not step % _STEPS_BETWEEN_TIDYING:
            task.engine.store.database.tidy()
        request = ClaimRequest(
            worker="seed",
            token=count,
            tasks={task.name: task.spec.options.implementation},
            queues=None,
            fast_tasks=only,
            batch_size=min(count, _STEP),
        )
        claim = dispatch.exchange([], [request]).claims["seed"]
        ids = [job.id for job in claim.jobs]
        dispatch.exchange([Report(worker="seed", token=claim.token, **outcome(ids))], [])
        count -= len(ids)


def add_rq_workers(server, count):
    """RQ itself registers one worker, and the rest are copies of it."""
    with redis.Redis.from_url(server.url) as connection:
        model = rq.Worker([queue_name(0)], name="model", connection=connection)
        model.register_birth()
        model.set_state("idle")
        fields = connection.hgetall(model.key)
        rq.worker_registration.unregister(model)
        connection.delete(model.key)
        pipeline = connection.pipeline(transaction=False)
        for name, queue in worker_rows(count):
            key = rq.Worker.redis_worker_namespace_prefix + name
            pipeline.hset(key, mapping=fields | {b"queues": queue}).expire(key, _LONG_S)
            pipeline.sadd("rq:workers", key).sadd(f"rq:workers:{queue}", key)
            pipeline.sadd("rq:queues", f"rq:queue:{queue}")
        pipeline.execute()


def add_rq_jobs(server, count):
    """RQ itself enqueues one job, and the rest are copies of it: half of them waiting, half failed."""
    with redis.Redis.from_url(server.url) as connection:
        queue = rq.Queue(queue_name(0), connection=connection)
        fields = connection.hgetall(queue.enqueue("builtins.len", "user@example.com").key)
        pipeline = connection.pipeline(transaction=False)
        for number in range(count // 2):
            pipeline.hset(f"rq:job:waiting-{number}", mapping=fields).rpush(queue.key, f"waiting-{number}")
            pipeline.hset(f"rq:job:failed-{number}", mapping=fields | {b"status": "failed"})
            pipeline.zadd(queue.failed_job_registry.key, {f"failed-{number}": time.time() + _LONG_S})
        pipeline.execute()


def add_history(target, *, queues, tasks, days, minute_hours=48):
    """As if every task had run all the time, with widely varying times. The first is `job` in `default`."""
    names = [("default", "job"), *((queue_name(n % queues), f"task_{n}") for n in range(1, tasks))]
    series = {periods.WHOLE, periods.IDLE, *(periods.series_of(queue) for queue, _ in names)}
    series |= {periods.series_of(*each) for each in names}
    random, now = Random(1), int(time.time())
    reach_s = {periods.SHORTEST: 3600, periods.MINUTE: minute_hours * 3600, periods.HOUR: days * 86400}

    def figures(span_s):
        jobs = int(span_s * random.uniform(0.5, 1.5))
        waits, runs = (
            Counter(bucket_of(random.lognormvariate(-1, 0.5)) for _ in range(min(jobs, 200))) for _ in "ab"
        )
        return periods.Figures(jobs, jobs, jobs // 50, random.randrange(40), 3, dict(waits), dict(runs))

    with Engine(target) as engine:
        for span_s, back_s in reach_s.items():
            choices = [figures(span_s) for _ in range(100)]
            times = range(periods.start_of(now - back_s, span_s), now, span_s)
            keys = (periods.Key(span_s, at, each) for at in times for each in sorted(series))
            while rows := {key: random.choice(choices) for key in itertools.islice(keys, _STEP)}:
                engine.store.database.write(partial(periods.save, rows=rows), durable=False)

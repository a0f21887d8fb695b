"""Stores that are each large in one way."""

from benchmarks import seeding
from benchmarks.sandbox import monitor_of
from qtop import Engine
from qtop.engine.api import Task
from qtop.model import JobRequest

TEN_KB = "lorem ipsum " * 850
NO_MATCH = "zebra"


def task_in(engine, queue):
    """The app's `noop`, in any queue."""
    return Task(engine, lambda *args: None, "noop", {"queue": queue})


def schedule_sleeps(target, count, delay_s):
    with monitor_of(target) as monitor:
        monitor.enqueue([JobRequest("sleep", ["0"], delay_s)] * count)


def many_jobs(engine, n):
    seeding.add_jobs(task_in(engine, "default"), pending=n, processed=n, dead=n)
    schedule_sleeps(engine.target.address, n, 3600)


def many_queues(engine, n):
    for number in range(n // 100):
        seeding.add_jobs(task_in(engine, seeding.queue_name(number)), dead=5)
    for number in range(n // 100):
        seeding.add_jobs(task_in(engine, seeding.queue_name(number)), pending=10)


def many_tasks(engine, n):
    for number in range(n // 20):
        task = Task(engine, lambda *args: None, f"task_{number}", {"queue": seeding.queue_name(number % 10)})
        task.enqueue_many([(0,), (1,)])
    seeding.add_jobs(task_in(engine, "default"), dead=5)
    seeding.add_history(engine.target.address, queues=10, tasks=n // 20, days=1, minute_hours=1)


def large_arguments(engine, n):
    seeding.add_jobs(task_in(engine, "default"), dead=5)
    task_in(engine, "default").enqueue_many((f"user{number}", TEN_KB) for number in range(n // 10))


def many_workers(engine, n):
    seeding.add_jobs(task_in(engine, "default"), pending=10, dead=5)
    seeding.add_workers(engine.target.address, n)


SHAPES = {
    many_jobs: "4N jobs",
    many_queues: "N/100 queues",
    many_tasks: "N/20 tasks",
    large_arguments: "N/10 jobs of 10 KB",
    many_workers: "N workers",
}


def store_with(sandbox, kind, shape, n):
    """Whatever its shape, it has a worker, and pending and dead jobs."""
    target = sandbox.new_store(kind)
    with Engine(target) as engine:
        shape(engine, n)
    seeding.add_workers(target, 1)
    return target


def cases_by_shape(sandbox, kind, n, cases):
    """For each shape: its name, a store, and those of `cases` that name it among their shapes."""
    for shape, name in SHAPES.items():
        yield name, store_with(sandbox, kind, shape, n), [case for case, shapes in cases if shape in shapes]


JOBS = (many_jobs,)
LISTS = (many_jobs, many_queues, many_tasks, large_arguments)
SNAPSHOTS = (many_jobs, many_queues, many_tasks, many_workers)
WORKERS = (many_workers,)

"""What other queues' tutorials show, in qtop.

qtop work tour:engine --concurrency 10
python tour.py
"""

import atexit
import os
import time
from collections.abc import Iterator

import qtop

engine = qtop.Engine("tour.db")

# Each worker imports this once, so start-up and shutdown need no hooks of their own.
if "QTOP_WORKER" in os.environ:
    print("worker", os.getpid(), "starts")
    atexit.register(print, "worker", os.getpid(), "stops")


@engine.around
def announced(job: qtop.CurrentJob) -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # Also that of a timeout or a cancel.
        print(job, "ended with", type(error).__name__)
        raise
    print(job, "is complete")


@engine.task(queue="maths", result=True)
def area(width: float, height: float) -> float:
    return width * height


@engine.task(result=True)
async def ask_for_area() -> int:
    """A job may add others."""
    return await area.aenqueue(width=2, height=3)


@engine.task(result=True, retries=1, retry_delay=0.1)
def unreliable() -> str:
    if (attempt := qtop.current_job().attempt) == 1:
        raise ConnectionError("the first try always fails")
    return f"worked at attempt {attempt}"


@engine.task(timeout=0.2, retries=0)
def endless() -> None:
    while True:
        time.sleep(0.01)


@engine.task(lock="printer")
def print_page(number: int) -> None:
    """One at a time, on however many workers."""
    print("page", number)


@engine.task(result=True, rate="2/s")
def call_api(number: int) -> int:
    return number + 1


@engine.task(cron="*/2 * * * *")
def tidy() -> None:
    print("every other minute")


if __name__ == "__main__":
    inner = engine.wait(ask_for_area.enqueue()).result
    jobs = [inner, area.schedule(0.1, 4, 5), unreliable.enqueue(), endless.enqueue()]
    jobs += call_api.enqueue_many([(1,), (2,)]) + print_page.enqueue_many([(1,), (2,)])
    for job in map(engine.wait, jobs):
        print(job.task, job.state, job.error or job.result)

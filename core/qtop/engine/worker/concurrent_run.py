"""One of the many jobs that a worker runs at once."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from qtop.engine.worker.job_run import JobRun

if TYPE_CHECKING:
    import asyncio


class ConcurrentRun(JobRun):
    # Each is set only when it comes to differ, since there may be tens of thousands of runs a second.
    function: Callable[..., Any]
    package = ""  # The top one that holds its task.
    is_async = False
    is_in_job_code = False
    thread: int | None = None
    task: "asyncio.Task[None] | None" = None
    stalled_before_s = 0.0  # When it began: of the event loop, or if it is plain, of all threads.
    must_stop = False
    stop_by = float("inf")
    has_timed_out = False
    is_interrupted = False  # The stop has reached it. If it then returns, its work is undone.
    is_reported = False
    started_tasks: "set[asyncio.Task[Any]] | None" = None  # Those that have yet to end.
    busy_threads: set[int] | None = None  # Those that run something for it, through the loop.
    earlier_processes: set[int] | None = None  # The worker's, as this job first started one.


current_run: ContextVar[ConcurrentRun | None] = ContextVar("qtop_run", default=None)

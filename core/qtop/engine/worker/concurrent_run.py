"""One of the many jobs that a worker runs at once."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from qtop.engine.current import StopCause
from qtop.engine.worker.job_run import JobRun

if TYPE_CHECKING:
    import asyncio


class ConcurrentRun(JobRun):
    # Each is set only when it comes to differ, since there may be tens of thousands of runs a second.
    function: Callable[..., Any]
    package = ""  # The top one that holds its task.
    is_async = False
    thread: int | None = None  # While it runs a plain job's code.
    # Runs an async job, or the awaitable that a plain one returned.
    task: "asyncio.Task[Any] | None" = None
    is_on_loop = False  # That task is within the job's code.
    stalled_before_s = 0.0  # When it began: of the event loop, or if it is plain, of all threads.
    must_stop = False
    stop_by = float("inf")
    has_timed_out = False
    is_interrupted = False  # The stop has reached its code. If it then returns, its work is undone.
    is_reported = False
    started_tasks: "set[asyncio.Task[Any]] | None" = None  # Those that have yet to end.
    busy_threads: set[int] | None = None  # Those that run something for it, through the loop.
    earlier_processes: set[int] | None = None  # The worker's, as this job first started one.

    @property
    def interrupted_threads(self) -> set[int]:
        """Those where its code is cleaning up, which a second exception would cut short."""
        threads: set[int] = self.__dict__.setdefault("_interrupted_threads", set())
        return threads

    @property
    def stop_cause(self) -> StopCause | None:
        return ("timeout" if self.has_timed_out else "other") if self.is_interrupted else None

    def mark_interrupted(self, thread: int) -> bool:
        """False if it has been interrupted on that thread before."""
        self.is_interrupted, is_first = True, thread not in self.interrupted_threads
        self.interrupted_threads.add(thread)
        return is_first


current_run: ContextVar[ConcurrentRun | None] = ContextVar("qtop_run", default=None)

"""Threads and asyncio tasks can outlive the job that started them, and still hold its secret arguments."""

import functools
import threading
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any

from qtop.engine.worker.job_run import JobRun

if TYPE_CHECKING:
    import asyncio

# Only for a worker that runs one job at a time. In any other, a task's context names its job already.
task_origin: ContextVar[JobRun | None] = ContextVar("qtop_origin", default=None)


def origins() -> tuple[JobRun | None, JobRun | None]:
    """The jobs that started the task and the thread that ask."""
    return task_origin.get(), getattr(threading.current_thread(), "qtop_origin", None)


def track_threads(current_run: Callable[[], JobRun | None]) -> None:
    start = threading.Thread.start

    @functools.wraps(start)
    def start_with_origin(thread: Any, /) -> None:
        of_task, of_thread = origins()
        thread.qtop_origin = of_task or of_thread or current_run()
        start(thread)

    threading.Thread.start = start_with_origin  # type: ignore[assignment, method-assign]


def report_errors_in_their_context(loop: "asyncio.AbstractEventLoop") -> None:
    """An exception that nobody retrieves is logged when it is collected, which may be within any job."""
    report = loop.call_exception_handler

    def keeping_context(create: Callable[..., Any]) -> Callable[..., Any]:
        def create_with_context(*args: Any, **options: Any) -> Any:
            future = create(*args, **options)
            future.qtop_context = copy_context()
            return future

        return create_with_context

    def report_in_context(details: dict[str, Any]) -> None:
        future, handle = details.get("future") or details.get("task"), details.get("handle")
        context = getattr(future, "qtop_context", None) or getattr(handle, "_context", None)
        (context.copy() if context else copy_context()).run(report, details)

    loop.create_task = keeping_context(loop.create_task)  # type: ignore[method-assign]
    loop.run_in_executor = keeping_context(loop.run_in_executor)  # type: ignore[method-assign, assignment]
    loop.call_exception_handler = report_in_context  # type: ignore[method-assign, assignment]

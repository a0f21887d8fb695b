"""What a task's code can ask of the job that it runs in, and tell it."""

from collections.abc import Callable
from contextvars import ContextVar
from datetime import timedelta
from typing import Literal

import msgspec

from qtop.durations import parse_delay
from qtop.errors import BadInput, NotFound

SetProgress = Callable[[float, float | None, str], object]
StopCause = Literal["timeout", "other"]


class Retry(Exception):
    """Raise it to run the job again later, at the cost of no attempt. The default is its `retry_delay`."""

    __module__ = "qtop"

    def __init__(self, after: float | str | timedelta | None = None) -> None:
        super().__init__(*([] if after is None else [after]))
        self.after = None if after is None else parse_delay(after)


class Fail(Exception):
    """Raise it to make the job dead at once."""

    __module__ = "qtop"


def request_in(error: BaseException | None) -> Retry | Fail | None:
    """Also where a TaskGroup has wrapped it. A real failure beside a Retry is still a failure."""
    if not isinstance(error, BaseExceptionGroup):
        return error if isinstance(error, Retry | Fail) else None
    found = [request_in(each) for each in error.exceptions]
    return next((each for each in found if isinstance(each, Fail)), found[0] if all(found) else None)


class CurrentJob:
    __slots__ = ("_report", "_stop_cause", "attempt", "id", "queue", "task")

    def __init__(
        self,
        job_id: int,
        task: str,
        queue: str,
        attempt: int,
        report: SetProgress,
        stop_cause: Callable[[], StopCause | None] = lambda: None,
    ) -> None:
        self.id, self.task, self.queue = job_id, task, queue
        self.attempt = attempt  # From 1.
        self._report, self._stop_cause = report, stop_cause

    def __repr__(self) -> str:
        return f"<job {self.id} ({self.task}), attempt {self.attempt}>"

    def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        """It only writes to memory, so call it as often as you like."""
        try:
            self._report(float(done), None if total is None else float(total), str(message))
        except (TypeError, ValueError, OverflowError):
            raise BadInput('progress takes two numbers and a message, as in (3, 10, "orders").') from None


class Lookup:
    """How the running job is found. A worker sets the first; a test sets the second."""

    in_worker: Callable[[], CurrentJob | None] | None = None
    in_test: ContextVar[CurrentJob | None] = ContextVar("qtop_job", default=None)


def current_job() -> CurrentJob:
    if job := Lookup.in_test.get() or (Lookup.in_worker and Lookup.in_worker()):
        return job
    raise NotFound("No job is running here. In a test, enqueue the task within engine.testing().")


def stop_cause(job: CurrentJob) -> StopCause | None:
    """Why it is being stopped, if it is. A worker cannot tell a cancel from a shutdown."""
    return job._stop_cause()


def progress_json(done: float, total: float | None, message: str) -> str:
    whole = [int(each) if each is not None and each.is_integer() else each for each in (done, total)]
    return msgspec.json.encode({"done": whole[0], "total": whole[1], "message": message or None}).decode()

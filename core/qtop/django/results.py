"""A job, as Django's `TaskResult`."""

import re
from datetime import datetime
from typing import Any

from django.conf import settings
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.utils.module_loading import import_string

from qtop.errors import NotFound
from qtop.masking import MaskedCall
from qtop.model import Job, Run
from qtop.stores import Store

TIMEOUT_ERROR, OTHER_ERROR = "builtins.TimeoutError", "qtop.QtopError"
_STATUSES = {"processing": "RUNNING", "processed": "SUCCESSFUL", "dead": "FAILED", "cancelled": "FAILED"}
_TRACEBACK = "Traceback (most recent call last):"
_ERRORS_WITH_TRACEBACKS = 20


def new_result(
    backend: str, task: Any, job_id: int | str, status: Any, args: Any, kwargs: Any, **facts: Any
) -> Any:
    unknown = dict.fromkeys(("enqueued_at", "started_at", "last_attempted_at", "finished_at"))
    fields = {**unknown, "errors": [], "worker_ids": [], **facts}
    return TaskResult(
        task=task, id=str(job_id), status=status, args=args, kwargs=kwargs, backend=backend, **fields
    )


def change(result: Any, **fields: Any) -> None:
    """It is frozen, and Django's own backends do the same."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)


def stored_result(backend: str, store: Store, job: Job, job_id: int | str) -> Any:
    """`job_id` is the one that was asked for, which may have merged into the job."""
    runs, status = job.runs or [], TaskResultStatus[_STATUSES.get(job.state, "READY")]
    failed = [run for run in runs if run.error and not run.error.startswith(("Interrupted", "Asked to run"))]
    errors = [_error(store, job, run, is_recent=run in failed[-_ERRORS_WITH_TRACEBACKS:]) for run in failed]
    if job.state == "cancelled" and not errors:
        errors = [TaskError(exception_class_path=OTHER_ERROR, traceback=job.error or "Cancelled")]
    result = new_result(
        backend,
        _task_of(backend, job),
        job_id,
        status,
        job.args,
        job.kwargs,
        enqueued_at=_moment(job.created_at),
        started_at=_moment(runs[0].started_at) if runs else None,
        last_attempted_at=_moment(runs[-1].started_at) if runs else None,
        finished_at=_moment(job.ended_at) if status in ("SUCCESSFUL", "FAILED") else None,
        errors=errors,
        worker_ids=[run.worker or "" for run in runs],
    )
    change(result, _return_value=job.result)
    return result


def _task_of(backend: str, job: Job) -> Any:
    try:
        task = import_string(job.task)
    except ImportError:
        task = None
    if not isinstance(task, Task):
        raise NotFound(f"Job {job.id} is no Django task.")
    is_deferred = not job.runs and (job.due_at or "") > (job.created_at or "")
    run_after = _moment(job.due_at) if is_deferred else None
    return task.using(priority=job.priority, queue_name=job.queue, backend=backend, run_after=run_after)


def _error(store: Store, job: Job, run: Run, *, is_recent: bool) -> Any:
    summary = MaskedCall(job.args, job.kwargs, job.params).mask(run.error or "")
    output = store.job.output(int(job.id), run.attempt, None, reveal=False) if is_recent else None
    printed = "\n".join(output.lines) if output else ""
    traceback = printed[printed.index(_TRACEBACK) :] if _TRACEBACK in printed else summary
    if summary.startswith("Timed out"):
        path = TIMEOUT_ERROR
    elif _TRACEBACK in printed and (name := re.search(r"(?m)^([\w.<>]+)(:|$| \()", summary)):
        path = name[1] if "." in name[1] else f"builtins.{name[1]}"
    else:
        path = OTHER_ERROR
    return TaskError(exception_class_path=path, traceback=traceback)


def _moment(at: str | None) -> datetime | None:
    if at is None:
        return None
    moment = datetime.fromisoformat(at)
    return moment if settings.USE_TZ else moment.astimezone().replace(tzinfo=None)

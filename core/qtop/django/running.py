"""The function that a worker calls for a Django task: with its context, its signals and sound connections."""

import inspect
import os
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import close_old_connections, connections, reset_queries
from django.tasks import TaskContext, TaskResultStatus
from django.tasks.base import TaskError
from django.tasks.signals import task_finished, task_started
from django.utils import timezone

from qtop import Engine, Fail, QtopError, Retry, current_job
from qtop.django.results import OTHER_ERROR, TIMEOUT_ERROR, change, new_result, stored_result
from qtop.django.values import as_json
from qtop.engine.current import request_in, stop_cause
from qtop.engine.worker.errors import Interrupted, is_clean_exit


def job_function(backend: Any, task: Any) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        with _sound_connections():
            attempt = _Attempt(backend, task, args, kwargs)
            try:
                return attempt.succeed(task.call(*attempt.args, **kwargs))
            except BaseException as error:
                attempt.fail(error)
                raise

    async def run_async(*args: Any, **kwargs: Any) -> Any:
        # As for a request under ASGI: the ORM gets a thread, and so a connection, that is this job's own.
        async with ThreadSensitiveContext():
            try:
                attempt = await sync_to_async(_Attempt)(backend, task, args, kwargs)
                try:
                    return await sync_to_async(attempt.succeed)(await task.func(*attempt.args, **kwargs))
                except BaseException as error:
                    await sync_to_async(attempt.fail)(error)
                    raise
            finally:
                await sync_to_async(connections.close_all)()

    # In a test it must stay on the test's thread, whose connection has the test's transaction.
    function: Any = run_async if inspect.iscoroutinefunction(task.func) and Engine.inherited else run
    # Without annotations: to Django, arguments are plain JSON.
    parameters = list(inspect.signature(task.func).parameters.values())[task.takes_context :]
    function.__signature__ = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    function.__module__ = task.func.__module__
    return function  # type: ignore[no-any-return]


class _Attempt:
    def __init__(self, backend: Any, task: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        job, now = current_job(), timezone.now()
        self._sender, self._engine, self._job = type(backend), backend.engine, job
        self._retries = backend.engine.tasks[task.module_path].spec.options.retries
        # Only a task that looks at its result pays for reading it.
        if task.takes_context:
            store = backend.engine.store
            result = stored_result(backend.alias, store, store.job.existing(job.id), job.id)
        else:
            result = new_result(backend.alias, task, job.id, TaskResultStatus.READY, args, kwargs)
        if result.status != TaskResultStatus.RUNNING:  # A batched job shows as pending until it ends.
            result.worker_ids.extend(
                [f"{os.uname().nodename}:{os.getpid()}"] * max(1, job.attempt - result.attempts)
            )
        change(
            result,
            status=TaskResultStatus.RUNNING,
            started_at=result.started_at or now,
            last_attempted_at=now,
        )
        self._result = result
        self.args = (TaskContext(task_result=result), *args) if task.takes_context else args
        task_started.send(self._sender, task_result=result)

    def succeed(self, returned: object) -> Any:
        if stop_cause(self._job):  # It has swallowed the stop, and the worker would count it as no success.
            raise Interrupted
        try:
            value = as_json(returned)
        except (TypeError, ValueError) as error:
            # Its work is done, and must not be repeated.
            raise Fail(f"Its result is not JSON: {error}") from None
        change(
            self._result, status=TaskResultStatus.SUCCESSFUL, finished_at=timezone.now(), _return_value=value
        )
        task_finished.send_robust(self._sender, task_result=self._result)
        return value

    def fail(self, error: BaseException) -> None:
        """Django's task is finished only if there will be no other attempt."""
        if path := self._final_error_class(error):
            text = "".join(traceback.format_exception(error))
            self._result.errors.append(TaskError(exception_class_path=path, traceback=text))
            change(self._result, status=TaskResultStatus.FAILED, finished_at=timezone.now())
            task_finished.send_robust(self._sender, task_result=self._result)

    def _final_error_class(self, error: BaseException) -> str | None:
        """As `stored_result` will name it. None if the job goes on."""
        request, cause, is_last = request_in(error), stop_cause(self._job), self._job.attempt > self._retries
        if cause and self._is_cancelled():
            return OTHER_ERROR
        if cause == "other":  # A shutdown costs no attempt, but `retries = 0` allows no second run.
            return None if self._retries else OTHER_ERROR
        if isinstance(request, Retry):
            return None
        if cause == "timeout":
            return TIMEOUT_ERROR if is_last else None
        is_final = request is not None or (is_last and not is_clean_exit(error))
        return f"{type(error).__module__}.{type(error).__qualname__}" if is_final else None

    def _is_cancelled(self) -> bool:
        with suppress(QtopError):
            return bool(self._engine.store.job.existing(self._job.id).state == "cancelled")
        return False


@contextmanager
def _sound_connections() -> Iterator[None]:
    """As around a request, but never with a connection that the server has dropped meanwhile."""
    if not Engine.inherited:
        yield
        return
    reset_queries()
    close_old_connections()
    for each in connections.all(initialized_only=True):
        if each.connection is not None and not each.is_usable():
            each.close()
    try:
        yield
    finally:
        close_old_connections()

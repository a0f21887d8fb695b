"""Enqueues Django's tasks on the engine, and reads their results."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from django.core import checks
from django.db import connections
from django.tasks import TaskResultStatus
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone

from qtop import Engine, Job, Task
from qtop.config.task_options import TaskDefaults
from qtop.django.engines import engine_for, registering
from qtop.django.results import new_result, stored_result
from qtop.django.running import job_function
from qtop.django.values import as_json
from qtop.engine.tasks import options_for
from qtop.errors import BadInput, NotFound


class Backend(BaseTaskBackend):  # type: ignore[misc]
    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    @property
    def engine(self) -> Engine:
        """For `around` and `testing`."""
        return engine_for(self.options.get("target"))

    def register(self, task: Any) -> Task[..., Any]:
        """It goes by its dotted path, and takes the options that the settings give it."""
        engine, name = self.engine, task.module_path
        with registering:
            if name not in engine.tasks:
                task = _as_declared(task)
                declared = {"queue": task.queue_name, "priority": int(task.priority)}
                options = declared | self._shared | self.options.get("tasks", {}).get(name, {})
                engine.task(name=name, result=True, **options)(job_function(self, task))
            return engine.tasks[name]

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.validate_task(task)
        args, kwargs = as_json(args), as_json(kwargs)
        declared = _as_declared(task)
        # Only what `using` has changed, since the settings may have changed the rest.
        placed = self.register(task).using(
            at=task.run_after,
            priority=None if task.priority == declared.priority else int(task.priority),
            queue=None if task.queue_name == declared.queue_name else task.queue_name,
            connection=self._open_transaction(),
        )
        job_id = placed.enqueue(*args, **kwargs)
        result = new_result(
            self.alias, task, job_id, TaskResultStatus.READY, args, kwargs, enqueued_at=timezone.now()
        )
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        try:
            return stored_result(self.alias, self.engine.store, self._job(result_id), result_id)
        except (NotFound, BadInput):
            raise TaskResultDoesNotExist(result_id) from None

    def check(self, **given: object) -> list[Any]:
        try:
            for name, own in {"": {}, **self.options.get("tasks", {})}.items():
                options = {key: value for key, value in (self._shared | own).items() if key != "aliases"}
                options_for(name or "any", "python", TaskDefaults(), options)
        except BadInput as error:
            return [checks.Error(f"The OPTIONS of TASKS['{self.alias}']: {error}", id="qtop.E001")]
        return []

    @property
    def _shared(self) -> dict[str, Any]:
        return {key: value for key, value in self.options.items() if key not in ("target", "tasks")}

    def _job(self, job_id: str) -> Job:
        try:
            return self.engine.store.job.existing(job_id)
        except NotFound:
            if connection := self._open_transaction():
                return self.engine.joining.uncommitted_job(connection, job_id)
            raise

    def _open_transaction(self) -> Any:
        """Django's connection to the store's database, if that is in a transaction."""
        engine = self.engine
        if engine.target.kind == "postgres" and not engine.is_testing:
            for each in connections.all(initialized_only=True):
                if each.vendor == "postgresql" and each.connection is not None and not each.get_autocommit():
                    each.validate_no_broken_transaction()
                    if engine.joining.is_on_store(each.connection):
                        return each.connection
        return None


def _as_declared(task: Any) -> Any:
    """Before any `using`."""
    declared = getattr(sys.modules.get(task.func.__module__), task.func.__qualname__, None)
    return declared if getattr(declared, "func", None) is task.func else task

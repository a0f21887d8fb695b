"""Enqueues Django's tasks on the engine, and reads their results."""

from collections.abc import Mapping, Sequence
from typing import Any

from django.db import connections
from django.tasks import TaskResultStatus
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone
from django.utils.json import normalize_json

from qtop import Engine, Task
from qtop.django.engines import engine_for, registering
from qtop.django.results import new_result, stored_result
from qtop.django.running import job_function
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
                shared = {key: value for key, value in self.options.items() if key not in ("target", "tasks")}
                declared = {"queue": task.queue_name, "priority": int(task.priority)}
                options = declared | shared | self.options.get("tasks", {}).get(name, {})
                engine.task(name=name, result=True, **options)(job_function(self, task))
            return engine.tasks[name]

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.validate_task(task)
        args, kwargs = normalize_json(args), normalize_json(kwargs)
        placed = self.register(task).using(
            at=task.run_after,
            priority=int(task.priority),
            queue=task.queue_name,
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
            return stored_result(self.alias, self.engine.store, result_id)
        except (NotFound, BadInput):
            raise TaskResultDoesNotExist(result_id) from None

    def _open_transaction(self) -> object:
        """Django's connection to the store's database, if that is in a transaction."""
        engine = self.engine
        if engine.target.kind == "postgres" and not engine.is_testing:
            for each in connections.all(initialized_only=True):
                if each.vendor == "postgresql" and each.connection is not None and not each.get_autocommit():
                    each.validate_no_broken_transaction()
                    if engine.joining.is_on_store(each.connection):
                        return each.connection
        return None

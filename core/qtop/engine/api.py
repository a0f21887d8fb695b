"""The Python interface: define tasks, and enqueue them."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any, ClassVar, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from msgspec import Struct
from msgspec.structs import replace

from qtop.config import Settings, load_settings
from qtop.config.task_options import TaskKeywords
from qtop.engine import payloads
from qtop.engine.arguments import check_count
from qtop.engine.functions import Parameters, module_of
from qtop.engine.requests import new_jobs, refuse_ambiguous
from qtop.engine.tasks import known_tasks, options_for
from qtop.errors import BadInput, Refused
from qtop.model import JobRequest
from qtop.stores import Store, open_store
from qtop.stores.records import NewJobs
from qtop.targets import Target, resolve_target
from qtop.text import parse_delay

P = ParamSpec("P")
R = TypeVar("R")


class Inherited(Struct):
    """From a worker's supervisor, in place of the settings files and the environment."""

    settings: Settings
    target: Target


class Engine:
    """A store and the tasks that run on it. Safe across threads and forks; it connects at first use."""

    inherited: ClassVar[Inherited | None] = None  # Set in a worker.

    def __init__(self, target: str | os.PathLike[str] | None = None) -> None:
        self.settings = self.inherited.settings if self.inherited else load_settings()
        default = self.inherited.target if self.inherited else None
        if target is None and default:
            self.target = default
        else:
            resolved = resolve_target(None if target is None else os.fspath(target), self.settings)
            self.target = resolved if default is None else _with_access_of(default, resolved)
        self.tasks: dict[str, Task[..., Any]] = {}

    @functools.cached_property
    def store(self) -> Store:
        if self.target.read_only:
            raise Refused(f"Cannot add jobs: {self.target.label} is open read-only.")
        return open_store(self.target, self.settings.engine, create=True)

    @overload
    def task(self, function: Callable[P, R], /) -> "Task[P, R]": ...

    @overload
    def task(
        self, /, *, name: str | None = None, **options: Unpack[TaskKeywords]
    ) -> Callable[[Callable[P, R]], "Task[P, R]"]: ...

    def task(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        **options: Unpack[TaskKeywords],
    ) -> Any:
        """Make a function, plain or async, a task. Its name is the function's, unless given."""

        def register(function: Callable[P, R]) -> "Task[P, R]":
            if not callable(function):
                raise BadInput('engine.task takes its options by keyword, as in @engine.task(name="send").')
            task = Task(self, function, name or None, options)
            if task.name in self.tasks:
                raise BadInput(
                    f"Two tasks are named '{task.name}'. Give one another: @engine.task(name=...)."
                )
            self.tasks[task.name] = task
            return task

        return register if function is None else register(function)

    def enqueue(self, task: str, *args: object) -> int:
        """Request a task by name: a command task, or one that a worker has published."""
        specs = known_tasks(self.store.workers.published_tasks(), self.settings) | {
            name: each.spec for name, each in self.tasks.items()
        }
        jobs = new_jobs([JobRequest(task, list(args))], specs)
        if task not in self.tasks and jobs[0].options.module:
            refuse_ambiguous(task, self.store.snapshots.capacity())
        return self.store.enqueue.add(jobs)[0].ids[0]

    def close(self) -> None:
        if store := self.__dict__.pop("store", None):
            store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()


class Task(Generic[P, R]):
    """Calling it runs the function here and now; the methods have a worker run it, and return job ids."""

    def __init__(
        self, engine: Engine, function: Callable[P, R], name: str | None, options: TaskKeywords
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.engine, self.function = engine, function
        self.name = getattr(function, "__name__", "") if name is None else name
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise BadInput(f"Task '{self.name}' is a generator, whose body would never run.")
        self.parameters = Parameters(function)
        self.spec = self.parameters.spec(
            replace(
                options_for(self.name, "python", engine.settings.engine, options),
                # A name that was given by hand stands for the task wherever its function is.
                module=module_of(function) if name is None else None,
            )
        )
        if self.spec.options.cron and (self.spec.least_args or self.parameters.needs_keywords):
            raise BadInput(f"Task '{self.name}': cron gives no arguments, so each parameter needs a default.")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __reduce__(self) -> str:
        """Pickles by name, as the function that it stands in for would."""
        return self.function.__qualname__

    def enqueue(self, *args: P.args, **kwargs: P.kwargs) -> int:
        options = self.spec.options
        if options.coalesce:
            return self._add_one(args, kwargs, None)
        return self.engine.store.enqueue.add_one(options, self._payload(args, kwargs))

    def schedule(self, delay: float | str | timedelta, /, *args: P.args, **kwargs: P.kwargs) -> int:
        """Run it after `delay`: seconds, or text such as "10m"."""
        return self._add_one(args, kwargs, parse_delay(delay))

    def enqueue_many(self, calls: Iterable[Sequence[Any]]) -> list[int]:
        """One job for each tuple of arguments: all of them or none."""
        given, options = list(calls), self.spec.options
        if not all(issubclass(kind, tuple | list) for kind in set(map(type, given))):
            raise BadInput(f"{self.name}.enqueue_many takes a tuple of arguments for each job: [(a,), (b,)].")
        for args in {len(args): args for args in given}.values():
            self._payload(args, {})
        encoded = payloads.encode_many(self.name, list(map(list, given)), sort=options.coalesce)
        return self.engine.store.enqueue.add([NewJobs(options, encoded)])[0].ids

    def _add_one(self, args: Sequence[Any], kwargs: dict[str, Any], delay_s: float | None) -> int:
        job = NewJobs(self.spec.options, [self._payload(args, kwargs)], delay_s)
        if job.options.coalesce:
            call = self.parameters.bind(self.name, args, kwargs)
            job.normal_forms = [payloads.encode(self.name, list(call.args), call.kwargs, sort=True)]
        return self.engine.store.enqueue.add([job])[0].ids[0]

    def _payload(self, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
        """Keywords stay keywords, so that they arrive by name whatever a deploy does to the function."""
        if kwargs or self.parameters.needs_keywords:
            self.parameters.bind(self.name, args, kwargs)
        elif len(args) != self.spec.least_args:
            check_count(self.spec, len(args))
        return payloads.encode(self.name, list(args), kwargs)


def _with_access_of(supervisors: Target, own: Target) -> Target:
    if own.address == supervisors.address_without_password:
        return supervisors
    token_file, ca_file = own.token_file or supervisors.token_file, own.ca_file or supervisors.ca_file
    return replace(own, credential=supervisors.credential, token_file=token_file, ca_file=ca_file)

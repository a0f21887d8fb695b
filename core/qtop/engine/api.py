"""The Python interface: define tasks, and enqueue them."""

import functools
import inspect
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from msgspec import Struct
from msgspec.structs import replace

from qtop.config import Settings, load_settings
from qtop.config.task_options import TaskKeywords
from qtop.config.types import checked_name
from qtop.durations import parse_duration
from qtop.engine.current import CurrentJob
from qtop.engine.enqueuing import Enqueuer
from qtop.engine.functions import Parameters, module_of
from qtop.engine.lock_keys import lock_fields
from qtop.engine.payloads import is_json
from qtop.engine.requests import new_jobs, refuse_ambiguous
from qtop.engine.tasks import known_tasks, options_for
from qtop.engine.typed_calls import Types
from qtop.errors import BadInput, Refused, TimedOut, Unsupported
from qtop.masking import mask_job
from qtop.model import FINAL_STATES, Job, JobRequest
from qtop.stores import Store, open_store
from qtop.stores.records import NewJobs, TaskSpec
from qtop.targets import Target, resolve_target

if TYPE_CHECKING:
    from qtop.engine.testing import TestQueue
    from qtop.stores.postgres.joining import Joining

P = ParamSpec("P")
R = TypeVar("R")
H = TypeVar("H", bound=Callable[[CurrentJob], Iterator[None]])
Hook = Callable[[CurrentJob], AbstractContextManager[object]]

_FIRST_REST_S, _LONGEST_REST_S = 0.001, 0.1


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
        self.hooks: list[Hook] = []
        self.queues: set[str] = set()  # For workers to serve, besides those that its tasks name.
        self.is_testing = False
        self.tasks_by_any_name: dict[str, Task[..., Any]] = {}  # With their aliases.

    @functools.cached_property
    def store(self) -> Store:
        if self.target.read_only:
            raise Refused(f"Cannot add jobs: {self.target.label} is open read-only.")
        return open_store(self.target, self.settings.engine, create=True)

    @overload
    def task(self, function: Callable[P, R], /) -> "Task[P, R]": ...

    @overload
    def task(
        self,
        /,
        *,
        name: str | None = None,
        result: bool = False,
        aliases: Sequence[str] = (),
        **options: Unpack[TaskKeywords],
    ) -> Callable[[Callable[P, R]], "Task[P, R]"]: ...

    def task(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        result: bool = False,
        aliases: Sequence[str] = (),
        **options: Unpack[TaskKeywords],
    ) -> Any:
        """Make a function, plain or async, a task. Its name is the function's, unless given."""

        def register(function: Callable[P, R]) -> "Task[P, R]":
            if not callable(function):
                raise BadInput('engine.task takes its options by keyword, as in @engine.task(name="send").')
            task = Task(self, function, name or None, options, result=result, aliases=aliases)
            names = dict.fromkeys((task.name, *task.spec.aliases), task)
            for taken in names.keys() & self.tasks_by_any_name.keys():
                raise BadInput(f"Two tasks are named '{taken}'. Give one another: @engine.task(name=...).")
            self.tasks_by_any_name |= names
            self.tasks[task.name] = task
            return task

        return register if function is None else register(function)

    def around(self, hook: H) -> H:
        """Has a generator run around every job of a Python task. The job runs at its one `yield`."""
        if not bool(inspect.isgeneratorfunction(hook)):
            raise BadInput(
                "engine.around takes a plain generator, with one yield. It also suits async tasks."
            )
        self.hooks.append(contextmanager(hook))
        return hook

    def enqueue(self, task: str, *args: object) -> int:
        """Request a task by name: a command task, or one that a worker has published."""
        specs = known_tasks(self.store.workers.published_tasks(), self.settings) | {
            name: each.published for name, each in self.tasks.items()
        }
        own = self.tasks_by_any_name.get(task)
        given = own.types.to_json(args, {})[0] if own and not is_json(args) else list(args)
        jobs = new_jobs([JobRequest(task, given)], specs)
        if task not in self.tasks and jobs[0].options.module:
            refuse_ambiguous(task, self.store.snapshots.capacity())
        return self.store.enqueue.add(jobs)[0].ids[0]

    def job(self, job_id: int | str) -> Job:
        """As in `qtop job --json`, but its `result` is just what the task returned."""
        found = self.store.job.existing(job_id)
        result = found.result
        if result is not None and (task := self.tasks_by_any_name.get(found.task)):
            result = task.types.result_from_json(result)
        return replace(mask_job(replace(found, result=None)), result=result)

    def wait(self, job_id: int | str, timeout: float | str | timedelta | None = None) -> Job:
        """The job, once it is processed, dead or cancelled. Raises `TimedOut` after `timeout`."""
        began, rest_s = time.monotonic(), _FIRST_REST_S
        limit_s = float("inf") if timeout is None else parse_duration(timeout)
        while (state := self.store.job.state(job_id)) not in FINAL_STATES:
            if (left_s := began + limit_s - time.monotonic()) <= 0:
                raise TimedOut(f"Job {job_id} is still {state} after {limit_s:g}s.")
            time.sleep(min(rest_s, left_s))
            rest_s = min(1.3 * rest_s, _LONGEST_REST_S)
        return self.job(job_id)

    def testing(self) -> "AbstractContextManager[TestQueue]":
        """Within it, jobs go to a store of its own, and run only when the test says so."""
        from qtop.engine.testing import testing

        return testing(self)

    def add(self, jobs: NewJobs, connection: object) -> list[int]:
        """For `Task`'s methods, as is the next."""
        if connection is None or self.is_testing:
            return self.store.enqueue.add([jobs])[0].ids
        return self.joining.add(connection, jobs)

    async def aadd(self, jobs: NewJobs, connection: object) -> list[int]:
        import asyncio

        if connection is None or self.is_testing:
            return await asyncio.to_thread(self.add, jobs, None)
        return await (await asyncio.to_thread(lambda: self.joining)).aadd(connection, jobs)

    @functools.cached_property
    def joining(self) -> "Joining":
        if self.target.kind != "postgres":
            raise Unsupported(
                "connection= needs a PostgreSQL store. SQLite has one writer, so an open transaction "
                "would stop every worker. Enqueue after the commit."
            )
        from qtop.stores.postgres.joining import Joining

        return Joining(self.store)

    def close(self) -> None:
        self.__dict__.pop("joining", None)
        if store := self.__dict__.pop("store", None):
            store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()


class Task(Enqueuer[P], Generic[P, R]):
    """Calling it runs the function here and now; its methods have a worker run it."""

    def __init__(
        self,
        engine: Engine,
        function: Callable[P, R],
        name: str | None,
        options: TaskKeywords,
        *,
        result: bool = False,
        aliases: Sequence[str] = (),
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.engine, self.function = engine, function
        self.name = getattr(function, "__name__", "") if name is None else name
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise BadInput(f"Task '{self.name}' is a generator, whose body would never run.")
        self.parameters = Parameters(function)
        self.types = Types(self.name, function, self.parameters)
        checked = options_for(self.name, "python", engine.settings.engine, options)
        declared = self.parameters.declared.parameters
        fields = lock_fields(self.name, checked.lock, list(declared))
        # A name that was given by hand stands for the task wherever its function is.
        module = module_of(function) if name is None else None
        self.spec = replace(
            self.parameters.spec(
                replace(
                    checked, module=module, result=bool(result), typed=True, lock_by_argument=bool(fields)
                )
            ),
            aliases=tuple(
                checked_name(each, "task") for each in ([aliases] if isinstance(aliases, str) else aliases)
            ),
            lock_defaults=self.parameters.defaults(fields),
        )
        if checked.cron and (self.spec.least_args or self.parameters.needs_keywords):
            raise BadInput(f"Task '{self.name}': cron gives no arguments, so each parameter needs a default.")
        super().__init__(self, self.spec.options)

    @functools.cached_property
    def published(self) -> TaskSpec:
        """For requests by name, which come as text."""
        return replace(self.spec, arg_types=self.types.kinds)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __reduce__(self) -> str:
        """Pickles by name, as the function that it stands in for would."""
        return self.function.__qualname__


def _with_access_of(supervisors: Target, own: Target) -> Target:
    if own.address == supervisors.address_without_password:
        return supervisors
    token_file, ca_file = own.token_file or supervisors.token_file, own.ca_file or supervisors.ca_file
    return replace(own, credential=supervisors.credential, token_file=token_file, ca_file=ca_file)

"""The Python interface: define tasks, and enqueue them."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any, ClassVar, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from msgspec.structs import replace

from qtop.config import Settings, load_settings
from qtop.engine import payloads
from qtop.engine.by_name import known_tasks, new_jobs
from qtop.engine.specs import TaskOptions, check_count, options_for
from qtop.errors import BadInput, Refused
from qtop.masking import is_secret_name
from qtop.model import JobRequest
from qtop.stores import Store, open_store
from qtop.stores.records import NewJobs, TaskSpec
from qtop.targets import Target, resolve_target
from qtop.text import parse_duration

P = ParamSpec("P")
R = TypeVar("R")


class Engine:
    """A store and the tasks that run on it. Safe across threads and forks; it connects at first use."""

    # In a worker: its supervisor's settings and target, which stand in for the files and the environment.
    inherited: ClassVar[tuple[Settings, Target] | None] = None

    def __init__(self, target: str | os.PathLike[str] | None = None) -> None:
        self.settings, default = self.inherited or (load_settings(), None)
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
        self, /, *, name: str | None = None, **options: Unpack[TaskOptions]
    ) -> Callable[[Callable[P, R]], "Task[P, R]"]: ...

    def task(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        **options: Unpack[TaskOptions],
    ) -> Any:
        """Make a function, plain or async, a task. Its name is the function's, unless given."""

        def register(function: Callable[P, R]) -> "Task[P, R]":
            if not callable(function):
                raise BadInput('engine.task takes its options by keyword, as in @engine.task(name="send").')
            task = Task(self, function, name or getattr(function, "__name__", ""), options)
            if task.name in self.tasks:
                raise BadInput(
                    f"Two tasks are named '{task.name}'. Give one another: @engine.task(name=...)."
                )
            self.tasks[task.name] = task
            return task

        return register if function is None else register(function)

    def enqueue(self, task: str, *args: object) -> int:
        """Request a task by name: a command task, or one that a worker has published."""
        specs = known_tasks(self.store.roster.published_tasks(), self.settings) | {
            name: each.spec for name, each in self.tasks.items()
        }
        return self.store.intake.add(new_jobs([JobRequest(task, list(args))], specs))[0].ids[0]

    def close(self) -> None:
        if store := self.__dict__.pop("store", None):
            store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()


class Task(Generic[P, R]):
    """Calling it runs the function here and now; the methods have a worker run it, and return job ids."""

    def __init__(self, engine: Engine, function: Callable[P, R], name: str, options: TaskOptions) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise BadInput(f"Task '{name}' is a generator, whose body would never run.")
        functools.update_wrapper(self, function, updated=())
        self.engine, self.function, self.name = engine, function, name
        # A decorator may supply arguments of its own, so only the outermost function says how many to give.
        self._signature = inspect.signature(function, follow_wrapped=not inspect.isfunction(function))
        every, positional = self._signature.parameters.values(), _positional(self._signature)
        declared = _positional(inspect.signature(function))
        names = tuple(each.name for each in declared)
        if declared != positional:  # They may be one place out, and a secret must be masked either way.
            names = tuple(
                then if is_secret_name(then) else name
                for name, then in zip(names, (*names[1:], ""), strict=False)
            )
        self.spec = TaskSpec(
            options_for(name, "python", engine.settings.engine, names, **options),
            least_args=sum(each.default is each.empty for each in positional),
            most_args=None if any(each.kind == each.VAR_POSITIONAL for each in every) else len(positional),
            arg_types=tuple(_type_name(each.annotation) for each in declared),
        )
        self._needs_keywords = any(
            each.kind == each.KEYWORD_ONLY and each.default is each.empty for each in every
        )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __reduce__(self) -> str:
        """Pickles by name, as the function that it stands in for would."""
        return self.function.__qualname__

    def enqueue(self, *args: P.args, **kwargs: P.kwargs) -> int:
        payload = self._payload(args, kwargs)
        return self.engine.store.intake.add_one(self.spec.options, payload)

    def schedule(self, delay: float | str | timedelta, /, *args: P.args, **kwargs: P.kwargs) -> int:
        """Run it after `delay`: seconds, or text such as "10m"."""
        seconds = delay.total_seconds() if isinstance(delay, timedelta) else delay
        return self._add([self._payload(args, kwargs)], parse_duration(seconds))[0]

    def enqueue_many(self, calls: Iterable[Sequence[Any]]) -> list[int]:
        """One job for each tuple of arguments: all of them or none."""
        given = list(calls)
        if not all(issubclass(kind, tuple | list) for kind in set(map(type, given))):
            raise BadInput(f"{self.name}.enqueue_many takes a tuple of arguments for each job: [(a,), (b,)].")
        for args in {len(args): args for args in given}.values():
            self._payload(args, {})
        return self._add(
            payloads.encode_many(self.name, list(map(list, given)), sort=self.spec.options.coalesce)
        )

    def _add(self, encoded: list[str], delay_s: float | None = None) -> list[int]:
        return self.engine.store.intake.add([NewJobs(self.spec.options, encoded, delay_s)])[0].ids

    def _payload(self, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
        spec = self.spec
        if kwargs or self._needs_keywords:
            try:
                bound = self._signature.bind(*args, **kwargs)
            except TypeError as error:
                raise BadInput(f"Wrong arguments for '{self.name}': {error}.") from None
            args, kwargs = bound.args, bound.kwargs
        elif len(args) != spec.least_args:
            check_count(spec, len(args))
        return payloads.encode(self.name, list(args), kwargs, sort=spec.options.coalesce)


def _with_access_of(supervisors: Target, own: Target) -> Target:
    token_file, ca_file = own.token_file or supervisors.token_file, own.ca_file or supervisors.ca_file
    return replace(own, credential=supervisors.credential, token_file=token_file, ca_file=ca_file)


def _positional(signature: inspect.Signature) -> list[inspect.Parameter]:
    return [each for each in signature.parameters.values() if each.kind <= each.POSITIONAL_OR_KEYWORD]


def _type_name(annotation: object) -> str:
    spelled = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    found = re.fullmatch(
        r"(?:optional\[)?(int|float|bool|list|dict)(?:\[.*\])?(?:\]| \| none)?",
        spelled.lower().replace("typing.", ""),
    )
    return found[1] if found else ""

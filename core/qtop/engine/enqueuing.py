"""The ways to ask for a run of a Python task."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Generic, ParamSpec

from msgspec import Struct
from msgspec.structs import replace

from qtop.config.task_options import checked_option
from qtop.durations import parse_delay
from qtop.engine import payloads
from qtop.engine.arguments import check_count
from qtop.engine.lock_keys import lock_key
from qtop.errors import BadInput
from qtop.stores.records import JobOptions, NewJobs

if TYPE_CHECKING:
    from qtop.engine.api import Task

P = ParamSpec("P")


class Placement(Struct, frozen=True):
    """What `using` has set, besides options."""

    delay_s: float | None = None
    due_at: float | None = None
    connection: object = None


_AS_USUAL = Placement()


class Enqueuer(Generic[P]):
    """Each method returns job ids."""

    def __init__(self, task: "Task[P, Any]", options: JobOptions, placement: Placement = _AS_USUAL) -> None:
        self._task, self._options, self._placement = task, options, placement
        self._is_plain = placement == _AS_USUAL and not (options.coalesce or options.lock_by_argument)
        self._usual_types: tuple[type, ...] | None = None  # Arguments of these types are known to be fine.

    def using(
        self,
        *,
        at: datetime | None = None,
        delay: float | str | timedelta | None = None,
        priority: int | None = None,
        queue: str | None = None,
        connection: object = None,
    ) -> "Enqueuer[P]":
        """The same task, for jobs that differ in this way. `connection` is the caller's psycopg one."""
        given = {"priority": priority, "queue": queue}
        changes = {name: checked_option(name, value) for name, value in given.items() if value is not None}
        placement = self._placement
        if at is not None and (delay is not None or not isinstance(at, datetime)):
            raise BadInput("using takes a datetime as at=, or a delay as delay=, and not both.")
        if at is not None or delay is not None:
            placement = replace(
                placement, due_at=at and at.timestamp(), delay_s=None if delay is None else parse_delay(delay)
            )
        if connection is not None:
            placement = replace(placement, connection=connection)
        return Enqueuer(
            self._task, replace(self._options, **changes) if changes else self._options, placement
        )

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> int:
        task = self._task
        if not self._is_plain:
            return task.engine.add(self._jobs([self._checked(args, kwargs)]), self._placement.connection)[0]
        types = tuple(map(type, args))
        if kwargs or types != self._usual_types or not (payload := payloads.encode_scalars(args)):
            payload = payloads.encode(task.name, *self._checked(args, kwargs))
            if not kwargs and payloads.are_scalars(args) and task.types.leaves_as_given(args):
                self._usual_types = types
        return task.engine.store.enqueue.add_one(self._options, payload)

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> int:
        """It never blocks the event loop."""
        jobs = self._jobs([self._checked(args, kwargs)])
        return (await self._task.engine.aadd(jobs, self._placement.connection))[0]

    def schedule(self, delay: float | str | timedelta, /, *args: P.args, **kwargs: P.kwargs) -> int:
        """Run it after `delay`: seconds, or text such as "10m"."""
        return self.using(delay=parse_delay(delay)).enqueue(*args, **kwargs)

    def enqueue_many(self, calls: Iterable[Sequence[Any]]) -> list[int]:
        """One job for each tuple of arguments: all of them or none."""
        given, task = list(calls), self._task
        if not all(issubclass(kind, tuple | list) for kind in set(map(type, given))):
            raise BadInput(f"{task.name}.enqueue_many takes a tuple of arguments for each job: [(a,), (b,)].")
        if self._options.is_exclusive:
            jobs = self._jobs([self._checked(args, {}) for args in given])
        else:
            for args in {len(args): args for args in given}.values():
                self._checked(args, {})
            lists = task.types.many_to_json(given)
            jobs = self._placed(payloads.encode_many(task.name, lists))
        return task.engine.add(jobs, self._placement.connection)

    def _checked(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Keywords stay keywords, so that they arrive by name whatever a deploy does to the function."""
        task = self._task
        if kwargs or task.parameters.needs_keywords:
            task.parameters.bind(task.name, args, kwargs)
        elif len(args) != task.spec.least_args:
            check_count(task.spec, len(args))
        return task.types.to_json(args, kwargs)

    def _jobs(self, calls: list[tuple[list[Any], dict[str, Any]]]) -> NewJobs:
        task, parameters = self._task, self._task.parameters
        jobs = self._placed([payloads.encode(task.name, *call) for call in calls])
        if self._options.coalesce:
            bound = [parameters.bind(task.name, *call) for call in calls]
            jobs.normal_forms = [
                payloads.encode(task.name, list(each.args), each.kwargs, sort=True) for each in bound
            ]
        if self._options.lock_by_argument:
            jobs.lock_keys = [lock_key(task.spec, parameters.names_for(*call), *call) for call in calls]
        return jobs

    def _placed(self, encoded: list[str]) -> NewJobs:
        return NewJobs(self._options, encoded, self._placement.delay_s, self._placement.due_at)

"""engine.testing(): a store that lasts for one test, and its jobs, run on the test's own thread."""

import asyncio
import itertools
import tempfile
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from contextvars import copy_context

from msgspec.structs import replace

from qtop.engine.api import Engine
from qtop.engine.calling import callable_for, completed
from qtop.engine.current import CurrentJob, Lookup, Retry, progress_json, request_in
from qtop.engine.follow_ups import add_follow_ups
from qtop.engine.tasks import known_tasks
from qtop.model import Job, JobFilter, State
from qtop.output import Chunk
from qtop.stores import Store, open_store
from qtop.stores.records import AttemptResult, Call, Claim, ClaimRequest, Report, implementations
from qtop.targets import resolve_target

_WORKER = "test"
_NEXT_RUN_S = 60


@contextmanager
def testing(engine: Engine) -> Iterator["TestQueue"]:
    with tempfile.TemporaryDirectory(prefix="qtop-test-") as folder:
        target = resolve_target(f"{folder}/jobs.db", engine.settings)
        real, was_testing = vars(engine).pop("store", None), engine.is_testing
        with closing(
            open_store(target, replace(engine.settings.engine, sync="normal"), create=True)
        ) as store:
            engine.store, engine.is_testing = store, True
            try:
                yield TestQueue(engine, store)
            finally:
                vars(engine).pop("store", None)
                engine.is_testing = was_testing
                if real:
                    engine.store = real


class TestQueue:
    __test__ = False  # For pytest, which would collect it.

    def __init__(self, engine: Engine, store: Store) -> None:
        self._engine, self._store, self._tokens = engine, store, itertools.count(1)

    @property
    def jobs(self) -> list[Job]:
        """Those that have yet to run, in the order in which they were added. Nothing is masked."""
        return [self._store.job.existing(each) for each in self._ids("scheduled", "pending")]

    def run(self) -> None:
        """Runs every Python job that waits, whatever its time, and those that they add for now.

        The first failure makes its job dead, and is raised.
        """
        store = self._store
        store.admin.run_now(self._ids("scheduled"), _WORKER)
        while claim := self._claim():
            self._run(claim)

    def _ids(self, *states: State) -> list[int]:
        return self._store.jobs.ids(JobFilter(states))

    def _claim(self) -> Claim | None:
        tasks = implementations([task.spec for task in self._engine.tasks.values()])
        request = ClaimRequest(
            worker=_WORKER, token=next(self._tokens), tasks=tasks, queues=None, obeys_rates=False
        )
        self._store.dispatch.promote_due()
        return self._store.dispatch.exchange([], [request]).claims.get(_WORKER)

    def _run(self, claim: Claim) -> None:
        (job,), began = claim.jobs, time.monotonic()
        options, call = claim.lanes[job.lane], Call.of(job.payload)
        result = AttemptResult(job_id=job.id, state="processed", attempts=job.attempts + 1)

        def report(done: float, total: float | None, message: str) -> None:
            result.progress = progress_json(done, total, message)

        def call_task() -> object:
            Lookup.in_test.set(CurrentJob(job.id, options.task, options.queue, result.attempts, report))
            function = callable_for(self._engine.tasks[options.task], options, _wait)
            return completed(function(*call.args, **call.kwargs), _wait)

        try:
            returned = _outside_any_loop(call_task)
            result.result, result.requests = str(returned) if options.result else None, options.on_success
        except BaseException as error:
            if not isinstance(retry := request_in(error), Retry):
                text = "".join(traceback.format_exception(error))
                result.state, result.error = "dead", traceback.format_exception_only(error)[-1].strip()
                result.output, result.requests = [Chunk(0, len(text), text)], options.on_failure
                raise
            # Far enough off to wait for the next `run`, or a job that always retries would never end.
            result.state, result.attempts = "scheduled", job.attempts
            result.retry_in_s = max(_NEXT_RUN_S, options.retry_delay if retry.after is None else retry.after)
        finally:
            result.running_s = time.monotonic() - began
            self._record(Report(worker=_WORKER, token=claim.token, results=[result]))

    def _record(self, report: Report) -> None:
        own = {name: task.published for name, task in self._engine.tasks.items()}
        add_follow_ups([report], lambda: known_tasks({}, self._engine.settings) | own)
        self._store.dispatch.exchange([report], [])


def _wait(awaitable: Awaitable[object]) -> object:
    async def awaited() -> object:
        return await awaitable

    return asyncio.run(awaited())


def _outside_any_loop(call: Callable[[], object]) -> object:
    """On the test's own thread, unless the test is async."""
    context, loop = copy_context(), None
    with suppress(RuntimeError):
        loop = asyncio.get_running_loop()
    if loop is None:
        return context.run(call)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(context.run, call).result()

"""Starts a supervisor: finds its store, takes its lock, and clears up after it."""

import gc
import time
from collections.abc import Callable
from contextlib import ExitStack, closing

from msgspec.structs import replace

from qtop.engine.brief import Brief
from qtop.engine.locks import take_lock
from qtop.engine.logs import log
from qtop.engine.pool import Pool
from qtop.engine.shift import Shift
from qtop.engine.signals import Signals
from qtop.engine.specs import checked_name, unknown_task
from qtop.engine.supervisor import Supervisor
from qtop.errors import BadInput, QtopError, Refused
from qtop.stores import Store, open_store
from qtop.targets import Target
from qtop.text import plural

_STORE_PATIENCE_S = 1
# A killed predecessor's watchdog holds the lock for a moment longer.
_LOCK_PATIENCE_S = 0.25


class AlreadyRunning(QtopError):
    """A supervisor of that name is at work on this host and store."""


def supervise(brief: Brief, on_ready: Callable[[], object] = lambda: None) -> list[str]:
    """Takes over this process's signals and children. For `caught_up`, returns a line for each failure."""
    setup, catches_up = brief.worker_setup(), brief.until == "caught_up"
    pool = Pool(checked_name(brief.name, "worker"), setup, brief.log_file)
    pool.replaces_workers = brief.until != "retired"
    pool.failures = [] if catches_up else None
    with ExitStack() as stack:
        signals = stack.enter_context(closing(Signals()))
        stack.callback(pool.close)
        target = _target_of_app(pool, signals) if setup.app else brief.target
        if target is None:
            return []
        if target.read_only or brief.target.read_only:
            raise Refused(f"Cannot run jobs: {target.label} is open read-only.")
        creates = target.is_default or not catches_up
        store = open_store(target, setup.settings.engine, create=creates, patience_s=_STORE_PATIENCE_S)
        stack.callback(store.close)
        due_by = store.dispatch.now() if catches_up else None
        pool.guard(None if brief.is_extra else _lock_of_name(store, brief.name))
        # Replacements keep to this store, even if the app's code comes to name another.
        pool.setup = replace(setup, target=replace(target, credential=setup.target.credential))
        pool.setup.overrides_app, pool.size = True, setup.settings.engine.workers
        supervisor = Supervisor(store, pool, sets_maximum=not brief.is_extra, due_by=due_by)
        stack.callback(supervisor.close)
        log.info("Using %s", target.label)
        gc.freeze()  # Or each large batch sets off a search of everything imported.
        Shift(supervisor, brief, signals).run(on_ready)
        if pool.failures is None:
            return []
        return pool.failures + (
            ["Stopped before every job was run."] if signals.stops else _left_undone(supervisor)
        )


def _target_of_app(pool: Pool, signals: Signals) -> Target | None:
    """Only a worker imports the app, so that no stale code lives on in the supervisor. None if stopped."""
    while not signals.stops:
        pool.tend(time.monotonic())
        if pool.wait(time.monotonic() + 1, [signals.file]):
            signals.drain()
            pool.reap(time.monotonic())
        if pool.load_fault:
            raise BadInput(pool.load_fault)
        for child in pool.children.values():
            if child.hello:
                return child.hello.target
    return None


def _lock_of_name(store: Store, name: str) -> int:
    if (lock := take_lock(store.database.lock_folder(), name, _LOCK_PATIENCE_S)) is None:
        label = store.database.target.label
        raise AlreadyRunning(f"'{name}' is already at work on {label}. For another, use --name.")
    return lock


def _left_undone(supervisor: Supervisor) -> list[str]:
    setup = supervisor.pool.setup
    known, only = [spec.options.task for spec in supervisor.tasks], setup.settings.engine.queues
    hint = "" if setup.app else " If it is a Python task: qtop run MODULE:ENGINE"
    return [
        f"{plural(share.pending, 'job')} not run: {unknown_task(share.task, known)}{hint}"
        for queue in supervisor.store.survey.snapshot().queues
        if not queue.paused and (not only or queue.name in only)
        for share in queue.tasks or ()
        if not share.served and share.task not in known
    ]

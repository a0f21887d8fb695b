"""Starts a supervisor: finds its store, takes its locks, and clears up after it."""

import gc
import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from msgspec.structs import replace

from qtop.config.types import checked_name
from qtop.engine.ipc import Setup
from qtop.engine.requests import unknown_task
from qtop.engine.supervisor.lifecycle import Lifecycle
from qtop.engine.supervisor.locks import Lock, LockFolder
from qtop.engine.supervisor.logs import log
from qtop.engine.supervisor.loop import Loop
from qtop.engine.supervisor.options import SupervisorOptions
from qtop.engine.supervisor.pool import Pool
from qtop.engine.supervisor.signals import Signals
from qtop.errors import BadInput, QtopError, Refused
from qtop.stores import Store, open_store
from qtop.stores.records import implementations
from qtop.targets import Target
from qtop.text import plural

_STORE_LOCK_TIMEOUT_S = 1
_LOCK_FILE_TIMEOUT_S = 0.25


class AlreadyRunning(QtopError):
    """A supervisor of that name is at work on this host and store."""


def supervise(options: SupervisorOptions, on_ready: Callable[[], object] = lambda: None) -> list[str]:
    """Takes over this process's signals and children. For `caught_up`, returns a line for each failure."""
    checked_name(options.name, "worker")
    setup, catches_up = options.worker_setup(), options.until == "caught_up"
    failures: list[str] = []

    def on_failure(line: str) -> None:
        log.warning("%s", line)
        if catches_up:
            failures.append(line)

    with ExitStack() as stack:
        signals = stack.enter_context(closing(Signals()))
        pool = stack.enter_context(closing(Pool(options, setup, on_failure)))
        target = _target_of_app(pool, signals) if setup.settings.engine.app else options.target
        if target is None:
            return []
        if target.read_only or options.target.read_only:
            raise Refused(f"Cannot run jobs: {target.label} is open read-only.")
        store = stack.enter_context(
            closing(_open(target, setup, may_create=target.is_default or not catches_up))
        )
        locks = LockFolder(store.database.lock_folder())
        if not options.is_on_demand and not catches_up:
            stack.callback(_lock_of_name(locks, options.name, target).remove)
        locks.remove_released(kept=[each.id for each in store.workers.supervisors()])
        supervisor_id = f"{os.uname().nodename}:{os.getpid()}:{os.urandom(3).hex()}"
        own_lock = locks.take(supervisor_id, _LOCK_FILE_TIMEOUT_S)
        assert own_lock
        pool.share_lock_with_watchdog(own_lock.descriptor)
        pool.configure(_pinned_to(target, setup))
        loop = stack.enter_context(closing(Loop(store, pool, locks, options, supervisor_id)))
        log.info("Using %s", target.label)
        gc.freeze()  # Or each large batch sets off a search of everything imported.
        Lifecycle(store, pool, loop, options, signals).run(on_ready)
        with suppress(QtopError):  # If it cannot say that it stopped, others will take it to have crashed.
            store.workers.remove_supervisor(supervisor_id)
            own_lock.remove()
        log.info("Stopped")
        if catches_up:
            failures += (
                ["Stopped before every job was run."] if signals.stop_requests else _left_undone(store, pool)
            )
    return failures


def _target_of_app(pool: Pool, signals: Signals) -> Target | None:
    """Only a worker imports the app, so that no stale code lives on in the supervisor. None if stopped."""
    has_warned = False
    while not signals.stop_requests:
        pool.step(time.monotonic())
        if pool.load_fault:
            raise BadInput(pool.load_fault)
        if pool.start_fault and not has_warned:
            log.warning("No job can run yet: %s", pool.start_fault)
            has_warned = True
        if pool.wait(time.monotonic() + 1, [signals.descriptor]):
            signals.drain()
            pool.reap()
        if pool.loaded:
            return pool.loaded.target
    return None


def _open(target: Target, setup: Setup, *, may_create: bool) -> Store:
    store = open_store(target, setup.settings.engine, create=may_create, lock_timeout_s=_STORE_LOCK_TIMEOUT_S)
    store.migrate_if_old()
    return store


def _pinned_to(target: Target, setup: Setup) -> Setup:
    """Later workers keep to this store, even if the app comes to name another, or its release is deleted."""
    address = os.path.realpath(target.address) if target.kind == "sqlite" else target.address
    pinned = replace(target, address=address, credential=setup.target.credential)
    return replace(setup, target=pinned, overrides_app=True)


def _lock_of_name(locks: LockFolder, name: str, target: Target) -> Lock:
    # Containers that share a volume are separate hosts, even if they share a host name too.
    namespace = Path("/proc/self/ns/pid")
    host = f"{os.uname().nodename} {namespace.stat().st_ino if namespace.exists() else ''}"
    if (lock := locks.take(f"{host} {name}", _LOCK_FILE_TIMEOUT_S)) is None:
        raise AlreadyRunning(f"'{name}' is already at work on {target.label}. For another, use --name.")
    return lock


def _left_undone(store: Store, pool: Pool) -> list[str]:
    known, only = implementations(pool.tasks), pool.settings.queues
    undone: Counter[str] = Counter()
    for options, jobs in store.snapshots.unserved_jobs().items():
        if (not only or options.queue in only) and not options.is_among(known):
            undone[options.full_name if options.task in known else options.task] += jobs
    hint = "" if pool.settings.app else " If it is a Python task: qtop run MODULE:ENGINE"
    reasons = {task: f"{unknown_task(task, list(known))}{hint}" for task in undone}
    for task in pool.loaded.left_out if pool.loaded else ():
        reasons[task] = f"Only root, the store's owner or its `user` may run '{task}'."
    return [f"{plural(jobs, 'job')} not run: {reasons[task]}" for task, jobs in undone.items()]

"""Starts a supervisor, and runs it until it is told to stop or has nothing left to do."""

import gc
import os
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from qtop.actions import operator
from qtop.config import load_settings
from qtop.engine.link import Setup
from qtop.engine.locks import take_lock
from qtop.engine.logs import log
from qtop.engine.pool import Pool
from qtop.engine.signals import Signals
from qtop.engine.specs import checked_name, command_specs, unknown_task
from qtop.engine.supervisor import Supervisor
from qtop.engine.trust import refuse_exposed_settings
from qtop.errors import BadInput, QtopError, Refused, Unavailable
from qtop.stores import open_store
from qtop.stores.records import Note
from qtop.targets import Target
from qtop.text import plural

_STORE_PATIENCE_S = 1
# A killed predecessor's watchdog holds the lock for a moment longer.
_LOCK_PATIENCE_S = 0.25
_LAST_REPORTS_S = 10


class AlreadyRunning(QtopError):
    """A supervisor of that name is at work on this host and store."""


class Brief(Struct, kw_only=True):
    """What a supervisor is asked to do. Parts left as None follow `[engine]` in the settings."""

    target: Target
    overrides_app: bool = False  # Whether the target stands even if the app's engine names another.
    name: str = "worker"
    # When to stop, besides at a signal: when nothing is due; when what was due at the start is done;
    # or at the end of the first worker's lifetime.
    until: Literal["stopped", "idle", "caught_up", "retired"] = "stopped"
    is_extra: bool = False  # It lends a hand: it needs no lock, and does not raise the maximum.
    app: str | None = None
    workers: int | None = None
    queues: list[str] | None = None
    lifetime: float | None = None
    log_file: str | None = None


def supervise(brief: Brief, on_ready: Callable[[], object] = lambda: None) -> list[str]:
    """Takes over this process's signals and children. For `caught_up`, returns a line for each failure."""
    setup = _setup(brief)
    pool = Pool(checked_name(brief.name, "worker"), setup, brief.log_file)
    pool.replaces_workers = brief.until != "retired"
    pool.failures = [] if brief.until == "caught_up" else None
    with ExitStack() as stack:
        signals = stack.enter_context(closing(Signals()))
        stack.callback(pool.close)
        target = _target_of_app(pool, signals) if setup.app else brief.target
        if target is None:
            return []
        if target.read_only or brief.target.read_only:
            raise Refused(f"Cannot run jobs: {target.label} is open read-only.")
        engine = setup.settings.engine
        store = open_store(target, engine, create=brief.until != "caught_up", patience_s=_STORE_PATIENCE_S)
        stack.callback(store.close)
        due_by = store.dispatch.now() if brief.until == "caught_up" else None
        if due_by and target.is_default:
            store.database.create()
        lock = (
            None if brief.is_extra else take_lock(store.database.lock_folder(), brief.name, _LOCK_PATIENCE_S)
        )
        if lock is None and not brief.is_extra:
            raise AlreadyRunning(
                f"'{brief.name}' is already at work on {target.label}. For another, use --name."
            )
        # Replacements keep to this store, even if the app's code comes to name another.
        pool.setup = replace(
            setup, target=replace(target, credential=setup.target.credential), overrides_app=True
        )
        pool.guard(lock)
        pool.size = engine.workers
        supervisor = stack.enter_context(
            closing(Supervisor(store, pool, sets_maximum=not brief.is_extra, due_by=due_by))
        )
        log.info("Using %s", target.label)
        _announce(
            pool, brief, "start", f"Started {plural(engine.workers, 'worker')} as process {os.getpid()}"
        )
        gc.freeze()  # Or each large batch sets off a search of everything imported.
        _run(supervisor, brief, signals, on_ready)
        log.info("Stopped")
        return [] if pool.failures is None else pool.failures + _left_undone(supervisor, signals)


def _setup(brief: Brief) -> Setup:
    settings = load_settings()
    refuse_exposed_settings(settings.files)
    command_specs(settings)
    asked = {name: getattr(brief, name) for name in ("app", "workers", "queues", "lifetime")}
    engine = replace(settings.engine, **{name: value for name, value in asked.items() if value is not None})
    for queue in engine.queues:
        checked_name(queue, "queue")
    target = replace(brief.target, credential=os.environ.get("QTOP_TOKEN", "").strip() or None)
    return Setup(replace(settings, engine=engine, files=[]), target, brief.overrides_app, engine.app)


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


def _run(supervisor: Supervisor, brief: Brief, signals: Signals, on_ready: Callable[[], object]) -> None:
    pool, stop_jobs_at, is_ready = supervisor.pool, float("inf"), False
    while pool.size or pool.children or not supervisor.is_settled:
        supervisor.turn(signals)
        now = time.monotonic()
        if not is_ready and supervisor.tasks and not supervisor.fault:
            is_ready = True
            on_ready()
        if pool.load_fault and not pool.children and brief.until != "stopped":
            raise BadInput(pool.load_fault)
        if signals.asks_reload and not supervisor.is_draining:
            signals.asks_reload = False
            _reload(supervisor, brief)
        if signals.asks_suspend:
            signals.asks_suspend = False
            _suspend(pool)
        leaves_when_done = brief.until in ("idle", "caught_up")
        if not supervisor.is_draining and (
            signals.stops or not pool.size or (leaves_when_done and supervisor.has_nothing_left())
        ):
            grace = pool.setup.settings.engine.grace
            if signals.stops:
                _announce(pool, brief, "stop", f"Stopping: running jobs have {grace:g}s to finish")
            supervisor.is_draining, pool.size, stop_jobs_at = True, 0, now + grace
            pool.tend(now)
        if signals.stops > 1:
            stop_jobs_at = min(stop_jobs_at, now)
        if now >= stop_jobs_at:
            for child in pool.children.values():
                child.stop_job("shutdown")
        if supervisor.fault and supervisor.is_draining and not pool.children:
            if not any(report.token for report in pool.reports):
                return
            if now > stop_jobs_at + _LAST_REPORTS_S:
                raise Unavailable(f"{supervisor.fault} Jobs whose results went unrecorded will run again.")


def _suspend(pool: Pool) -> None:
    """Ctrl-Z. Jobs must not run on with nobody to beat for them."""
    pool.signal_all(signal.SIGSTOP)
    os.kill(os.getpid(), signal.SIGSTOP)
    pool.signal_all(signal.SIGCONT)


def _reload(supervisor: Supervisor, brief: Brief) -> None:
    pool = supervisor.pool
    try:
        settings = _setup(brief).settings
    except QtopError as error:
        log.error("%s The settings stay as they were.", error)
        return
    pool.setup = replace(pool.setup, settings=settings, app=settings.engine.app)
    pool.size = settings.engine.workers
    supervisor.store.database.syncs = settings.engine.sync == "full"
    pool.retire_all()
    _announce(pool, brief, "reload", "Reloaded the settings: each worker is replaced after its current job")


def _announce(pool: Pool, brief: Brief, action: str, message: str) -> None:
    log.info("%s", message)
    if brief.until == "stopped":  # The others come and go every minute.
        pool.note(Note(operator(), action, f"supervisor {brief.name}: {message}"))


def _left_undone(supervisor: Supervisor, signals: Signals) -> list[str]:
    if signals.stops:
        return ["Stopped before every job was run."]
    known, only = (
        [spec.options.task for spec in supervisor.tasks],
        supervisor.pool.setup.settings.engine.queues,
    )
    hint = "" if supervisor.pool.setup.app else " If it is a Python task: qtop run MODULE:ENGINE"
    return [
        f"{plural(share.pending, 'job')} not run: {unknown_task(share.task, known)}{hint}"
        for queue in supervisor.store.survey.snapshot().queues
        if not queue.paused and (not only or queue.name in only)
        for share in queue.tasks or ()
        if not share.served and share.task not in known
    ]

"""Keeps worker processes running, and gathers what they have to report. It never touches the store."""

import os
import select
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from qtop.config import EngineSettings
from qtop.engine.ipc import Loaded, Setup
from qtop.engine.processes import signal_session
from qtop.engine.supervisor.batch_sizing import BatchSizing
from qtop.engine.supervisor.concurrent_process import ConcurrentProcess
from qtop.engine.supervisor.duty import NEVER
from qtop.engine.supervisor.logs import log
from qtop.engine.supervisor.options import SupervisorOptions
from qtop.engine.supervisor.places import Place
from qtop.engine.supervisor.releases import Releases
from qtop.engine.supervisor.retirement import Retirement, staggered
from qtop.engine.supervisor.serial_process import SerialProcess
from qtop.engine.supervisor.watchdog import Watchdog
from qtop.engine.supervisor.worker_process import WorkerProcess
from qtop.stores.records import Claim, LogEntry, Report, TaskSpec

_STABLE_AFTER_S = 10
_SLOW_LOAD_S = 30


class PoolEvents(Struct):
    """What the store has yet to be told."""

    reports: list[Report] = []
    log: list[LogEntry] = []
    departed: list[str] = []
    workers_changed: bool = False


class Pool:
    """Others read its attributes, but only its own methods change them."""

    def __init__(self, options: SupervisorOptions, setup: Setup, on_failure: Callable[[str], None]) -> None:
        self.setup = setup
        self.workers: list[WorkerProcess] = []
        self.batch_sizing = BatchSizing()
        self.loaded: Loaded | None = None  # By the latest worker that could load.
        self.load_fault: str | None = None
        self._options, self._on_failure = options, on_failure
        self._releases = Releases(setup.settings.engine.app)
        self._watchdog = Watchdog(self._releases)
        self._has_watchdog = True
        self._places: dict[tuple[int, bool], Place] = {}
        self._place_of: dict[WorkerProcess, Place] = {}
        self._wants_worker_apart = False
        self._queues_of_tasks: frozenset[str] = frozenset()
        self._retirement = Retirement(self._place_of)
        self._is_load_slow = False
        self.size = 1
        self._is_shutting_down = False
        self._events = PoolEvents()

    @property
    def settings(self) -> EngineSettings:
        return self.setup.settings.engine

    @property
    def tasks(self) -> list[TaskSpec]:
        return self.loaded.tasks if self.loaded else []

    @property
    def queues(self) -> frozenset[str]:
        """Those that the workers serve."""
        return frozenset(self.settings.queues) or self._queues_of_tasks

    @property
    def start_fault(self) -> str | None:
        """Why workers do not start, if that is failing or is so slow that none can take a job."""
        is_stalled = self._is_load_slow and not any(
            each.takes_work or each.job_count for each in self.workers
        )
        return self.load_fault or (
            f"the app has been loading for over {_SLOW_LOAD_S}s" if is_stalled else None
        )

    @property
    def is_busy(self) -> bool:
        return any(worker.job_count for worker in self.workers)

    @property
    def extra_workers(self) -> int:
        """Besides those that the settings ask for."""
        return sum(place.is_apart or place.worker is not worker for worker, place in self._place_of.items())

    def is_apart(self, worker: WorkerProcess) -> bool:
        return self._place_of[worker].is_apart

    def room_of(self, worker: WorkerProcess) -> int:
        return self._place_of[worker].room_of(worker)

    def idle_workers(self) -> list[WorkerProcess]:
        """Those with a free slot."""
        # One that is due to be replaced takes no job, unless no replacement can be had.
        old_will_do = self.load_fault or self._is_load_slow
        return [
            each
            for each in self.workers
            if each.takes_work
            and each.job_count < self.room_of(each)
            and not each.frozen_at
            and (old_will_do or not self._retirement.is_outdated(each))
        ]

    def want_worker_apart(self, is_wanted: bool) -> None:
        """Whether one should stand ready for a job that needs a worker to itself."""
        self._wants_worker_apart = is_wanted

    def take_events(self) -> PoolEvents:
        events, self._events = self._events, PoolEvents()
        return events

    def configure(self, setup: Setup) -> None:
        """For workers that start from now on."""
        self.setup = setup

    def resize(self, size: int) -> None:
        self.size = size

    def shut_down(self) -> None:
        self.size, self._is_shutting_down = 0, True
        for worker in self.workers:
            worker.on_shutdown()

    def replace_all(self) -> None:
        """Each after its current job. One goes first, and the others only if its replacement loads."""
        for place in self._places.values():
            place.restarts.reset()
        self._retirement.outdate_all()
        self.load_fault = None

    def follow_release(self) -> bool:
        """Moves to a new release and replaces the workers. False if there is none."""
        if has_moved := self._releases.follow():
            self.replace_all()
        return has_moved

    def share_lock_with_watchdog(self, lock: int) -> None:
        self._watchdog.restart(lock)

    def assign(self, worker: WorkerProcess, claim: Claim | None) -> None:
        worker.assign(claim, may_be_replaced=time.monotonic() >= self._place_of[worker].replacements.until)
        if claim:
            self._watchdog.watch(worker.pid, worker.kill_after)

    def signal_all(self, number: int) -> None:
        for worker in self.workers:
            signal_session(worker.pid, number)

    def wait(self, until: float, others: list[int]) -> list[int]:
        """Serve the workers' sockets until something happens. Returns those of `others` that are readable."""
        poll, by_descriptor = select.poll(), {worker.channel.fileno(): worker for worker in self.workers}
        for descriptor in others:
            poll.register(descriptor, select.POLLIN)
        for descriptor, worker in by_descriptor.items():
            until = min(until, worker.next_step_at)
            if worker.channel.is_open:
                poll.register(descriptor, worker.channel.awaited_events)
        ready = [descriptor for descriptor, _ in poll.poll(max(0, until - time.monotonic()) * 1000)]
        for worker in [by_descriptor[each] for each in ready if each in by_descriptor]:
            was_loading, tasks = worker.loaded is None, worker.tasks
            worker.receive()
            self._events.workers_changed |= worker.tasks is not tasks
            if was_loading and worker.loaded:
                self._on_loaded(worker.loaded)
        return [descriptor for descriptor in ready if descriptor not in by_descriptor]

    def reap(self) -> None:
        """Every child, so that a supervisor that is a container's first process reaps orphans too."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            except ChildProcessError:
                return
            if not pid:
                return
            worker = next((each for each in self.workers if each.pid == pid), None)
            has_exited = not (os.WIFSTOPPED(status) or os.WIFCONTINUED(status))
            if worker and has_exited:
                worker.on_exit(os.waitstatus_to_exitcode(status))
            elif worker:
                worker.on_frozen(time.monotonic() if os.WIFSTOPPED(status) else None)
            elif has_exited and pid == self._watchdog.pid:
                self._has_watchdog = False
            self._events.workers_changed |= worker is not None

    def step(self, now: float) -> None:
        """Collect results, enforce time limits, and start and dismiss workers."""
        if not self._has_watchdog:
            with suppress(OSError):  # The next step tries again.
                self._watchdog.restart()
                self._has_watchdog = True
        for worker, place in list(self._place_of.items()):
            self._step_worker(place, worker, now)
        is_slow = any(not each.loaded and now - each.started_at > _SLOW_LOAD_S for each in self.workers)
        self._events.workers_changed |= is_slow != self._is_load_slow
        self._is_load_slow = is_slow
        for place in self._places_to_fill():
            if place.worker is None and now >= place.restarts.until:
                self._start(place, now)

    def close(self) -> None:
        """If any worker is left, the watchdog ends it."""
        self._watchdog.close()

    def _places_to_fill(self) -> list[Place]:
        places = [self._place(number, is_apart=False) for number in range(self.size)]
        if self._wants_worker_apart and self.settings.concurrency > 1:
            apart = [self._place(number, is_apart=True) for number in range(self.size)]
            if all(each.worker.job_count or each.worker.is_leaving for each in apart if each.worker):
                places += [each for each in apart if each.worker is None][:1]
        return places

    def _place(self, number: int, *, is_apart: bool) -> Place:
        if (number, is_apart) not in self._places:
            self._places[number, is_apart] = Place(number, is_apart=is_apart)
        return self._places[number, is_apart]

    def _step_worker(self, place: Place, worker: WorkerProcess, now: float) -> None:
        was_taking_work = worker.takes_work
        self._events.reports += worker.take_reports(now, self.batch_sizing)
        worker.end_if_overdue(now)
        if worker.keeps_failing:
            worker.retire(place.replacements.until)
        # One that runs many jobs may never be without one, so it cannot wait for that.
        may_retire = not worker.is_leaving and (worker.concurrency > 1 or not worker.job_count)
        if may_retire and (
            worker.is_draining
            or place.number >= self.size
            or self._retirement.is_due(worker, now, self.size, app_loads=not self.load_fault)
        ):
            if worker.job_count:
                worker.drain()
            else:
                worker.dismiss()
        if worker.is_draining and worker is place.worker:
            place.vacate(now)
            place.draining.append(worker)
            self._events.workers_changed = True
        self._events.workers_changed |= worker.takes_work != was_taking_work
        if worker.is_leaving and worker.is_gone(now):
            self._remove(place, worker, now)

    def _on_loaded(self, loaded: Loaded) -> None:
        if loaded.left_out and not self.loaded:
            left_out = ", ".join(loaded.left_out)
            log.warning("Leaving these commands to root, the store's owner or their `user`: %s", left_out)
        self._queues_of_tasks = frozenset(spec.options.queue for spec in loaded.tasks).union(loaded.queues)
        self.loaded, self.load_fault, self._events.workers_changed = loaded, None, True

    def _start(self, place: Place, now: float) -> None:
        lifetime = staggered(self.settings.lifetime, place, self.size)
        if self._options.until == "lifetime":
            lifetime = NEVER  # The supervisor leaves at that age, and its workers with it.
        name, setup = f"{self._options.name}-{'solo-' * place.is_apart}{place.number + 1}", self.setup
        if place.is_apart:
            setup = replace(
                setup, settings=replace(setup.settings, engine=replace(self.settings, concurrency=1))
            )
        kind = SerialProcess if setup.settings.engine.concurrency == 1 else ConcurrentProcess
        try:
            worker = kind(name, setup, self._releases, self._options.log_file, lifetime, self._on_failure)
        except OSError as error:
            self._on_load_failure(place, f"Cannot start a worker: {error}.", now)
        else:
            place.worker, self._place_of[worker] = worker, place
            self.workers.append(worker)
            self._watchdog.watch(worker.pid, worker.kill_after)
        self._events.workers_changed = True

    def _remove(self, place: Place, worker: WorkerProcess, now: float) -> None:
        if worker is place.worker:
            place.vacate(now)
        else:
            place.draining.remove(worker)
        self.workers.remove(worker)
        del self._place_of[worker]
        self._watchdog.forget(worker.pid)
        jobs = worker.job_count
        reports = worker.last_reports()
        self._events.reports += reports
        self._events.departed.append(worker.id)
        self._events.workers_changed = True
        loss = None if self._is_shutting_down and not jobs else worker.loss
        if loss and not worker.loaded:
            self._on_load_failure(
                place, worker.fault or f"A worker ended as it loaded its tasks: {loss}.", now
            )
            return
        if loss:
            message = f"worker {worker.name} ({worker.id}): {loss}{f'; it had {jobs:,} jobs' * (jobs > 1)}"
            log.warning("Lost %s", message)
            blamed = reports[-1].results[-1].job_id if jobs == 1 and reports[-1].results else None
            self._events.log.append(LogEntry(self._options.name, "lost", message, "warning", blamed))
        # Where a job may have killed it, that job waits, and the place goes straight on to other work.
        if loss and not jobs and now - worker.started_at < _STABLE_AFTER_S:
            place.restarts.start(now)
        else:
            place.restarts.reset()

    def _on_load_failure(self, place: Place, fault: str, now: float) -> None:
        # Until a worker has loaded, a failure to load ends the supervisor, which then says why.
        if fault != self.load_fault and self.loaded:
            log.error("%s Trying again.", fault)
            self._events.log.append(LogEntry(self._options.name, "error", fault, "critical"))
        self.load_fault = fault
        place.restarts.start(now)

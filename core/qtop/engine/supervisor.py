"""The supervisor's loop. It alone talks to the store: it claims, reports and beats for its workers."""

import os
import random
import time
from contextlib import suppress

from qtop.engine import policy
from qtop.engine.assignment import Assignment
from qtop.engine.child import NEVER, Child
from qtop.engine.liveness import Liveness
from qtop.engine.logs import log
from qtop.engine.maintenance import Maintenance
from qtop.engine.pool import Pool
from qtop.engine.signals import Signals
from qtop.errors import QtopError
from qtop.stores import Store
from qtop.stores.records import Crew, Report, TaskSpec, Want

_IDLE_TICK_S = 0.1
_BUSY_TICK_S = 0.04
_LONG_BATCH = 200
_FIRST_RETRY_S = 0.05
_LONGEST_RETRY_S = 2


class Supervisor:
    def __init__(self, store: Store, pool: Pool, *, sets_maximum: bool, due_by: float | None = None) -> None:
        """With `due_by` it runs only jobs due by then, and by default those of any queue."""
        self.store, self.pool = store, pool
        self.fault: str | None = None
        self.tasks: list[TaskSpec] = []
        self.queues: list[str] = []
        self._id = f"{os.uname().nodename}:{os.getpid()}:{os.urandom(3).hex()}"
        self._sets_maximum, self._due_by = sets_maximum, due_by
        self._liveness = Liveness(store, pool, self._id)
        self._maintenance = Maintenance(store)
        self._listener = store.database.listen()
        self._published: Crew | None = None
        self._served: frozenset[str] | None = None
        self._tokens = random.Random()
        self._undelivered: set[int] = set()
        self._may_find_work = True
        self._listen_at = self._promote_at = self._reconcile_at = 0.0
        self._promoted_at = self._reconciled_at = 0.0
        self._retry_at, self._retry_delay_s = 0.0, _FIRST_RETRY_S

    def turn(self, signals: Signals) -> None:
        """Wait for something to happen, and deal with it."""
        has_idle = any(child.is_idle for child in self.pool.children.values())
        bell = self._listener.fileno() if has_idle and not self.fault else None
        ready = self.pool.wait(self._next_duty_at(), [signals.file, *([bell] if bell else [])])
        now = time.monotonic()
        if signals.file in ready:
            signals.drain()
            self.pool.reap(now)
        if signals.stops:
            self.pool.size = 0  # Idle workers are dismissed before they can be given more.
        self.pool.tend(now)
        if now >= self._retry_at:
            try:
                self._talk_to_store(now, was_rung=bell in ready)
                self._recover()
            except QtopError as error:
                self._back_off(error)

    @property
    def is_settled(self) -> bool:
        """Whether every worker is without a job, and the store knows it."""
        pool = self.pool
        return not (
            pool.reports or pool.departed or any(child.assignment for child in pool.children.values())
        )

    def has_nothing_left(self) -> bool:
        """Whether nothing is running, due, or about to be taken back from a lost worker."""
        loaded = next((child for child in self.pool.children.values() if child.hello), None)
        if not loaded or not self.is_settled or self.fault or self._may_find_work:
            return False
        if self._liveness.sees_orphans or self._maintenance.is_under_way:
            return False
        try:
            return not self.store.dispatch.has_work(self._want(loaded))
        except QtopError as error:
            self._back_off(error)
            return False

    def close(self) -> None:
        self._listener.close()

    def _next_duty_at(self) -> float:
        if self.fault:
            return min(self._retry_at, time.monotonic() + _IDLE_TICK_S)
        if self._may_find_work or self.pool.has_changed:
            return 0
        duties = self._listen_at, self._promote_at, self._reconcile_at, self._liveness.due_at
        return min(*duties, self._maintenance.due_at)

    def _talk_to_store(self, now: float, *, was_rung: bool) -> None:
        pool = self.pool
        if was_rung or now >= self._listen_at:
            self._listen(now)
        if pool.has_changed or now >= self._liveness.due_at:
            self._beat(now)
        if pool.reports or self._may_find_work:
            self._exchange()
        if now >= self._reconcile_at:
            self._reconcile(now)
        if now >= self._promote_at:
            wait_s = self.store.dispatch.promote_due()
            self._may_find_work |= wait_s == 0
            self._promoted_at, self._promote_at = now, NEVER if wait_s is None else now + wait_s
        if now >= self._maintenance.due_at:
            self._maintenance.step(pool.setup.settings.engine, now)

    def _listen(self, now: float) -> None:
        is_busy = any(child.assignment for child in self.pool.children.values())
        self._listen_at = now + (_BUSY_TICK_S if is_busy else _IDLE_TICK_S)
        if self._listener.heard():
            self._may_find_work = True
            self._check_timers_soon()
            if is_busy:
                self._reconcile_at = min(self._reconcile_at, self._reconciled_at + _BUSY_TICK_S)

    def _check_timers_soon(self) -> None:
        self._promote_at = min(self._promote_at, self._promoted_at + _BUSY_TICK_S)

    def _beat(self, now: float) -> None:
        pool, is_routine = self.pool, now >= self._liveness.due_at
        if pool.departed:
            self._trade(pool.reports, [])
        self._publish()
        # A replacement shows while it loads, so that recycling leaves no gap; but not after a failed load.
        self._liveness.beat(self.queues, shows_loading=bool(self.tasks) and not pool.load_fault)
        self._may_find_work |= pool.has_changed
        pool.has_changed = False
        if is_routine:
            self._may_find_work |= self._liveness.reclaim_orphans()
            self._reconcile_at = self._promote_at = now  # The wall clock may have stepped.

    def _publish(self) -> None:
        pool, settings = self.pool, self.pool.setup.settings.engine
        loaded = [child for child in pool.children.values() if child.hello]
        if newest := max(loaded, key=lambda child: child.born, default=None):
            assert newest.hello
            self.tasks = newest.hello.tasks
        self.queues = settings.queues or sorted({spec.options.queue for spec in self.tasks})
        self._served = frozenset(self.queues) if settings.queues or self._due_by is None else None
        most = settings.workers if self._sets_maximum else None
        crew = Crew(
            id=self._id,
            publisher=f"{os.uname().nodename}:{pool.name}",
            max_workers=most,
            lifetime=settings.lifetime,
            tasks=self.tasks,
        )
        # Again with each new worker or outage: a long silence gets its row dropped.
        if self.tasks and (crew != self._published or pool.has_changed or self._liveness.has_stalled()):
            self.store.roster.publish(crew)
            self._published = crew

    def _exchange(self) -> None:
        idle = [child for child in self.pool.children.values() if child.is_idle]
        # A long batch is recorded after the next is handed out, so that its worker does not wait for that.
        self._trade([report for report in self.pool.reports if not idle or not _can_wait(report)], idle)
        self._trade(self.pool.reports, [])
        self._may_find_work = False

    def _trade(self, reports: list[Report], idle: list[Child]) -> None:
        if not reports and not idle:
            return
        wants = [self._want(child) for child in idle]
        busy = {child.id for child in self.pool.children.values() if child.assignment}
        tokens = {want.token for want in wants}
        self._undelivered |= tokens  # If the reply is lost, the claims may still have been made.
        claims = self.store.dispatch.exchange(reports, wants, busy)
        self._undelivered -= tokens
        self.pool.reports = [each for each in self.pool.reports if each not in reports]
        now = time.monotonic()
        for child in idle:
            child.has_been_offered_work = True
            if claim := claims.get(child.id):
                child.assign(Assignment(child.id, child.name, claim, now))
                self._listen_at = min(self._listen_at, now + _BUSY_TICK_S)
                self._maintenance.note_work(len(claim.jobs))
        if any(ending.state == "failed" for report in reports for ending in report.endings):
            self._check_timers_soon()
        if any(report.running for report in reports):
            self._reconcile_at = now  # It may have been cancelled while it was only reserved.

    def _want(self, child: Child) -> Want:
        return Want(
            worker=child.id,
            token=self._tokens.getrandbits(62) + 1,
            tasks=child.tasks,
            queues=self._served,
            fast_tasks=self.pool.pace.fast_tasks,
            batch_size=self.pool.pace.batch_size,
            due_by=self._due_by,
        )

    def _reconcile(self, now: float) -> None:
        """Stop jobs that were cancelled or given away, and give back claims that no worker has."""
        children = self.pool.children.values()
        held = self.store.dispatch.held_by([child.id for child in children])
        processing = {job.token for job in held if job.phase == "processing"}
        assigned = set()
        for child in children:
            if assignment := child.assignment:
                assigned.add(assignment.claim.token)
                if assignment.running is not None and assignment.claim.token not in processing:
                    child.stop_job("disowned")
        if strays := [job for job in held if job.token not in assigned]:
            self.pool.reports += policy.abandoned(
                strays, "its result never reached the store", self._undelivered
            )
            self._may_find_work = True
        self._undelivered.clear()
        self._reconciled_at, self._reconcile_at = now, NEVER

    def _back_off(self, error: QtopError) -> None:
        if self.fault is None:
            log.error("%s Workers wait, and qtop keeps trying.", error)
        self.fault = str(error)
        longest_s = min(_LONGEST_RETRY_S, self.pool.setup.settings.engine.heartbeat)
        self._retry_at = time.monotonic() + self._retry_delay_s
        self._retry_delay_s = min(longest_s, self._retry_delay_s * 2)
        self._liveness.due_at = self._reconcile_at = 0
        self._may_find_work = True
        with suppress(QtopError):
            self._liveness.unblock_store()

    def _recover(self) -> None:
        if self.fault:
            log.warning("The store is working again.")
            self.fault, self._retry_delay_s = None, _FIRST_RETRY_S


def _can_wait(report: Report) -> bool:
    return len(report.quick) >= _LONG_BATCH and not report.unstarted and not report.running

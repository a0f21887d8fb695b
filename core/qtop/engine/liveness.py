"""Beats for a supervisor's workers, and takes back the jobs of workers that have stopped beating."""

import time

from qtop.engine import policy
from qtop.engine.child import Child
from qtop.engine.logs import log
from qtop.engine.pool import Pool
from qtop.stores import Store
from qtop.stores.records import Enrolment, Note
from qtop.text import duration, plural

_LONGEST_WRITE_LOCK_S = 10


class Liveness:
    def __init__(self, store: Store, pool: Pool, supervisor: str) -> None:
        self.due_at = 0.0
        self.sees_orphans = True  # Until it has looked.
        self._store, self._pool, self._supervisor = store, pool, supervisor
        self._last_beat = self._steady_since = time.monotonic()
        self._blocker: tuple[int, float] | None = None

    def beat(self, queues: list[str], *, shows_loading: bool) -> None:
        pool, settings = self._pool, self._pool.setup.settings.engine
        alive = [c for c in pool.children.values() if not c.frozen_at and (c.hello or shows_loading)]
        self._store.roster.beat([self._enrolment(child, queues) for child in alive], pool.departed)
        pool.departed.clear()
        now = time.monotonic()
        if self.has_stalled():
            self._steady_since = now
        self._last_beat = now
        if now >= self.due_at:
            self.due_at = now + settings.heartbeat
        for child in pool.children.values():
            # Before another supervisor would give its job away, so that the two runs cannot overlap.
            limit = settings.orphan_after - settings.heartbeat
            if (
                child.assignment
                and child.frozen_at
                and now - max(child.frozen_at, self._steady_since) > limit
            ):
                child.kill(f"frozen for {duration(now - child.frozen_at)}")

    def has_stalled(self) -> bool:
        settings = self._pool.setup.settings.engine
        usual_gap_s = min(2 * settings.heartbeat, (settings.heartbeat + settings.orphan_after) / 2)
        return time.monotonic() - self._last_beat > usual_gap_s

    def reclaim_orphans(self) -> bool:
        """Call it straight after a beat. True if any job came back."""
        silent = [each for each in self._store.roster.silent_holders() if not self._is_own(each.id)]
        self.sees_orphans, reclaimed = bool(silent), False
        # After a stall of the store or of this host, everyone gets time to beat first.
        steady_s = self._last_beat - self._steady_since
        if self.has_stalled():
            return False
        for worker in silent:
            if steady_s < 2 * worker.heartbeat + 1:
                continue
            held = self._store.dispatch.held_by([worker.id])
            reason = f"no heartbeat for {duration(worker.silent_s)}"
            message = f"worker {worker.name} ({worker.id}): {reason}; took back {plural(len(held), 'job')}"
            if reports := policy.abandoned(held, reason, undelivered=set()):
                reports[0].notes.append(Note(self._pool.name, "lost", message))
                if self._store.dispatch.reclaim(worker, reports):
                    log.warning("Lost %s", message)
                    reclaimed = True
        return reclaimed

    def unblock_store(self) -> None:
        """Kills a worker of its own that holds the write lock too long, such as one frozen in an enqueue."""
        pid, now = self._store.database.blocking_process(), time.monotonic()
        if not pid or not self._blocker or self._blocker[0] != pid:
            self._blocker = (pid, now) if pid else None
        elif now - self._blocker[1] > min(
            _LONGEST_WRITE_LOCK_S, self._pool.setup.settings.engine.orphan_after / 2
        ):
            for child in self._pool.children.values():
                if child.leads(pid):
                    child.kill("it held the store's write lock too long")

    def _is_own(self, worker: str) -> bool:
        return any(child.id == worker for child in self._pool.children.values())

    def _enrolment(self, child: Child, queues: list[str]) -> Enrolment:
        settings = self._pool.setup.settings.engine
        return Enrolment(
            id=child.id,
            name=child.name,
            queues=queues,
            hostname=child.id.rsplit(":", 2)[0],
            pid=child.pid,
            takes_work=child.takes_work,
            supervisor=self._supervisor,
            heartbeat=settings.heartbeat,
            stale_after=settings.stale_after,
            orphan_after=settings.orphan_after,
        )

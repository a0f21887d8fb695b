"""Which workers there are, from their heartbeats and their answers. A silent one may only be busy."""

from collections.abc import Collection

from msgspec import Struct

from qtop.model import LISTED_STALE_S, Worker
from qtop.sources.support import parsing
from qtop.sources.systems.celery.messages import Task

_BEATING_S = 6  # Three heartbeats.
_FROZEN_S = 30
_UNHEARD_S = 60
_CONFIRMED_S = 3
_NAMELESS = "(silent worker"


class Running(Struct):
    task: Task
    started_at: float | None
    acks_late: bool = False  # So it is delivered again if its worker is killed.


class WorkerState(Struct):
    name: str
    seen_at: float | None = None  # None for one that is connected and has never answered or sent an event.
    beat_at: float | None = None
    has_answered: bool = False  # The last broadcast.
    is_lost: bool = False
    is_disconnected: bool = False
    sends_task_events: bool = False
    forks: bool = False  # Its tasks run in other processes, so none can keep it from answering.
    queues: tuple[str, ...] | None = None
    concurrency: int | None = None
    pid: int | None = None
    started_at: float | None = None
    active: int | None = None
    starts: int | None = None
    running: dict[str, Running] = {}
    interrupted: dict[str, Running] = {}  # What it ran before a restart that it did not announce.
    earlier_pids: dict[int | None, float] = {}  # Of that name, and when each gave way to another.
    running_at: float = 0  # When `running` was last known to be right.
    ended_by_task: dict[str, int] | None = None
    stats_at: float = 0
    counted: int | None = None  # Of the tasks that it has ended, those that are in the queues' totals.
    is_counted: bool = False  # Whether it has given that count twice, so that the difference is known.

    @property
    def knew_running_at(self) -> float:
        """Task events keep `running` right for as long as it is heard."""
        return max(self.running_at, (self.sends_task_events and self.seen_at) or 0)

    def is_responsive(self, now: float) -> bool:
        return self.has_answered or (self.beat_at is not None and now - self.beat_at < _BEATING_S)

    def knows_running(self, now: float) -> bool:
        return self.has_answered or (self.is_responsive(now) and self.active == len(self.running))

    def take_interrupted(self, now: float) -> dict[str, Running]:
        """Not until the earlier process has fallen silent: two live workers may share a name."""
        if now - max(self.earlier_pids.values(), default=0) < _BEATING_S:
            return {}
        interrupted, self.interrupted = self.interrupted, {}
        return interrupted

    def successor(self, pid: int | None, now: float) -> "WorkerState":
        """One that has restarted most likely serves what it did."""
        earlier = {each: at for each, at in self.earlier_pids.items() if now - at < _UNHEARD_S}
        shares_name = pid != self.pid and pid in earlier
        interrupted = self.interrupted | self.running if self.beat_at and not shares_name else {}
        earlier[self.pid] = now
        return WorkerState(self.name, queues=self.queues, interrupted=interrupted, earlier_pids=earlier)

    def running_s(self, running: Running, now: float) -> float | None:
        """No longer than it is known to have run."""
        is_current = self.sends_task_events or now - self.running_at < _CONFIRMED_S
        return parsing.since(running.started_at, now if is_current else self.running_at)

    def row(self, now: float) -> Worker:
        return Worker(
            self.name,
            self.name,
            self.queues or (),
            "stale" if self.is_lost else "active",
            active_jobs=self.active if self.is_responsive(now) and not self.is_lost else None,
            processed=None if self.starts is None else max(0, self.starts - (self.active or 0)),
            last_seen_s=parsing.since(self.seen_at, now),
            uptime_s=None if self.is_lost else parsing.since(self.started_at, now),
            concurrency=self.concurrency,
            hostname=self.name.partition("@")[2] or None,
            pid=self.pid,
            registered_at=parsing.iso(self.started_at),
        )


class Workers:
    def __init__(self) -> None:
        self.by_name: dict[str, WorkerState] = {}
        self._bound_when_asked: set[str] | None = None  # None while qtop only listens.

    @property
    def live(self) -> list[WorkerState]:
        return [worker for worker in self.by_name.values() if not worker.is_lost]

    def heard(self, name: str, pid: int | None, now: float, *, is_new: bool = False) -> WorkerState:
        worker = self.by_name.get(name)
        if worker is None and name in (self._bound_when_asked or ()):
            self.by_name.pop(next((each for each in self.by_name if each.startswith(_NAMELESS)), ""), None)
        if worker is None:
            worker = self.by_name[name] = WorkerState(name)
        elif (pid and worker.pid and pid != worker.pid) or (is_new and worker.starts):
            worker = self.by_name[name] = worker.successor(pid, now)
        worker.seen_at, worker.pid = now, pid or worker.pid
        worker.is_lost = worker.is_disconnected = False
        return worker

    def asked(self, connected: int, answered: Collection[str], bound: set[str], now: float) -> None:
        """Account for those that did not answer. A killed worker is no longer connected; a frozen one is."""
        self._bound_when_asked = bound
        self.by_name = {name: worker for name, worker in self.by_name.items() if worker.seen_at}
        for worker in self.by_name.values():
            worker.has_answered = worker.name in answered
        silent = connected - len(answered)
        others = [worker for worker in self.by_name.values() if not worker.has_answered]
        for worker in sorted(others, key=lambda each: (each.is_lost, -(each.seen_at or 0))):
            if worker.name not in bound and worker.is_responsive(now):
                continue  # Its remote control is off.
            is_frozen = worker.forks and now - (worker.seen_at or 0) > _FROZEN_S
            worker.is_lost, worker.is_disconnected = silent <= 0 or is_frozen, silent <= 0
            if silent <= 0 and worker.name not in bound and worker.beat_at is None:
                del self.by_name[worker.name]  # It has stopped, and had no events to say so with.
            silent -= 1
        unheard = sorted(bound - self.by_name.keys())
        names = unheard if len(unheard) == silent else [f"{_NAMELESS} {n + 1})" for n in range(silent)]
        self.by_name |= {name: WorkerState(name) for name in names}

    def stop_asking(self) -> None:
        self._bound_when_asked = None
        self.by_name = {name: worker for name, worker in self.by_name.items() if worker.seen_at}
        for worker in self.by_name.values():
            worker.has_answered = False

    def update(self, now: float) -> None:
        for worker in list(self.by_name.values()):
            silent_s = now - (worker.seen_at or now)
            if self._bound_when_asked is None and silent_s > _UNHEARD_S:
                worker.is_lost = True
            if worker.is_lost and silent_s > LISTED_STALE_S:
                del self.by_name[worker.name]

    def vanished(self, bound: set[str]) -> list[str]:
        """Those that are known to have been killed, and have no row."""
        if any(name.startswith(_NAMELESS) for name in self.by_name):
            return []
        return sorted(bound.intersection(self._bound_when_asked or ()) - self.by_name.keys())

    def killed(self, bound: set[str]) -> set[str]:
        """One that stops in good order removes its binding."""
        listed = {name for name, worker in self.by_name.items() if worker.is_disconnected}
        return (listed & bound).union(self.vanished(bound))

    def may_have_unlisted(self, bound: set[str]) -> bool:
        """Whether some worker may be alive that has no live row."""
        return bool(bound - (self._bound_when_asked or set()) - {worker.name for worker in self.live})

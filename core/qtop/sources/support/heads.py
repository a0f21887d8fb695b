"""Tells that a queue's jobs start, where nothing records it, by the job at its head changing."""

import time
from collections.abc import Callable, Mapping

from msgspec import Struct

_LOOK_EVERY_S = 0.05

# By list, what identifies the job that is next to be taken. None for a list that is empty.
HeadJobs = Mapping[str, object]


class _Head(Struct):
    job: object
    seen_at: float  # When this job was first seen there.
    moved_at: float | None = None
    empty_at: float | None = None


class Heads:
    def __init__(self) -> None:
        self._heads: dict[str, _Head] = {}

    def is_known(self, name: str) -> bool:
        return name in self._heads

    def note(self, jobs: HeadJobs) -> None:
        now = time.monotonic()
        for name, job in jobs.items():
            head = self._heads.setdefault(name, _Head(job, now))
            if head.job != job:
                head.moved_at = head.moved_at if head.job is None else now
                head.job, head.seen_at = job, now
            if job is None:
                head.empty_at = now

    def backdate(self, names: list[str], seconds: float) -> None:
        """For heads that are known to have been there for this long before they were seen."""
        for name in names:
            self._heads[name].seen_at -= seconds

    def await_moves(self, names: list[str], read: Callable[[list[str]], HeadJobs], limit_s: float) -> None:
        """So that a first poll can tell a backlog that moves from one that does not."""
        deadline = time.monotonic() + limit_s
        while (
            names := [name for name in names if self.moved_s(name) is None]
        ) and time.monotonic() < deadline:
            time.sleep(_LOOK_EVERY_S)
            self.note(read(names))

    def moved_s(self, name: str) -> float | None:
        return _age(self._heads[name].moved_at)

    def still_s(self, name: str) -> float:
        """For how long the same job has been seen at the head."""
        head = self._heads[name]
        return 0 if head.job is None else time.monotonic() - head.seen_at

    def empty_s(self, name: str) -> float | None:
        """Since it was last seen empty."""
        return _age(self._heads[name].empty_at)


def _age(at: float | None) -> float | None:
    return None if at is None else round(time.monotonic() - at, 3)

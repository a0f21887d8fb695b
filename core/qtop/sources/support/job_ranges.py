"""A sequence of jobs that a system can read from any position."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from qtop.model import Job, State

BATCH = 500


class JobRange(Struct, frozen=True):
    """Jobs in one state, in the order that their system keeps them."""

    state: State
    queue: str | None  # None if it mixes queues.
    size: int
    read: Callable[[int, int], Sequence[Job | None]]  # Takes a start and a count. None where a job is gone.

    @classmethod
    def of(cls, state: State, queue: str, jobs: Sequence[Job]) -> "JobRange":
        return cls(state, queue, len(jobs), lambda start, count: jobs[start : start + count])

    def scan(self, start: int = 0, batch: int = BATCH) -> Iterator[Job | None]:
        """One item for each position, even if the range has shrunk since it was measured."""
        for position in range(start, self.size, batch):
            count = min(batch, self.size - position)
            jobs = self.read(position, count)[:count]
            yield from jobs
            yield from [None] * (count - len(jobs))

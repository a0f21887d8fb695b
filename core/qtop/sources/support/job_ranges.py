"""A row of jobs that a system can hand over from any position."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from qtop.model import Job, State

BATCH = 500


class Shelf(Struct, frozen=True):
    """Jobs in one state that a system keeps in a row, and can read from any position."""

    state: State
    queue: str | None  # None if it mixes queues.
    size: int
    read: Callable[[int, int], Sequence[Job | None]]  # From a position, so many. None where a job is gone.

    @classmethod
    def of(cls, state: State, queue: str, jobs: Sequence[Job]) -> "Shelf":
        return cls(state, queue, len(jobs), lambda start, count: jobs[start : start + count])

    def scan(self, start: int = 0, batch: int = BATCH) -> Iterator[tuple[int, Job | None]]:
        for position in range(start, self.size, batch):
            # Even an empty batch yields, so that a caller can keep to its deadline.
            yield from enumerate(self.read(position, min(batch, self.size - position)) or [None], position)

"""A bunqueue queue's jobs in one state. The server lists them only in the order that they were created."""

from qtop.model import Job, Queue, State
from qtop.sources.support.job_ranges import JobRange
from qtop.sources.systems.bunqueue import rows
from qtop.sources.systems.bunqueue.api import Api

SERVER_STATES: dict[State, str] = {
    "pending": "waiting,prioritized,paused",
    "scheduled": "delayed",
    "processing": "active",
    "processed": "completed",
}
LISTED_STATES: tuple[State, ...] = (*SERVER_STATES, "dead")


def job_range(api: Api, queue: Queue, state: State, now: float) -> JobRange:
    size: int = getattr(queue, state) or 0

    def read(start: int, count: int) -> list[Job | None]:
        count = min(count, size - start)
        from_end = size - start - count
        if state == "dead":
            return [rows.dead_letter(row, now) for row in api.dead_letters(queue.name, from_end, count)[::-1]]
        offset, step = (from_end, -1) if state == "processed" else (start, 1)
        return [
            rows.job(row, now, state)
            for row in api.jobs(queue.name, SERVER_STATES[state], offset, count)[::step]
        ]

    return JobRange(state, queue.name, size, read)

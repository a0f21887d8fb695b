"""The latest failures that events or a result backend have told of. Celery keeps no list of them."""

from collections import OrderedDict, defaultdict
from collections.abc import Collection
from typing import Literal

from msgspec import Struct

from qtop.model import Job
from qtop.sources.support.job_times import dated
from qtop.sources.systems.celery.messages import UNKNOWN_QUEUE, Task

MOST_FAILURES = 5000
_LONGEST_ERROR = 1000
_LONGEST_TRACEBACK = 4000
_KEPT_S = 24 * 3600  # As long as Celery keeps a result, by default.

Witness = Literal["event", "result", "stored"]


class Failure(Struct, kw_only=True):
    task: Task
    is_final: bool  # If not, it is to be tried again.
    error: str | None
    traceback: str | None
    ended_at: float | None
    worker: str | None = None
    is_stored: bool = False  # In the result backend.
    by_event: int = 0  # Its failed attempts, as each has told of them.
    by_result: int = 0

    def as_job(self, now: float) -> Job:
        job = self.task.as_job("dead" if self.is_final else "failed")
        job.error, job.output, job.worker = self.error, self.traceback, self.worker
        return dated(job, now, due=self.ended_at, ended=self.ended_at)


class Failures:
    def __init__(self) -> None:
        self.by_id: OrderedDict[str, Failure] = OrderedDict()

    def add(self, failure: Failure, witness: Witness) -> bool:
        """Whether it is news of an attempt. An event and a result may both tell of one."""
        if witness == "stored" and failure.task.id in self.by_id:
            self.by_id[failure.task.id].is_stored = True
            return False
        failure.error = _within(failure.error, _LONGEST_ERROR)
        failure.traceback = _within(failure.traceback, _LONGEST_TRACEBACK)
        if past := self.by_id.pop(failure.task.id, None):
            failure.by_event, failure.by_result = past.by_event, past.by_result
            failure.is_stored, failure.worker = past.is_stored, failure.worker or past.worker
            failure.is_final |= past.is_final and (past.by_event > past.by_result) == (witness == "result")
            if witness == "result" and past.by_event:
                failure.task = past.task  # A result says less.
        attempts = max(failure.by_event, failure.by_result)
        failure.by_event += witness == "event"
        failure.by_result += witness == "result"
        failure.is_stored |= witness != "event"
        self.by_id[failure.task.id] = failure
        if witness == "stored":
            self.by_id.move_to_end(failure.task.id, last=False)  # It must not push out a new one.
        if len(self.by_id) > MOST_FAILURES:
            self.by_id.popitem(last=False)
        return max(failure.by_event, failure.by_result) > attempts

    def keep_stored(self, ids: Collection[str], began_at: float) -> None:
        """Forget those that a whole scan of the backend, begun at that time, did not find."""
        for failure in list(self.by_id.values()):
            if failure.is_stored and failure.task.id not in ids and (failure.ended_at or 0) < began_at:
                del self.by_id[failure.task.id]

    def by_queue(self, now: float) -> dict[str, list[Failure]]:
        """Newest first."""
        queues = defaultdict(list)
        for failure in sorted(self.by_id.values(), key=lambda each: -(each.ended_at or 0)):
            if failure.is_stored or now - (failure.ended_at or now) < _KEPT_S:
                queues[failure.task.queue or UNKNOWN_QUEUE].append(failure)
        return queues


def _within(text: str | None, most: int) -> str | None:
    """Whole lines from its end, or else its start: a cut must not part a secret from what marks it."""
    if text is None or len(text) <= most:
        return text
    return text[-most:].partition("\n")[2] or text[:most]

"""The latest failures that events or a result backend have told of. Celery keeps no list of them."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from qtop.model import UNKNOWN_QUEUE, Job
from qtop.sources.support.job_times import dated
from qtop.sources.systems.celery.errors import mask_without_arguments
from qtop.sources.systems.celery.messages import Task

MOST_FAILURES = 5000
_LONGEST_ERROR = 1000
_LONGEST_TRACEBACK = 4000
_KEPT_S = 24 * 3600  # As long as Celery keeps a result, by default.

Channel = Literal["event", "result"]


class Failure(Struct, kw_only=True):
    task: Task
    is_final: bool  # If not, it is to be tried again.
    error: str | None
    traceback: str | None
    ended_at: float | None
    worker: str | None = None
    is_stored: bool = False  # In the result backend.
    scanned_at: float | None = None  # When the last scan that found it there began.
    by_event: int = 0  # Its failed attempts, as each channel has reported them.
    by_result: int = 0
    similar: Task | None = None  # Where its arguments are unknown: a call that may have had the same secrets.
    is_noted: bool = False
    is_masked: bool = False  # By another qtop.

    @property
    def queue(self) -> str:
        return self.task.queue or UNKNOWN_QUEUE

    @property
    def is_dead(self) -> bool:
        return self.is_final and self.is_stored

    def ended_before(self, moment: float) -> bool:
        return (self.ended_at or 0) < moment

    def shorten(self) -> None:
        self.error = _within(self.error, _LONGEST_ERROR)
        self.traceback = _within(self.traceback, _LONGEST_TRACEBACK)

    def as_job(self, now: float, *, reveal: bool = False) -> Job:
        job = self.task.as_job("dead" if self.is_final else "failed")
        job.error, job.output, job.worker = self.error, self.traceback, self.worker
        if not (self.task.has_arguments or self.is_masked or reveal):
            mask_without_arguments(job, self.similar)
        return dated(job, now, due=self.ended_at, ended=self.ended_at)


class Failures:
    def __init__(self) -> None:
        self.by_id: OrderedDict[str, Failure] = OrderedDict()  # Oldest first.
        self.unlisted_dead: Counter[str] = Counter()  # By queue: in the backend, but too old to be kept here.
        self._scanned_dead: Counter[str] = Counter()  # By the scan under way.

    def add(self, failure: Failure, channel: Channel) -> bool:
        """Whether this attempt is new. An event and a result may both report it."""
        failure.shorten()
        if past := self.by_id.pop(failure.task.id, None):
            failure.by_event, failure.by_result = past.by_event, past.by_result
            failure.is_stored, failure.worker = past.is_stored, failure.worker or past.worker
            # A late report of an earlier retry must not undo the other channel's final failure.
            is_late = (past.by_event > past.by_result) == (channel == "result")
            failure.is_final |= past.is_final and is_late
            if channel == "result" and past.by_event:
                failure.task = past.task  # A result says less.
        attempts = max(failure.by_event, failure.by_result)
        failure.by_event += channel == "event"
        failure.by_result += channel == "result"
        failure.is_stored |= channel == "result"
        self.by_id[failure.task.id] = failure
        if len(self.by_id) > MOST_FAILURES:
            _, oldest = self.by_id.popitem(last=False)
            self.unlisted_dead[oldest.queue] += oldest.is_dead
        return max(failure.by_event, failure.by_result) > attempts

    def add_stored(self, found: Iterable[Failure], scan_began_at: float) -> None:
        """A scan finds them in no order. All are counted, and the newest are kept."""
        size = len(self.by_id)
        for failure in found:
            failure.shorten()
            kept = self.by_id.setdefault(failure.task.id, failure)
            if kept.scanned_at != scan_began_at:
                kept.is_final |= failure.is_final
                kept.is_stored, kept.scanned_at = True, scan_began_at
                self._scanned_dead[kept.queue] += kept.is_dead and kept.ended_before(scan_began_at)
        if len(self.by_id) > size:
            oldest_first = sorted(self.by_id.items(), key=lambda item: item[1].ended_at or 0)
            self.by_id = OrderedDict(oldest_first[-MOST_FAILURES:])

    def end_scan(self, began_at: float) -> None:
        """Forget those that have left the backend, and count those that are only there."""
        for failure in list(self.by_id.values()):
            if failure.is_stored and failure.ended_before(began_at):
                if failure.scanned_at == began_at:
                    self._scanned_dead[failure.queue] -= failure.is_dead
                else:
                    del self.by_id[failure.task.id]
        self.unlisted_dead, self._scanned_dead = +self._scanned_dead, Counter()

    def by_queue(self, now: float) -> dict[str, list[Failure]]:
        """Newest first."""
        queues = defaultdict(list)
        for failure in sorted(self.by_id.values(), key=lambda each: -(each.ended_at or 0)):
            if failure.is_stored or now - (failure.ended_at or now) < _KEPT_S:
                queues[failure.queue].append(failure)
        return queues


def _within(text: str | None, most: int) -> str | None:
    """Whole lines from its end, or else its start: a cut must not part a secret from what marks it."""
    if text is None or len(text) <= most:
        return text
    return text[-most:].partition("\n")[2] or text[:most]

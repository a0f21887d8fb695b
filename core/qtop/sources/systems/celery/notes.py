"""What a stored failure leaves out, passed on by the qtop that saw its task to those that did not."""

from itertools import islice

from msgspec import Struct

from qtop.masking import mask_job, mask_text
from qtop.memory import Memory
from qtop.sources.systems.celery.errors import only_type
from qtop.sources.systems.celery.failures import Failure

_NAME = "failures"
_MOST_NOTES = 1000
_MOST_TRACEBACKS = 100


class Note(Struct, omit_defaults=True):
    name: str | None
    queue: str | None
    is_final: bool
    ended_at: float
    # Masked, and only if they repeat a secret that nothing but the arguments marks.
    error: str | None = None
    traceback: str | None = None


class Notes:
    def __init__(self) -> None:
        self._by_id: dict[str, Note] = {}

    def load(self, memory: Memory) -> None:
        self._by_id = memory.read(_NAME, dict[str, Note])

    def apply(self, failure: Failure) -> None:
        task = failure.task
        if task.has_arguments or (note := self._by_id.get(task.id)) is None:
            return
        task.name, task.queue = note.name or task.name, note.queue or task.queue
        if note.error is None:
            return
        failure.is_masked = True
        if note.is_final == failure.is_final:
            failure.error, failure.traceback = note.error, note.traceback
        else:  # Another attempt is as likely to repeat the secret.
            failure.error, failure.traceback = only_type(failure.error or ""), None

    def save(self, memory: Memory, newest_first: list[Failure], now: float) -> None:
        """After `load`."""
        notes = self._by_id
        for failure in islice(newest_first, _MOST_NOTES):
            past = notes.get(failure.task.id)
            is_new = past is None or (failure.is_final and not past.is_final and past.error is None)
            if is_new or (failure.task.has_arguments and not failure.is_noted):
                notes[failure.task.id] = _note(failure, now)
                failure.is_noted = failure.task.has_arguments
        newest = sorted(notes.items(), key=lambda item: -item[1].ended_at)[:_MOST_NOTES]
        for _, note in newest[_MOST_TRACEBACKS:]:
            note.traceback = None
        self._by_id = dict(newest)
        memory.write(_NAME, self._by_id)


def _note(failure: Failure, now: float) -> Note:
    note = Note(failure.task.name, failure.task.queue, failure.is_final, failure.ended_at or now)
    job = mask_job(failure.as_job(now))
    if (job.error or "", job.output or "") != tuple(
        mask_text(text or "") for text in (failure.error, failure.traceback)
    ):
        note.error, note.traceback = job.error or "", job.output
    return note

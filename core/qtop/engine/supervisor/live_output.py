"""Follows what one worker's job prints, so that it can be stored while the job runs."""

import time
from collections.abc import Callable

from qtop.engine.chunking import without_unfinished_word
from qtop.engine.outcomes import JobRecorder
from qtop.engine.shared_memory import PRINTED, SAVED, SharedMemory
from qtop.output import KEPT_END, Chunk

# Of a job that prints faster than this for long, only the latest is saved as it runs.
_BYTES_PER_S = 128 * 1024
_LEAST_BYTES = 96 * 1024  # More than a chunk.


class LiveOutput:
    def __init__(self, shared: SharedMemory, recorder: JobRecorder) -> None:
        self._shared, self._recorder = shared, recorder
        self._seen = 0
        self._last_chunk_start = 0
        self._allowance, self._saved_at = float(KEPT_END), time.monotonic()

    def save_new(self, save: Callable[[list[Chunk]], None]) -> bool:
        """False if there is nothing new."""
        numbers, now = self._shared.numbers, time.monotonic()
        if (printed := numbers[PRINTED]) in (0, self._seen):
            return False
        allowance = min(KEPT_END, self._allowance + (now - self._saved_at) * _BYTES_PER_S)
        if stretches := self._shared.output_from(self._last_chunk_start, int(allowance) + _LEAST_BYTES):
            stretches[-1] = without_unfinished_word(stretches[-1])
        if chunks := self._recorder.chunks(stretches):
            save(chunks)
            # After a gap SAVED stays, so that the worker sends all of the end that it has.
            if [each.start for each in stretches] == [numbers[SAVED]]:
                numbers[SAVED] = chunks[-1].start
            self._last_chunk_start = chunks[-1].start
        self._allowance, self._saved_at = max(0, allowance - (printed - self._seen)), now
        self._seen = printed
        return True

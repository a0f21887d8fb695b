"""Follows what one job prints and reports, so that it can be stored while the job runs."""

import time
from collections.abc import Callable

from qtop.engine.chunking import without_unfinished_word
from qtop.engine.outcomes import JobRecorder
from qtop.engine.shared_memory import PRINTED, PROGRESSED, SAVED, Slot
from qtop.output import KEPT_END
from qtop.stores.records import Update

# Of a job that prints faster than this for long, only the latest is saved as it runs.
_BYTES_PER_S = 128 * 1024
_LEAST_BYTES = 96 * 1024  # More than a chunk.


class LiveOutput:
    def __init__(self, slot: Slot, recorder: JobRecorder, token: int) -> None:
        self._slot, self._recorder, self._token = slot, recorder, token
        self._printed = self._progressed = self._last_chunk_start = 0
        self._allowance, self._saved_at = float(KEPT_END), time.monotonic()
        self._on_saved: Callable[[], None] = lambda: None

    def take_update(self) -> Update | None:
        """What is new since the last that was stored. Call `mark_saved` once this one is."""
        slot, now = self._slot, time.monotonic()
        printed, progressed = slot.numbers[PRINTED], slot.numbers[PROGRESSED]
        has_printed = printed not in (0, self._printed)
        if not has_printed and progressed in (0, self._progressed):
            return None
        allowance = min(KEPT_END, self._allowance + (now - self._saved_at) * _BYTES_PER_S)
        stretches = (
            slot.output_from(self._last_chunk_start, int(allowance) + _LEAST_BYTES) if has_printed else []
        )
        if stretches:
            stretches[-1] = without_unfinished_word(stretches[-1])
        chunks = self._recorder.chunks(stretches)

        def on_saved() -> None:
            if chunks:
                # After a gap SAVED stays, so that the worker sends all of the end that it has.
                if [each.start for each in stretches] == [slot.numbers[SAVED]]:
                    slot.numbers[SAVED] = chunks[-1].start
                self._last_chunk_start = chunks[-1].start
            self._allowance, self._saved_at = max(0, allowance - (printed - self._printed)), now
            self._printed, self._progressed = printed, progressed

        self._on_saved = on_saved
        return Update(self._recorder.job.id, self._token, chunks, self._recorder.progress(slot))

    def mark_saved(self) -> None:
        on_saved, self._on_saved = self._on_saved, lambda: None
        on_saved()

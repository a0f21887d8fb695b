"""The failures that a running qtop has heard of, passed on to those that have only just begun to listen."""

from msgspec import Struct
from msgspec.structs import replace

from qtop.masking import mask_group
from qtop.memory import Memory
from qtop.model import RECENT_S, Activity, FailureGroup, Queue

_NAME = "heard"
_SAVE_EVERY_S = 5
_CURRENT_S = 30


class Heard(Struct):
    """Of one queue."""

    at: float
    recent: Activity
    top_failure: FailureGroup | None  # Masked.

    def tells_more_than(self, own: Activity | None) -> bool:
        """It may predate failures that the other has just heard."""
        if own is None:
            return True
        is_longer = own.window_s + _SAVE_EVERY_S < min(self.recent.window_s, RECENT_S)
        return is_longer and (self.recent.failed or 0) >= (own.failed or 0)


class HeardFailures:
    """For one poll."""

    def __init__(self, memory: Memory, now: float) -> None:
        self._memory, self._now = memory, now
        saved = memory.read(_NAME, dict[str, Heard])
        self._by_queue = {name: each for name, each in saved.items() if 0 <= now - each.at < _CURRENT_S}

    @property
    def failing_queues(self) -> set[str]:
        return {name for name, each in self._by_queue.items() if each.recent.failed}

    def exchange(self, queue: Queue) -> None:
        """Takes what another has heard over a longer time, or else offers its own."""
        heard, own = self._by_queue.get(queue.name), queue.recent
        is_due = heard is None or self._now - heard.at > _SAVE_EVERY_S
        if heard and heard.tells_more_than(own):
            queue.recent = heard.recent
            if (top := heard.top_failure) and top.is_recent:
                age_s = self._now - heard.at
                queue.top_failure = replace(
                    top, first_seen_s=None, last_seen_s=(top.last_seen_s or 0) + age_s
                )
        elif is_due and own and own.failed is not None and own.window_s > _SAVE_EVERY_S:
            top = queue.top_failure and mask_group(queue.top_failure)
            self._by_queue[queue.name] = Heard(self._now, own, top)

    def save(self) -> None:
        self._memory.write(_NAME, self._by_queue)

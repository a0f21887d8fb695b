"""Finds the lanes whose turn it is, at a cost that does not grow with the number of lanes that wait."""

import time
from bisect import bisect_left, insort
from itertools import islice

from qtop.stores.database import Transaction
from qtop.stores.read.lanes import Head, startable_heads
from qtop.stores.records import ClaimRequest

_FEW_LANES = 32
_SHARE_OF_TIME = 0.05  # For reading every lane.
_LONGEST_MEMORY_S = 1
_LOOK_FOR_URGENT_EVERY_S = 0.05
_SPARE_LANES = 1


class ClaimOrder:
    """Where many lanes wait, it remembers their order for a moment, and reads only the first of them again.

    So a claim is never made on old facts. A lane that has filled meanwhile may only be late for its turn.
    """

    def __init__(self) -> None:
        self._heads: list[Head] = []
        self._lanes: set[int] = set()
        self._forget_at = self._look_for_urgent_at = 0.0

    def read_all(self, tx: Transaction) -> list[Head]:
        began = time.monotonic()
        heads = startable_heads(tx)
        now = self._forget_at = time.monotonic()
        if len(heads) > _FEW_LANES:
            self._heads, self._lanes = list(heads), {head.lane for head in heads}
            self._forget_at += min(_LONGEST_MEMORY_S, (now - began) / _SHARE_OF_TIME)
            self._look_for_urgent_at = now + _LOOK_FOR_URGENT_EVERY_S
        return heads

    def read_first(self, tx: Transaction, request: ClaimRequest) -> list[Head]:
        """As many as the request could take jobs from. Empty if only `read_all` can tell."""
        wanted = (request.free_slots or (request.batch_size if request.fast_tasks else 1)) + 1
        if (now := time.monotonic()) >= self._forget_at or wanted > len(self._heads) / 2:
            return []
        if now >= self._look_for_urgent_at:  # For a higher priority, or a lock that is free again.
            self._look_for_urgent_at = now + _LOOK_FOR_URGENT_EVERY_S
            lowest = self._heads[-1].options.priority
            urgent = {
                lane for lane, each in tx.all_lanes().items() if each.priority > lowest or each.lane_lock
            }
            self._replace([], startable_heads(tx, list(urgent - self._lanes)))
        fresh: set[int] = set()
        while True:
            accepted = (head for head in self._heads if request.accepts(head.options))
            first = list(islice(accepted, wanted + _SPARE_LANES))
            if all(head.lane in fresh for head in first[:wanted]):
                return first[:wanted]
            old = [head for head in first if head.lane not in fresh]
            self._replace(old, startable_heads(tx, [head.lane for head in old]))
            fresh.update(head.lane for head in old)

    def _replace(self, old: list[Head], current: list[Head]) -> None:
        changed = {head.lane: head for head in current}
        for head in old:
            if changed.get(head.lane) == head:
                del changed[head.lane]
            else:
                del self._heads[bisect_left(self._heads, head.place(), key=Head.place)]
                self._lanes.remove(head.lane)
        for head in changed.values():
            insort(self._heads, head, key=Head.place)
            self._lanes.add(head.lane)

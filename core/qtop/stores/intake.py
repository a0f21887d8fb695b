"""Adds jobs."""

from collections import Counter
from collections.abc import Sequence
from hashlib import blake2b

import msgspec

from qtop.stores.database import Operations, Transaction, writes
from qtop.stores.phases import DEBOUNCING, JOINABLE, PENDING, SCHEDULED
from qtop.stores.records import Added, NewJobs, Options

# Keeps requests of one transaction in the order given, across lanes.
_NUDGE_S = 1e-6
_BULKY = 16 * 1024


class Intake(Operations):
    def add_one(self, options: Options, payload: str) -> int:
        if options.coalesce:
            return self.add([NewJobs(options, [payload])])[0].ids[0]
        return self.database.add_job(self._lane_id(options, len(payload)), payload)

    def add(self, groups: Sequence[NewJobs]) -> list[Added]:
        """All of them or none."""
        lanes = [self._lane_id(group.options, max(map(len, group.payloads), default=0)) for group in groups]
        return self._add(groups, lanes)

    def _lane_id(self, options: Options, largest_payload: int) -> int:
        if largest_payload > _BULKY:
            options = msgspec.structs.replace(options, bulky=True)
        if (lane := self.database.known_lane(options)) is None:
            # In a transaction of its own, so that an id is never remembered and then rolled back.
            lane = self._make_lane(options)
            self.database.lane_ids[options] = lane
        return lane

    @writes(durable=True)
    def _make_lane(self, tx: Transaction, options: Options) -> int:
        text = msgspec.json.encode(options).decode()
        find, digest = "SELECT id FROM lanes WHERE digest = $1", _digest(text)
        make = "INSERT INTO lanes (digest, queue, lock, options) VALUES ($1, $2, $3, $4) RETURNING id"
        lane: int = (tx.rows(find, digest) or tx.rows(make, digest, options.queue, options.lock, text))[0][0]
        return lane

    @writes(durable=True)
    def _add(self, tx: Transaction, groups: Sequence[NewJobs], lanes: list[int]) -> list[Added]:
        tx.wakes_workers = True
        return [
            _add_group(tx, group, lane, tx.now + position * _NUDGE_S)
            for position, (group, lane) in enumerate(zip(groups, lanes, strict=True))
        ]


def _add_group(tx: Transaction, group: NewJobs, lane: int, now: float) -> Added:
    options, payloads = group.options, group.payloads

    def insert(phase: int, delay_s: float, payloads: list[str], twins: list[str] | None) -> list[int]:
        if not payloads:
            return []
        tx.tally.enqueued(lane, phase, len(payloads))
        return tx.insert_jobs(lane, phase, now + delay_s, payloads, twins)

    twins = [_digest(f"{options.queue}\n{options.task}\n{p}") for p in payloads] if options.coalesce else None
    if group.delay_s is not None:
        return Added(insert(SCHEDULED, group.delay_s, payloads, twins), set())
    if twins is None:
        return Added(insert(PENDING, 0, payloads, None), set())

    join = f"""UPDATE jobs SET merged = merged + 1 WHERE id = ANY(ARRAY(
            SELECT id FROM jobs INDEXED BY jobs_joinable WHERE twin = ANY($1) AND {JOINABLE}
            ORDER BY twin FOR UPDATE))
        RETURNING twin, id"""
    ids: dict[str, int] = dict(tx.rows(join, twins))
    firsts: dict[str, int] = {}
    for position, twin in enumerate(twins):
        if twin not in ids:
            firsts.setdefault(twin, position)
    phase = DEBOUNCING if options.debounce else PENDING
    new_ids = insert(phase, options.debounce, [payloads[at] for at in firsts.values()], list(firsts))
    ids.update(zip(firsts, new_ids, strict=True))
    repeats = [(count - 1, ids[twin]) for twin, count in Counter(twins).items() if count > 1]
    tx.run_each("UPDATE jobs SET merged = merged + $1 WHERE id = $2", repeats)
    return Added([ids[twin] for twin in twins], set(range(len(twins))).difference(firsts.values()))


def _digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=16).hexdigest()

"""Adds jobs."""

from collections import Counter
from collections.abc import Sequence
from hashlib import blake2b

import msgspec

from qtop.model import QueuedBy
from qtop.stores.database import JobColumns, Operations, Transaction
from qtop.stores.records import Added, JobOptions, NewJobs
from qtop.stores.states import DEBOUNCING, PENDING, SCHEDULED, WAITS_WITH_KEY

# Added to the due time of each further group in a transaction, to keep their order across lanes.
_ORDERING_STEP_S = 1e-6
_BULKY_CHARACTERS = 16 * 1024
# Locked in key order, so that two producers cannot deadlock.
_MERGE = f"""UPDATE jobs SET merged = merged + 1 WHERE id = ANY(ARRAY(
        SELECT id FROM jobs INDEXED BY jobs_waiting_by_key WHERE dedupe_key = ANY(:keys) AND {WAITS_WITH_KEY}
        ORDER BY dedupe_key FOR UPDATE))
    RETURNING dedupe_key, id"""


class Enqueue(Operations):
    def add_one(self, options: JobOptions, payload: str) -> int:
        is_plain = not options.coalesce and len(payload) <= _BULKY_CHARACTERS
        job_id = self.database.add_job(options, payload) if is_plain else None
        return job_id or self.add([NewJobs(options, [payload])])[0].ids[0]

    def lane_of(self, group: NewJobs) -> int:
        """It is made if need be."""
        options = _lane_options(group)
        if lane := self.database.lane_ids.get(options):
            return lane
        with self.database.writing:
            lane = self.database.write(lambda tx: lane_for(tx, options), durable=True)
            return self.database.lane_ids.setdefault(options, lane)

    def add(self, groups: Sequence[NewJobs]) -> list[Added]:
        """All of them or none."""
        new_lanes: dict[JobOptions, int] = {}

        def add_groups(tx: Transaction) -> list[Added]:
            new_lanes.clear()
            tx.wakes_workers, added = True, []
            for position, group in enumerate(groups):
                options = _lane_options(group)
                if not (lane := self.database.lane_ids.get(options) or new_lanes.get(options)):
                    lane = new_lanes[options] = lane_for(tx, options)
                added.append(_add_group(tx, group, lane, tx.now + position * _ORDERING_STEP_S))
            return added

        with self.database.writing:
            added = self.database.write(add_groups, durable=True)
            self.database.lane_ids.update(new_lanes)  # Only now, when they cannot be rolled back.
        return added


def add_for(tx: Transaction, group: NewJobs, queued_by: QueuedBy, parent: int | None = None) -> int:
    """One job, within another operation. If it merges, the job that it joins shows what queued it."""
    (job_id,) = _add_group(tx, group, lane_for(tx, _lane_options(group)), tx.now).ids
    sql = "UPDATE jobs SET queued_by = :queued_by, parent = :parent WHERE id = :id AND queued_by IS NULL"
    tx.run(sql, queued_by=queued_by, parent=parent, id=job_id)
    tx.wakes_workers = True
    return job_id


def _lane_options(group: NewJobs) -> JobOptions:
    is_bulky = max(map(len, group.payloads), default=0) > _BULKY_CHARACTERS
    return msgspec.structs.replace(group.options, bulky=True) if is_bulky else group.options


def lane_for(tx: Transaction, options: JobOptions) -> int:
    text = msgspec.json.encode(options).decode()
    lane = {"digest": _digest(text), "queue": options.queue, "lock": options.lane_lock, "options": text}
    find = "SELECT id FROM lanes WHERE digest = :digest"
    make = """INSERT INTO lanes (digest, queue, lock, options) VALUES (:digest, :queue, :lock, :options)
        RETURNING id"""
    return int((tx.values(find, **lane) or tx.values(make, **lane))[0])


def job_columns(group: NewJobs) -> JobColumns:
    return JobColumns(
        group.payloads, _dedupe_keys(group) if group.options.coalesce else None, group.lock_keys
    )


def _add_group(tx: Transaction, group: NewJobs, lane: int, now: float) -> Added:
    options, jobs = group.options, job_columns(group)

    def insert(state: int, due_at: float, new: JobColumns) -> list[int]:
        if not new.payloads:
            return []
        tx.counters.enqueued(lane, state, len(new.payloads))
        return tx.insert_jobs(lane, state, due_at, new)

    if group.delay_s is not None or group.due_at is not None:
        return Added(insert(SCHEDULED, _due_at(group, now), jobs), set())
    if (keys := jobs.dedupe_keys) is None:
        return Added(insert(PENDING, now, jobs), set())
    ids: dict[str, int] = dict(tx.rows(_MERGE, keys=keys))
    first_positions: dict[str, int] = {}
    for position, key in enumerate(keys):
        if key not in ids:
            first_positions.setdefault(key, position)
    state, new = DEBOUNCING if options.debounce else PENDING, first_positions.values()
    locks = jobs.lock_keys and [jobs.lock_keys[position] for position in new]
    unmerged = JobColumns([jobs.payloads[position] for position in new], list(first_positions), locks)
    new_ids = insert(state, now + options.debounce, unmerged)
    ids.update(zip(first_positions, new_ids, strict=True))
    repeats = [{"id": ids[key], "more": count - 1} for key, count in Counter(keys).items() if count > 1]
    tx.run_each("UPDATE jobs SET merged = merged + :more WHERE id = :id", repeats)
    return Added([ids[key] for key in keys], set(range(len(keys))).difference(new))


def _due_at(group: NewJobs, now: float) -> float:
    """A time that has passed means now, but a schedule's late run keeps its tick."""
    if group.due_at is None:
        return now + (group.delay_s or 0)
    return group.due_at if group.is_tick else max(now, group.due_at)


def _dedupe_keys(group: NewJobs) -> list[str]:
    """Equal for requests that are equal in queue, task and arguments. The keys are stored."""
    options = group.options
    return [
        _digest(f"{options.queue}\n{options.full_name}\n{call}")
        for call in group.normal_forms or group.payloads
    ]


def _digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=16).hexdigest()

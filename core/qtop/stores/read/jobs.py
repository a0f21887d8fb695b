"""Lists and searches jobs and failure groups."""

import re
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from qtop.errors import BadInput
from qtop.job_filters import fits_terms, is_named
from qtop.masking import as_in_json, search_finds
from qtop.model import STATES, FailureGroup, Job, JobFilter, JobPage, State
from qtop.stores.counters import CounterRow
from qtop.stores.database import Operations, Transaction, columns, like_pattern, reads
from qtop.stores.read.failures import failure_groups
from qtop.stores.read.job import JobRow, job_from
from qtop.stores.read.lanes import lane_counts
from qtop.stores.states import IN_GROUP_BY_ID, TIMED, stored_states

_OLDEST_FIRST: set[State] = {"scheduled", "pending", "processing", "failed"}
_IDS_PER_SCAN = 100_000
_ROWS_PER_SCAN = 1001
_LAST_ID = 2**63 - 1


class _Position(Struct, order=True, gc=False):
    """Of a job in a list. A cursor spells that of the last job on its page."""

    state_at: float
    id: int


class _Scan(Struct):
    jobs: list[Job]
    next_below: int  # The id to go on below; 0 at the end.


_LISTED = columns(JobRow)


class Jobs(Operations):
    def page(self, wanted: JobFilter, limit: int, cursor: str | None) -> JobPage:
        """Waiting and running jobs come oldest first, others newest first."""
        if _needs_scan(wanted) or wanted.cause or wanted == JobFilter():
            return self._page_by_id(wanted, limit, cursor)
        return self._page_by_time(wanted, limit, cursor)

    def ids(self, wanted: JobFilter) -> list[int]:
        if not _needs_scan(wanted):
            return self._ids(wanted)
        return sorted(int(job.id) for job in self._matches(wanted, _LAST_ID, _ROWS_PER_SCAN))

    @reads
    def failures(self, tx: Transaction) -> list[FailureGroup]:
        return failure_groups(tx)

    @reads
    def _ids(self, tx: Transaction, wanted: JobFilter) -> list[int]:
        lanes, ids = _lanes(tx, wanted), []
        for state in wanted.states or STATES:
            for condition in _conditions(state):
                sql = f"""SELECT id FROM jobs INDEXED BY jobs_in_order
                    WHERE {condition} AND lane = ANY(:lanes) AND (cause = :cause OR :cause = 0)"""
                ids += tx.values(sql, lanes=_holding(lanes, state), now=tx.now, cause=_cause(wanted))
        return sorted(ids)

    @reads
    def _page_by_time(self, tx: Transaction, wanted: JobFilter, limit: int, cursor: str | None) -> JobPage:
        lanes, states = _lanes(tx, wanted), set(wanted.states or STATES)
        rising = states <= _OLDEST_FIRST
        order, beyond = ("state_at, id", ">") if rising else ("state_at DESC, id DESC", "<")
        last = _position(cursor) if cursor else _Position(-1e18 if rising else 1e18, 0)
        # Two ranges, because SQLite seeks a pair by its first part alone, and bulk jobs share a time.
        ranges = [f"state_at {beyond} :at", f"state_at = :at AND id {beyond} :id"][: 2 if cursor else 1]
        bounds = {"limit": limit + 1, "now": tx.now, "at": last.state_at, "id": last.id}
        found: list[_Position] = []
        for state in states:
            for condition in _conditions(state) if (holding := _holding(lanes, state)) else ():
                for after in ranges:
                    sql = tx.first_in_lanes(f"{condition} AND {after}", order)
                    found += tx.fetch(_Position, sql, lanes=holding, **bounds)
        found.sort(reverse=not rising)
        ids = [position.id for position in found[:limit]]
        rows = tx.fetch(JobRow, f"SELECT {_LISTED} FROM jobs WHERE id = ANY(:ids)", ids=ids)
        jobs = {row.id: job_from(tx, row) for row in rows}
        following = f"{found[limit - 1].state_at!r}/{ids[-1]}" if len(found) > limit else None
        return JobPage([jobs[each] for each in ids], following, _total(lanes, wanted), keeps_place=True)

    def _page_by_id(self, wanted: JobFilter, limit: int, cursor: str | None) -> JobPage:
        below = _position(cursor).id if cursor else _LAST_ID
        jobs = list(islice(self._matches(wanted, below, min(limit + 1, _ROWS_PER_SCAN)), limit + 1))
        following = f"0/{jobs[limit - 1].id}" if len(jobs) > limit else None
        total = None if _needs_scan(wanted) or wanted.cause else self._count(wanted)
        return JobPage(jobs[:limit], following, total, keeps_place=True)

    def _matches(self, wanted: JobFilter, below: int, step: int) -> Iterator[Job]:
        while below:
            scan = self._scan(wanted, below, step)
            for job in scan.jobs:
                if fits_terms(job, wanted) and (not wanted.search or search_finds(wanted.search, job)):
                    yield job
            below = scan.next_below

    @reads
    def _count(self, tx: Transaction, wanted: JobFilter) -> int:
        return _total(_lanes(tx, wanted), wanted)

    @reads
    def _scan(self, tx: Transaction, wanted: JobFilter, below: int, limit: int) -> _Scan:
        """Likely matches among the next ids down."""
        lanes, cause = _lanes(tx, wanted), _cause(wanted)
        # Both walk ids downwards: within one cause by its index, or else in the table itself.
        source = (
            f"jobs INDEXED BY jobs_by_cause_id WHERE cause = :cause AND {IN_GROUP_BY_ID}"
            if cause
            else "jobs NOT INDEXED WHERE TRUE"
        )
        (top,) = tx.values(f"SELECT max(id) FROM {source} AND id < :below", cause=cause, below=below)
        if top is None or not any(_holding(lanes, state) for state in wanted.states or STATES):
            return _Scan([], 0)
        floor = max(0, top - _IDS_PER_SCAN)
        parameters = {"cause": cause, "top": top, "floor": floor, "limit": limit, "now": tx.now}
        states = " OR ".join(part for state in wanted.states or STATES for part in _conditions(state))
        search = _SearchCondition(tx, wanted, list(lanes))
        sql = f"""SELECT {_LISTED} FROM {source} AND id <= :top AND id > :floor {search.sql}
            AND ({states}) AND lane + 0 = ANY(:lanes) ORDER BY id DESC LIMIT :limit"""
        rows = tx.fetch(JobRow, sql, lanes=list(lanes), **parameters, **search.parameters)
        return _Scan([job_from(tx, row) for row in rows], rows[-1].id if len(rows) == limit else floor + 1)


class _SearchCondition:
    """Lets through at least the jobs that `search_finds` and `fits_terms` would. Those decide."""

    def __init__(self, tx: Transaction, wanted: JobFilter, lanes: list[int]) -> None:
        self.parameters: dict[str, object] = {}
        self.sql = ""
        if wanted.since is not None:
            since = self._parameter(wanted.since - 0.001)  # Jobs show their times rounded.
            self.sql += f" AND (created_at >= {since} OR ended_at >= {since} OR state_at + 0 >= {since})"
        if wanted.worker is not None:
            pattern = self._parameter("".join(map(like_pattern, wanted.worker.split("*"))))
            self.sql += f" AND (worker ILIKE {pattern} ESCAPE '!' OR worker_name ILIKE {pattern} ESCAPE '!')"
        for word in (wanted.search or "").lower().split():
            places = [
                f"payload ILIKE {self._parameter(like_pattern(as_in_json(word)))} ESCAPE '!'",
                f"error ILIKE {self._parameter(like_pattern(word))} ESCAPE '!'",
            ]
            if named := [lane for lane in lanes if word in tx.options(lane).task.lower()]:
                places.append(f"lane + 0 = ANY({self._parameter(named)})")
            if number := re.fullmatch(r"(?:.*:)?([0-9]{1,18})", word):
                places.append(f"id + 0 = {self._parameter(int(number[1]))}")
            self.sql += f" AND ({' OR '.join(places)})"

    def _parameter(self, value: object) -> str:
        name = f"search{len(self.parameters)}"
        self.parameters[name] = value
        return f":{name}"


def _needs_scan(wanted: JobFilter) -> bool:
    """Whether it asks for something that no index holds."""
    return bool(wanted.search) or wanted.worker is not None or wanted.since is not None


def _lanes(tx: Transaction, wanted: JobFilter) -> dict[int, CounterRow]:
    return {
        lane: row
        for lane, row in lane_counts(tx).items()
        if wanted.queue in (None, tx.options(lane).queue) and is_named(wanted.task, tx.options(lane).task)
    }


def _holding(lanes: dict[int, CounterRow], state: State) -> list[int]:
    return [lane for lane, counts in lanes.items() if getattr(counts, state)]


def _total(lanes: dict[int, CounterRow], wanted: JobFilter) -> int:
    return sum(getattr(counts, state) for counts in lanes.values() for state in set(wanted.states or STATES))


def _conditions(state: State) -> list[str]:
    """The ranges of the main index that make up a public state at `:now`."""
    ranges = [
        f"state = {stored}" + (" AND state_at > :now" if stored in TIMED else "")
        for stored in stored_states((state,))
    ]
    due = [f"state = {stored} AND state_at <= :now" for stored in TIMED]
    return ranges + due if state == "pending" else ranges


def _cause(wanted: JobFilter) -> int:
    if wanted.cause is None:
        return 0
    if not re.fullmatch(r"[0-9]{1,19}", wanted.cause) or not 0 < int(wanted.cause) <= _LAST_ID:
        raise BadInput(f"'{wanted.cause[:40]}' is not the id of a cause. See: qtop failures")
    return int(wanted.cause)


def _position(cursor: str) -> _Position:
    if not (parts := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,20})?)/([0-9]{1,18})", cursor)):
        raise BadInput("That cursor did not come from a page of jobs.")
    return _Position(float(parts[1]), int(parts[2]))

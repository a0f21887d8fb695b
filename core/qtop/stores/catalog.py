"""Finds jobs and events. Each call is one short transaction, so a slow reader never holds the store."""

import re
from collections.abc import Iterator
from itertools import islice

from qtop.errors import BadInput
from qtop.masking import as_in_json, search_finds
from qtop.model import STATES, Event, FailureGroup, Job, JobFilter, JobPage, State
from qtop.stores.database import Operations, Row, Transaction, reads, storable
from qtop.stores.failures import failure_groups
from qtop.stores.lanes import LaneCount, lane_counts
from qtop.stores.phases import MERGED, PENDING, PROCESSING, RESERVED, STATE_OF, TIMED
from qtop.stores.records import call_in
from qtop.text import timestamp

_COLUMNS = "id, lane, state, at, created, due, ended, running_s, attempts, merged, worker, error, payload"
_OLDEST_FIRST: set[State] = {"scheduled", "pending", "processing", "failed"}
_IDS_PER_SCAN = 100_000
_ROWS_PER_SCAN = 1001
_LAST_ID = 2**63 - 1


class Catalog(Operations):
    def jobs(self, wanted: JobFilter, limit: int, cursor: str | None) -> JobPage:
        """Waiting and running jobs come oldest first, others newest first."""
        if wanted.search or wanted.cause or wanted == JobFilter():
            return self._page_by_id(wanted, limit, cursor)
        return self._page_by_time(wanted, limit, cursor)

    def job_ids(self, wanted: JobFilter) -> list[int]:
        if not wanted.search:
            return self._ids(wanted)
        return sorted(int(job.id) for job in self._matches(wanted, _LAST_ID, _ROWS_PER_SCAN))

    @reads
    def job(self, tx: Transaction, job_id: int) -> Job | None:
        """The job, or the twin that it merged with."""
        while rows := tx.rows(f"SELECT {_COLUMNS}, output, heir FROM jobs WHERE id = $1", job_id):
            *row, output, job_id = rows[0]
            if row[2] != MERGED:
                return _job(tx, tuple(row), output)
        return None

    @reads
    def failures(self, tx: Transaction) -> list[FailureGroup]:
        return failure_groups(tx)

    @reads
    def events(self, tx: Transaction, limit: int, search: str | None = None) -> list[Event]:
        words = (search or "").lower().split()
        sql = "SELECT at, actor, action, message FROM events ORDER BY id DESC LIMIT $1"
        rows = tx.rows(sql, _LAST_ID if words else limit)
        rows = [row for row in rows if all(word in " ".join(row[1:]).lower() for word in words)][:limit]
        return [
            Event(at=timestamp(at), age_s=tx.age(at), actor=actor, action=action, message=message)
            for at, actor, action, message in rows
        ]

    @reads
    def _ids(self, tx: Transaction, wanted: JobFilter) -> list[int]:
        lanes, ids = _lanes(tx, wanted), []
        for state in wanted.states or STATES:
            for condition in _conditions(state, "$2"):
                sql = f"""SELECT id FROM jobs INDEXED BY jobs_in_order
                    WHERE {condition} AND lane = ANY($1) AND ($3 = 0 OR cause = $3)"""
                ids += tx.rows(sql, _holding(lanes, state), tx.now, _cause(wanted))
        return sorted(job_id for (job_id,) in ids)

    @reads
    def _page_by_time(self, tx: Transaction, wanted: JobFilter, limit: int, cursor: str | None) -> JobPage:
        lanes, states = _lanes(tx, wanted), set(wanted.states or STATES)
        rising = states <= _OLDEST_FIRST
        order, beyond = ("at, id", ">") if rising else ("at DESC, id DESC", "<")
        at, job_id = _position(cursor) if cursor else (-1e18 if rising else 1e18, 0)
        keys: list[Row] = []
        for state in states:
            for condition in _conditions(state, "$3") if (holding := _holding(lanes, state)) else ():
                # Two ranges, because SQLite seeks a pair by its first part alone and bulk jobs share a time.
                for after in (f"at = $4 AND id {beyond} $5", f"at {beyond} $4"):
                    sql = tx.first_in_lanes(f"{condition} AND {after}", order)
                    keys += tx.rows(sql, holding, limit + 1, tx.now, at, job_id)
        keys.sort(reverse=not rising)
        ids = [key[1] for key in keys[:limit]]
        rows = {row[0]: row for row in tx.rows(f"SELECT {_COLUMNS} FROM jobs WHERE id = ANY($1)", ids)}
        following = "{!r}/{}".format(*keys[limit - 1]) if len(keys) > limit else None
        return JobPage([_job(tx, rows[each]) for each in ids], following, _total(lanes, wanted))

    def _page_by_id(self, wanted: JobFilter, limit: int, cursor: str | None) -> JobPage:
        below = _position(cursor)[1] if cursor else _LAST_ID
        jobs = list(islice(self._matches(wanted, below, min(limit + 1, _ROWS_PER_SCAN)), limit + 1))
        following = f"0/{jobs[limit - 1].id}" if len(jobs) > limit else None
        total = None if wanted.search or wanted.cause else self._count(wanted)
        return JobPage(jobs[:limit], following, total)

    def _matches(self, wanted: JobFilter, below: int, step: int) -> Iterator[Job]:
        while below:
            jobs, below = self._scan(wanted, below, step)
            yield from (job for job in jobs if not wanted.search or search_finds(wanted.search, job))

    @reads
    def _count(self, tx: Transaction, wanted: JobFilter) -> int:
        return _total(_lanes(tx, wanted), wanted)

    @reads
    def _scan(self, tx: Transaction, wanted: JobFilter, below: int, limit: int) -> tuple[list[Job], int]:
        """Likely matches among the next ids, and the id to go on below: 0 at the end."""
        lanes = _lanes(tx, wanted)
        cause = _cause(wanted)
        table, only = (
            ("jobs INDEXED BY jobs_by_cause_id", f"cause = {cause} AND cause IS NOT NULL")
            if cause
            else ("jobs NOT INDEXED", "TRUE")
        )
        ((top,),) = tx.rows(f"SELECT max(id) FROM {table} WHERE {only} AND id < $1", below)
        if top is None or not any(_holding(lanes, state) for state in wanted.states or STATES):
            return [], 0
        floor = max(0, top - _IDS_PER_SCAN)
        parameters: list[object] = [top, floor, limit, tx.now, list(lanes)]
        states = " OR ".join(part for state in wanted.states or STATES for part in _conditions(state, "$4"))
        words = "".join(_mentions(word, lanes, parameters) for word in (wanted.search or "").lower().split())
        sql = f"""SELECT {_COLUMNS} FROM {table} WHERE {only} AND id <= $1 AND id > $2 {words}
            AND ({states}) AND lane + 0 = ANY($5) ORDER BY id DESC LIMIT $3"""
        rows = tx.rows(sql, *parameters)
        return [_job(tx, row) for row in rows], rows[-1][0] if len(rows) == limit else floor + 1


def _lanes(tx: Transaction, wanted: JobFilter) -> dict[int, LaneCount]:
    return {
        lane: count for lane, count in lane_counts(tx).items() if wanted.queue in (None, count.options.queue)
    }


def _holding(lanes: dict[int, LaneCount], state: State) -> list[int]:
    return [lane for lane, count in lanes.items() if getattr(count, state)]


def _total(lanes: dict[int, LaneCount], wanted: JobFilter) -> int:
    return sum(getattr(count, state) for count in lanes.values() for state in set(wanted.states or STATES))


def _conditions(state: State, now: str) -> list[str]:
    """The ranges of the main index that make up a public state."""
    if state == "pending":
        return [f"state = {PENDING}", f"state = {RESERVED}", *(f"state = {p} AND at <= {now}" for p in TIMED)]
    phases = [phase for phase, shown in STATE_OF.items() if shown == state]
    return [f"state = {phase}" + (f" AND at > {now}" if phase in TIMED else "") for phase in phases]


def _mentions(word: str, lanes: dict[int, LaneCount], parameters: list[object]) -> str:
    """A condition that lets through at least the jobs in which `search_finds` would find this word."""

    def parameter(value: object) -> str:
        parameters.append(value)
        return f"${len(parameters)}"

    def like(column: str, text: str) -> str:
        # The databases may fold only ASCII case, so any other character stands for any character.
        pattern = re.sub(r"[^\x20-\x7e]", "_", re.sub(r"([!%_])", r"!\1", storable(text)))
        return f"{column} ILIKE {parameter(f'%{pattern}%')} ESCAPE '!'"

    places = [like("payload", as_in_json(word)), like("error", word)]
    if named := [lane for lane, count in lanes.items() if word in count.options.task.lower()]:
        places.append(f"lane + 0 = ANY({parameter(named)})")
    if number := re.fullmatch(r"(?:.*:)?([0-9]{1,18})", word):
        places.append(f"id + 0 = {parameter(int(number[1]))}")
    return f" AND ({' OR '.join(places)})"


def _cause(wanted: JobFilter) -> int:
    if wanted.cause is None:
        return 0
    if not re.fullmatch(r"[0-9]{1,19}", wanted.cause) or not 0 < int(wanted.cause) <= _LAST_ID:
        raise BadInput(f"'{wanted.cause[:40]}' is not the id of a cause. See: qtop failures")
    return int(wanted.cause)


def _position(cursor: str) -> tuple[float, int]:
    if not (parts := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,20})?)/([0-9]{1,18})", cursor)):
        raise BadInput("That cursor did not come from a page of jobs.")
    return float(parts[1]), int(parts[2])


def _job(tx: Transaction, row: Row, output: str | None = None) -> Job:
    job_id, lane, phase, at, created, due, ended, running_s, attempts, merged, worker, error, payload = row
    options = tx.lane(lane)
    state: State = "pending" if phase in TIMED and at <= tx.now else STATE_OF[phase]
    args, kwargs = call_in(payload)
    started = None
    if phase == PROCESSING:
        started, ended, running_s = at, None, tx.age(at)
    elif state == "processed":
        ended = at
    if started is None and ended is not None and running_s is not None:
        started = ended - running_s
    if phase in TIMED or state == "pending":
        due = at
    return Job(
        id=job_id,
        task=options.task,
        args=args,
        kwargs=kwargs,
        params=list(options.params),
        queue=options.queue,
        state=state,
        attempts=attempts,
        max_attempts=options.retries + 1,
        merged=merged,
        error=error,
        output=output,
        worker=worker if attempts else None,
        priority=options.priority,
        lock=options.lock,
        created_at=timestamp(created),
        due_at=due and timestamp(due),
        started_at=started and timestamp(started),
        ended_at=ended and timestamp(ended),
        age_s=round(tx.now - at, 3) if phase in TIMED else tx.age(at),
        running_s=running_s,
    )

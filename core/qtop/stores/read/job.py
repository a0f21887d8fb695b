"""Reads one job whole: with its attempts, and what they printed."""

from msgspec import Struct

from qtop.masking import mask_excerpt
from qtop.model import Job, Output, Run, State
from qtop.output import Chunk, Cursor, chosen_attempt, end_of_output, output_of
from qtop.stores.database import Operations, Transaction, columns, reads
from qtop.stores.job_ids import no_such_job, parse_job_id
from qtop.stores.records import Call, decoded
from qtop.stores.states import MERGED, PROCESSING, PUBLIC_STATE, STOPPING, TIMED
from qtop.text import timestamp

MOST_RUNS = 1000
OF_ATTEMPT = "FROM outputs WHERE job = :job AND attempt = :attempt"


class JobRow(Struct, gc=False):
    id: int
    lane: int
    state: int
    state_at: float
    created_at: float
    due_at: float | None
    ended_at: float | None
    running_s: float | None
    attempts: int
    merged: int
    merged_into: int | None
    worker: str | None
    error: str | None
    payload: str
    ended_runs: int
    exit_code: int | None
    worker_name: str | None
    lock_key: str | None
    progress: str | None
    queued_by: str | None
    parent: int | None


class _RunRow(Struct):
    attempt: int
    worker: str | None
    worker_name: str | None
    started_at: float | None
    ended_at: float
    exit_code: int | None
    error: str | None


class _Attempt(Struct):
    job: Job
    attempt: int
    chunks: list[Chunk] | None


class OneJob(Operations):
    """An id also stands for the job that it merged into. Text is masked outside the transaction."""

    def get(self, job_id: int, *, reveal: bool = False) -> Job | None:
        """Its output is masked, unless `reveal`, since that takes all of it and only the end is given."""
        if (found := self._with_last_output(job_id)) is None:
            return None
        job, chunks = found.job, found.chunks or []
        job.output = end_of_output(job, chunks, reveal=reveal)
        if job.error and chunks and not reveal:
            printed = "".join(chunk.text for chunk in chunks)
            job.error = mask_excerpt(job.error, printed)
            for run in job.runs or ():
                if run.attempt == found.attempt and run.error:
                    run.error = mask_excerpt(run.error, printed)
        return job

    def existing(self, job_id: int | str, *, reveal: bool = False) -> Job:
        if (job := self.get(parse_job_id(job_id), reveal=reveal)) is None:
            raise no_such_job(job_id)
        return job

    @reads
    def state(self, tx: Transaction, job_id: int | str) -> State:
        """Cheap to ask often."""
        sql, wanted = "SELECT state, merged_into FROM jobs WHERE id = :id", parse_job_id(job_id)
        while rows := tx.rows(sql, id=wanted):
            ((state, wanted),) = rows
            if state != MERGED:
                return PUBLIC_STATE[state]
        raise no_such_job(job_id)

    def output(self, job_id: int, attempt: int | None, cursor: str | None, *, reveal: bool) -> Output | None:
        position = Cursor.parse(cursor) if cursor else None
        if (found := self._with_output(job_id, attempt, position)) is None:
            return None
        return output_of(found.job, found.attempt, found.chunks, position, reveal=reveal)

    @reads
    def _with_last_output(self, tx: Transaction, job_id: int) -> _Attempt | None:
        if (job := _whole_job(tx, job_id)) is None:
            return None
        attempt = chosen_attempt(job, None)
        chunks = _chunks(tx, job, attempt)
        # Until a retry prints something, the failure before it is the more useful.
        if not chunks and job.state == "processing":
            attempt -= 1
            chunks = _chunks(tx, job, attempt)
        return _Attempt(job, attempt, chunks)

    @reads
    def _with_output(
        self, tx: Transaction, job_id: int, attempt: int | None, cursor: Cursor | None
    ) -> _Attempt | None:
        if (job := _whole_job(tx, job_id)) is None:
            return None
        attempt = chosen_attempt(job, attempt)
        sql = f"SELECT coalesce(max(stop), 0) {OF_ATTEMPT}"
        is_unchanged = cursor and tx.values(sql, job=job.id, attempt=attempt) == [cursor.stop]
        return _Attempt(job, attempt, None if is_unchanged else _chunks(tx, job, attempt))


def job_from(tx: Transaction, row: JobRow) -> Job:
    options, call, is_timed = tx.options(row.lane), Call.of(row.payload), row.state in TIMED
    state: State = "pending" if is_timed and row.state_at <= tx.now else PUBLIC_STATE[row.state]
    due_at = row.state_at if is_timed or state == "pending" else row.due_at
    ended_at = row.state_at if state == "processed" else row.ended_at
    started_at = None if ended_at is None or row.running_s is None else ended_at - row.running_s
    running_s = row.running_s
    if row.state == PROCESSING:
        started_at, ended_at, running_s = row.state_at, None, tx.age(row.state_at)
    return Job(
        id=row.id,
        task=options.task,
        args=call.args,
        kwargs=call.kwargs,
        params=list(options.params),
        queue=options.queue,
        state=state,
        attempts=row.attempts,
        max_attempts=options.retries + 1,
        merged=row.merged,
        error=row.error,
        exit_code=None if row.state == PROCESSING else row.exit_code,
        worker=row.worker if row.attempts else None,
        worker_name=row.worker_name if row.attempts else None,
        priority=options.priority,
        lock=row.lock_key or options.lock,
        progress=row.progress and decoded(row.progress),
        queued_by=row.queued_by,
        parent=row.parent,
        created_at=timestamp(row.created_at),
        due_at=timestamp(due_at) if due_at else None,
        started_at=timestamp(started_at) if started_at else None,
        ended_at=timestamp(ended_at) if ended_at else None,
        age_s=round(tx.now - row.state_at, 3) if is_timed else tx.age(row.state_at),
        running_s=running_s,
    )


def _whole_job(tx: Transaction, job_id: int) -> Job | None:
    sql = f"SELECT {columns(JobRow)} FROM jobs WHERE id = :id"
    while rows := tx.fetch(JobRow, sql, id=job_id):
        if rows[0].state != MERGED:
            job = job_from(tx, rows[0])
            job.runs = _runs(tx, rows[0], job)
            if job.state == "processed" and tx.options(rows[0].lane).result:
                (result,) = tx.values("SELECT result FROM jobs WHERE id = :id", id=job.id)
                job.result = result and decoded(result)
            return job
        job_id = rows[0].merged_into or 0
    return None


def _runs(tx: Transaction, row: JobRow, job: Job) -> list[Run]:
    sql = f"SELECT {columns(_RunRow)} FROM runs WHERE job = :job AND attempt > :after ORDER BY attempt"
    ended = tx.fetch(_RunRow, sql, job=row.id, after=row.ended_runs - MOST_RUNS) if row.ended_runs else []
    runs = [
        Run(
            attempt=run.attempt,
            worker=run.worker,
            worker_name=run.worker_name,
            started_at=None if run.started_at is None else timestamp(run.started_at),
            ended_at=timestamp(run.ended_at),
            running_s=None if run.started_at is None else round(max(0, run.ended_at - run.started_at), 6),
            exit_code=run.exit_code,
            error=run.error,
        )
        for run in ended
    ]
    if (succeeded := job.state == "processed") or row.state in (PROCESSING, STOPPING):
        latest = Run(attempt=row.ended_runs + 1, worker=row.worker, worker_name=row.worker_name)
        latest.started_at, latest.running_s = job.started_at, job.running_s
        if succeeded:
            latest.ended_at, latest.exit_code = job.ended_at, job.exit_code
        runs.append(latest)
    return runs


def _chunks(tx: Transaction, job: Job, attempt: int) -> list[Chunk]:
    sql = f"SELECT {columns(Chunk)} {OF_ATTEMPT} ORDER BY start"
    return tx.fetch(Chunk, sql, job=job.id, attempt=attempt)

"""Records what became of claimed jobs."""

from collections import Counter

from qtop.causes import cause_of
from qtop.stores.database import Transaction, storable
from qtop.stores.moves import Standing, among, locked, move, recount, requeue
from qtop.stores.phases import CANCELLED, DEAD, FAILED, PROCESSED, PROCESSING, RESERVED, STOPPING
from qtop.stores.records import Ending, Report

_QUICK = f"""UPDATE jobs SET state = {PROCESSED}, token = NULL, due = at, at = $4, running_s = $5,
        attempts = attempts + 1, error = NULL, output = NULL
    WHERE token = $6 AND """

_END = f"""UPDATE jobs SET state = $1, token = NULL, lock = NULL, attempts = $2, running_s = $3, error = $4,
        output = $5, cause = $6, failing_since = coalesce(failing_since, $7), ended = $8, at = $9,
        suspect = FALSE, due = CASE WHEN state = {RESERVED} THEN at ELSE due END
    WHERE id = $10"""

_PHASES = {"processed": PROCESSED, "failed": FAILED, "dead": DEAD}
_BACK_IN_ITS_PLACE = f"at = CASE WHEN state = {RESERVED} THEN at ELSE due END"


def record(tx: Transaction, report: Report) -> tuple[int, int]:
    """Returns how many attempts were accepted as successes, and how many as failures."""
    succeeded, errored = _record_quick(tx, report), 0
    ids = [ending.job_id for ending in report.endings] + report.unstarted + report.suspects
    ids += [report.running] if report.running else []
    held = {job.id: job for job in locked(tx, ids) if job.token == report.token}
    stopping = [held.pop(job.id) for job in list(held.values()) if job.phase == STOPPING]
    move(tx, [job for job in stopping if job.id != report.running], CANCELLED)

    endings = [(held[ending.job_id], ending) for ending in report.endings if ending.job_id in held]
    for job, ending in endings:
        if ending.state == "processed" or ending.error:
            tx.tally.ended(job.lane, 1, succeeded=not ending.error, running_s=ending.running_s)
            succeeded += not ending.error
            errored += bool(ending.error)
        if ending.state == "pending":
            changes = f"{_BACK_IN_ITS_PLACE}, attempts = $3, error = coalesce($4, error), suspect = TRUE"
            requeue(tx, [job], changes, ending.attempts, ending.error and storable(ending.error))
    tx.run_each(_END, [_end(tx, job, ending) for job, ending in endings if ending.state != "pending"])

    changes = f"{_BACK_IN_ITS_PLACE}, attempts = attempts - CASE WHEN state = {RESERVED} THEN 0 ELSE 1 END"
    requeue(tx, [held[each] for each in report.unstarted if each in held], changes)
    requeue(tx, [held[each] for each in report.suspects if each in held], "suspect = TRUE")
    if report.running in held and held[report.running].phase == RESERVED:
        recount(tx, [held[report.running]], PROCESSING)
        sql = (
            f"UPDATE jobs SET state = {PROCESSING}, due = at, at = $1, attempts = attempts + 1 WHERE id = $2"
        )
        tx.run(sql, tx.now, report.running)

    # Another supervisor may be waiting for the lock or the twin, or may be the one to run the retry.
    tx.wakes_workers |= bool(stopping or errored) or any(j.twin or tx.lane(j.lane).lock for j, _ in endings)
    for note in report.notes:
        tx.note(*note)
    return succeeded, errored


def _record_quick(tx: Transaction, report: Report) -> int:
    if not report.quick:
        return 0
    chosen, bounds = among(report.quick)
    values = *bounds, tx.now, report.quick_s, report.token
    if report.only_lane is None:
        counts = Counter([lane for (lane,) in tx.rows(f"{_QUICK} {chosen} RETURNING lane", *values)])
    else:
        counts = +Counter({report.only_lane: tx.run(_QUICK + chosen, *values)})
    for lane, count in counts.items():
        tx.tally.count(lane, RESERVED, -count)
        tx.tally.count(lane, PROCESSED, count)
        tx.tally.ended(lane, count, succeeded=True, running_s=report.quick_s)
    return counts.total()


def _end(tx: Transaction, job: Standing, ending: Ending) -> tuple[object, ...]:
    phase, error = _PHASES[ending.state], ending.error and storable(ending.error)
    cause = cause_of(tx.lane(job.lane).task, error) if error else None
    recount(tx, [job], phase, cause)
    return (
        phase,
        ending.attempts,
        ending.running_s,
        error,
        ending.output and storable(ending.output),
        cause,
        tx.now if error else None,
        tx.now,
        tx.now + ending.retry_in_s,
        job.id,
    )

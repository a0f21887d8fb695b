"""Records what became of claimed jobs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from qtop.stores.database import Transaction
from qtop.stores.records import AttemptResult, Report
from qtop.stores.states import CANCELLED, ENDED_AS, PROCESSING, RESERVED, STOPPING
from qtop.stores.write.blocking import unblock_next
from qtop.stores.write.enqueue import add_for, lane_for
from qtop.stores.write.runs import Printed, UnsuccessfulRun, add_runs, save_output
from qtop.stores.write.successes import record_plain_successes, record_quick_successes
from qtop.stores.write.transitions import (
    LockedJob,
    count_moved,
    lock_jobs,
    make_pending,
    move,
    regrouped,
)

# A reserved job still has its due time in `state_at`.
_DUE_AT = f"CASE WHEN state = {RESERVED} THEN state_at ELSE due_at END"
_BACK_IN_ITS_PLACE = f"state_at = {_DUE_AT}"
_END_ATTEMPT = f"""UPDATE jobs SET state = :state, token = NULL, lock = NULL, attempts = :attempts,
        running_s = :running_s, error = CASE WHEN :keeps_error THEN error ELSE :error END,
        cause = :cause, progress = coalesce(:progress, progress), result = :result,
        exit_code = :exit_code, ended_runs = :ended_runs,
        failing_since = coalesce(failing_since, :failed_at), ended_at = :now, state_at = :state_at,
        runs_alone = FALSE, due_at = {_DUE_AT}
    WHERE id = :id"""


class AttemptCounts(Struct):
    succeeded: int = 0
    failed: int = 0


def record(tx: Transaction, reports: Sequence[Report]) -> defaultdict[str, AttemptCounts]:
    """Returns the attempts that it accepted, by worker."""
    counts: defaultdict[str, AttemptCounts] = defaultdict(AttemptCounts)
    released = record_plain_successes(tx, reports)  # The lane of each job that a worker no longer has.
    recorded = set(released)
    for report in reports:
        results = [result for result in report.results if result.job_id not in recorded]
        own = counts[report.worker]
        own.succeeded += record_quick_successes(tx, report) + len(report.results) - len(results)
        ids = [result.job_id for result in results] + report.unstarted + report.maybe_started
        ids += [report.running] if report.running else []
        if held := {job.id: job for job in lock_jobs(tx, ids) if job.token == report.token}:
            released |= {job.id: job.lane for job in held.values()}
            _record_held(tx, report, held, own)
        for entry in report.log:
            tx.log(entry)
    lanes = {lane: tx.options(lane) for lane in set(released.values())}
    # Another supervisor may be waiting for a lock or an equal job to be released.
    tx.wakes_workers |= any(options.is_exclusive for options in lanes.values())
    if any(options.lock_by_argument for options in lanes.values()):
        unblock_next(tx, [job for job, lane in released.items() if lanes[lane].lock_by_argument])
    return counts


def _record_held(tx: Transaction, report: Report, held: dict[int, LockedJob], counts: AttemptCounts) -> None:
    cancelled = [held.pop(job.id) for job in list(held.values()) if job.state == STOPPING]
    _finish_cancelling(tx, [job for job in cancelled if job.id != report.running], report)
    _end_attempts(tx, held, report.results, counts)
    uncounted = f"attempts = attempts - CASE WHEN state = {RESERVED} THEN 0 ELSE 1 END"
    make_pending(tx, [held[each] for each in report.unstarted if each in held], _BACK_IN_ITS_PLACE, uncounted)
    make_pending(tx, [held[each] for each in report.maybe_started if each in held], "runs_alone = TRUE")
    if report.running in held and held[report.running].state == RESERVED:
        count_moved(tx, [held[report.running]], PROCESSING)
        sql = f"""UPDATE jobs SET state = {PROCESSING}, due_at = state_at, state_at = :now,
            attempts = attempts + 1 WHERE id = :id"""
        tx.run(sql, now=tx.now, id=report.running)


def _finish_cancelling(tx: Transaction, jobs: list[LockedJob], report: Report) -> None:
    for job in jobs:
        result = next((each for each in report.results if each.job_id == job.id), None)
        attempt, exit_code = job.ended_runs + 1, result.exit_code if result else None
        add_runs(tx, [UnsuccessfulRun(job.id, attempt, None, exit_code, "Cancelled")])
        save_output(tx, [Printed(job.id, attempt, result.output if result else [])])
        changes = "ended_runs = :attempt", "exit_code = :exit_code"
        move(tx, [job], CANCELLED, *changes, attempt=attempt, exit_code=exit_code)


def _keep_runs(tx: Transaction, held: dict[int, LockedJob], results: list[AttemptResult]) -> None:
    attempts = [(each, held[each.job_id].ended_runs + 1) for each in results]
    failed = [
        UnsuccessfulRun(
            each.job_id, attempt, each.running_s, each.exit_code, each.error or each.note or "Interrupted"
        )
        for each, attempt in attempts
        if each.state != "processed"
    ]
    add_runs(tx, failed)
    save_output(tx, [Printed(each.job_id, attempt, each.output) for each, attempt in attempts])


def _end_attempts(
    tx: Transaction, held: dict[int, LockedJob], results: list[AttemptResult], counts: AttemptCounts
) -> None:
    if not (results := [result for result in results if result.job_id in held]):
        return
    _keep_runs(tx, held, results)
    ended = []
    for result in results:
        job, error = held[result.job_id], result.error and tx.storable(result.error)
        cause = _cause(tx, job, result)
        if cause:
            job = regrouped(tx, job, cause)
            tx.counters.failed(job.lane, cause, result.running_s)
            counts.failed += 1
            tx.wakes_workers = True  # Another supervisor may be the one to run the retry.
        elif result.state == "processed":
            tx.counters.succeeded(job.lane, 1, result.running_s)
            counts.succeeded += 1
        values = {
            "id": job.id,
            "attempts": result.attempts,
            "error": error,
            "exit_code": result.exit_code,
            "ended_runs": job.ended_runs + (result.state != "processed"),
            "cause": job.cause if result.state == "scheduled" else cause,
            "failed_at": tx.now if error else None,
        }
        if result.state == "pending":
            _return_interrupted(tx, _in_lane_for(tx, job, result), values)
        else:
            state = ENDED_AS[result.state]
            count_moved(tx, [job], state)
            times = {"now": tx.now, "state_at": tx.now + result.retry_in_s, "running_s": result.running_s}
            values["progress"] = result.progress and tx.storable(result.progress)
            values["result"] = result.result and tx.storable(result.result)
            ended.append({"state": state, "keeps_error": result.state == "scheduled", **values, **times})
            tx.wakes_workers |= result.state == "scheduled"
    tx.run_each(_END_ATTEMPT, ended)
    for result in results:
        for follow_up in result.follow_ups:
            add_for(tx, follow_up, "on_failure" if result.error else "on_success", result.job_id)


def _cause(tx: Transaction, job: LockedJob, result: AttemptResult) -> int | None:
    if result.cause or not result.error:
        return result.cause
    from qtop.causes import cause_of  # Here, so that a command that only looks need not import it.

    return cause_of(tx.options(job.lane).task, result.error)


def _in_lane_for(tx: Transaction, job: LockedJob, result: AttemptResult) -> LockedJob:
    if result.most_at_once is None:
        return job
    lane = lane_for(tx, replace(tx.options(job.lane), most_at_once=result.most_at_once))
    tx.run("UPDATE jobs SET lane = :lane WHERE id = :id", lane=lane, id=job.id)
    tx.counters.count(job.lane, job.state, -1, job.cause)
    tx.counters.count(lane, job.state, 1, job.cause)
    return replace(job, lane=lane)


def _return_interrupted(tx: Transaction, job: LockedJob, values: Mapping[str, object]) -> None:
    # Before it moves, so that if it merges into another job, that one takes over the failure.
    sql = """UPDATE jobs SET attempts = :attempts, error = coalesce(:error, error),
            cause = coalesce(:cause, cause), failing_since = coalesce(failing_since, :failed_at),
            exit_code = :exit_code, ended_runs = :ended_runs, runs_alone = TRUE
        WHERE id = :id"""
    tx.run(sql, **values)
    make_pending(tx, [job], _BACK_IN_ITS_PLACE)

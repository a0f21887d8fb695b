"""Records successes that have nothing more to them, many in one statement."""

from collections import Counter
from collections.abc import Sequence
from operator import itemgetter

from qtop.stores.database import Transaction
from qtop.stores.records import AttemptResult, Report
from qtop.stores.states import PROCESSED, PROCESSING, RESERVED
from qtop.stores.write.transitions import IdSet, lock_jobs, move

_QUICK_SUCCESS = (
    "due_at = state_at",
    "state_at = :now",
    "running_s = :running_s",
    "attempts = attempts + 1",
    "error = NULL",
)
_SUCCEED = f"""UPDATE jobs SET state = {PROCESSED}, token = NULL, lock = NULL, running_s = seconds,
        ended_at = :now, state_at = :now, error = NULL, runs_alone = FALSE
    FROM {{ended}} WHERE id = job AND token = claim AND state + 0 = {PROCESSING} AND cause IS NULL
    RETURNING id, lane"""


def record_quick_successes(tx: Transaction, report: Report) -> int:
    """In one statement, but for those that must first be read to leave a failure group."""
    if not report.quick_successes:
        return 0
    chosen = IdSet(report.quick_successes)
    sql = f"""UPDATE jobs SET state = {PROCESSED}, token = NULL, {", ".join(_QUICK_SUCCESS)}
        WHERE {chosen.condition} AND token = :token AND cause IS NULL"""
    values = {"now": tx.now, "running_s": report.quick_s, "token": report.token}
    if report.only_lane is None:
        by_lane = Counter(tx.values(f"{sql} RETURNING lane", **values, **chosen.parameters))
    else:
        by_lane = +Counter({report.only_lane: tx.run(sql, **values, **chosen.parameters)})
    for lane, jobs in by_lane.items():
        tx.counters.count(lane, RESERVED, -jobs)
        tx.counters.count(lane, PROCESSED, jobs)
    if by_lane.total() < len(report.quick_successes):
        retried = [job for job in lock_jobs(tx, report.quick_successes) if job.token == report.token]
        move(tx, retried, PROCESSED, *_QUICK_SUCCESS, running_s=report.quick_s)
        by_lane.update(job.lane for job in retried)
    for lane, jobs in by_lane.items():
        tx.counters.succeeded(lane, jobs, report.quick_s)
    return by_lane.total()


def record_plain_successes(tx: Transaction, reports: Sequence[Report]) -> dict[int, int]:
    """Of jobs that were processing. Returns the lane of each that it recorded; others take the long way."""
    plain = [
        (result.job_id, report.token, float(result.running_s or 0))
        for report in reports
        for result in report.results
        if _is_plain_success(result)
    ]
    if not plain:
        return {}
    plain.sort(key=itemgetter(0))  # The order in which all writers lock rows.
    jobs, tokens, seconds = map(list, zip(*plain, strict=True))
    ended = tx.table("ended", job=jobs, claim=tokens, seconds=seconds)
    lanes: dict[int, int] = dict(tx.rows(_SUCCEED.format(ended=ended.sql), now=tx.now, **ended.parameters))
    for lane, count in Counter(lanes.values()).items():
        tx.counters.count(lane, PROCESSING, -count)
        tx.counters.count(lane, PROCESSED, count)
        tx.counters.succeeded(lane, count, None)
    return lanes


def _is_plain_success(result: AttemptResult) -> bool:
    has_more = result.output or result.follow_ups or result.result or result.progress
    return result.state == "processed" and result.exit_code is None and not has_more

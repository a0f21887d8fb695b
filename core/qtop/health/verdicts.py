"""What is wrong with one queue, each finding with a sentence of evidence."""

from collections.abc import Callable

from qtop.config import AlertSettings
from qtop.model import Activity, FailureGroup, JudgedQueue, RunningJob, Verdict, least
from qtop.text import cut, duration, plural, rate, short_duration

# A backlog younger than this is a busy moment, not saturation.
_SATURATED_WAIT_S = 3
# Running jobs are worth a mention from this age.
_LONG_RUN_S = 10
_SAME_MOMENT_S = 0.01
_OVER_AFTER_S = 300
_STRAY_AFTER_S = 4  # Without another failure.


def diagnose(queue: JudgedQueue, limits: AlertSettings) -> dict[Verdict, str]:
    """Every finding that holds. The first is the verdict: a cause comes before its effects."""
    findings = {verdict: evidence for verdict, rule in _RULES.items() if (evidence := rule(queue, limits))}
    if "failing" in findings and has_stopped_dying(queue) and not failure_surge(queue, limits):
        findings["failing"] = findings.pop("failing")  # What is wrong now comes first.
    return findings or {"ok": _all_is_well(queue, limits)}


def backlog(queue: JudgedQueue) -> str:
    oldest = f", oldest {duration(queue.oldest_wait_s)}" if queue.oldest_wait_s is not None else ""
    return f"{queue.pending or 0:,} pending{oldest if queue.pending else ''}"


def overdue(queue: JudgedQueue) -> str:
    return f"scheduled jobs are overdue by {duration(queue.oldest_wait_s or 0)}"


def hold(queue: JudgedQueue) -> str:
    """What holds back pending jobs, as a clause to append. Only the source can know."""
    held = (queue.pending or 0) - (queue.claimable or 0)
    if queue.held_by is None or held <= 0:
        return ""
    return f", {held:,} held by {queue.held_by}" if queue.claimable else f", held by {queue.held_by}"


def slowness(queue: JudgedQueue) -> str:
    """Its task that has slowed most, as a clause to append."""
    return f"; {queue.slow_tasks[0].evidence}" if queue.slow_tasks else ""


def _cause(top: FailureGroup | None) -> str:
    if top is None:
        return ""
    since = f" (first {duration(top.first_seen_s)} ago)" if top.first_seen_s is not None else ""
    return f"; {top.task}: {cut(top.error, 120)}{since}"


def retrying(queue: JudgedQueue) -> int:
    """Jobs that have failed and will be tried again. One whose retry is due counts as pending, not failed."""
    top = queue.top_failure
    return max(queue.failed or 0, top.count - top.dead if top else 0)


def fails_often(recent: Activity, limits: AlertSettings) -> bool:
    return (recent.failed or 0) * 60 / max(60, recent.window_s) >= limits.failure_rate


def failure_surge(queue: JudgedQueue, limits: AlertSettings) -> str | None:
    if _is_cleared_up(queue):
        return None
    return _failing_often(queue, limits) or _failing_task(queue, limits) or _nothing_succeeds(queue, limits)


def surge_cause(queue: JudgedQueue, limits: AlertSettings) -> FailureGroup | None:
    """The group that `failure_surge` names."""
    is_one_task = _failing_task(queue, limits) and not _failing_often(queue, limits)
    return queue.failing_task if is_one_task else queue.top_failure


def _failing_task(queue: JudgedQueue, limits: AlertSettings) -> str | None:
    if (group := queue.failing_task) is None or group.count < limits.failure_rate / 2:
        return None
    return f"{plural(group.count, 'job')} failed in a row{_cause(group)}"


def _is_cleared_up(queue: JudgedQueue) -> bool:
    return queue.dead == queue.failed == retrying(queue) == 0 and bool(
        queue.latest and not queue.latest.failed
    )


def _failing_often(queue: JudgedQueue, limits: AlertSettings) -> str | None:
    if (recent := queue.recent) is None or not fails_often(recent, limits):
        return None
    failed = recent.failed or 0
    when_and_why = f"in {duration(recent.window_s)}{_cause(queue.top_failure)}"
    if recent.processed is None:
        is_slight = failed / (failed + (queue.processed_at_most or 0)) < limits.failure_share
        return None if is_slight or queue.awaits_totals else f"{plural(failed, 'new failure')} {when_and_why}"
    share = failed / (failed + recent.processed)
    if share < limits.failure_share:
        return None
    return f"{share:.0%} failing, {failed:,} {when_and_why}"


def _nothing_succeeds(queue: JudgedQueue, limits: AlertSettings) -> str | None:
    """On a quiet queue, or between slow retries, every attempt can fail without reaching the rate."""
    if (recent := queue.recent) is None or fails_often(recent, limits):
        return None
    top, failures = queue.top_failure, max(recent.failed or 0, retrying(queue))
    if recent.processed != 0 or failures < limits.failure_rate / 2:
        return None
    failed_s = top.last_seen_s if top else None
    last_attempt_failed = failed_s is not None and failed_s <= (queue.last_end_s or 0) + _SAME_MOMENT_S
    if not recent.failed and not last_attempt_failed:
        return None
    return f"every recent attempt failed, {failures:,} or more{_cause(top)}"


def dead_jobs(queue: JudgedQueue, limits: AlertSettings) -> str | None:
    if not queue.dead or queue.dead < limits.dead_jobs:
        return None
    newest = f", newest {duration(queue.newest_dead_s or 0)} ago" if has_stopped_dying(queue) else ""
    return plural(queue.dead, "dead job") + newest + _cause(queue.top_dead or queue.top_failure)


def has_stopped_dying(queue: JudgedQueue) -> bool:
    """Whether its dead jobs are from trouble that is over."""
    return (queue.newest_dead_s or 0) > _OVER_AFTER_S


def _paused(queue: JudgedQueue, limits: AlertSettings) -> str | None:
    if not queue.paused:
        return None
    who = f" by {queue.paused_by}" if queue.paused_by else ""
    when = f" {duration(queue.paused_s)} ago" if queue.paused_s is not None else ""
    return f"paused{who}{when}, {backlog(queue)}"


def _no_workers(queue: JudgedQueue, limits: AlertSettings) -> str | None:
    return unserved_due_jobs(queue, limits) or _unserved_future_jobs(queue, limits)


def unserved_due_jobs(queue: JudgedQueue, limits: AlertSettings) -> str | None:
    if _has_unlisted_worker(queue, limits):
        return None
    orphan = next((job for job in queue.running or () if job.orphaned), None)
    if orphan and queue.workers == 0 and (queue.paused or not queue.pending):
        return f"no workers, and job {orphan.id} ({orphan.task}) was left running by a lost worker"
    if queue.paused:
        return None
    if queue.workers == 0 and queue.pending:
        return f"no workers{_quiet_ones(queue)}, {backlog(queue)}"
    if queue.workers == 0 and (queue.scheduled or queue.failed) and queue.oldest_wait_s:
        return f"no workers{_quiet_ones(queue)}, and {overdue(queue)}"
    for share in queue.tasks or ():
        if share.served is False and share.pending:
            return f"no worker knows task '{share.task}', {share.pending:,} pending"
    return None


def _quiet_ones(queue: JudgedQueue) -> str:
    return f" ({queue.quiet_workers:,} quiet)" if queue.quiet_workers else ""


def _unserved_future_jobs(queue: JudgedQueue, limits: AlertSettings) -> str | None:
    if queue.paused or _has_unlisted_worker(queue, limits):
        return None
    counts = {"scheduled": queue.scheduled, "awaiting retry": queue.failed}
    if queue.workers == 0 and any(counts.values()):
        return "no workers, " + ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    for share in queue.tasks or ():
        if share.served is False and share.scheduled:
            return f"no worker knows task '{share.task}', {share.scheduled:,} due later"
    return None


def _has_unlisted_worker(queue: JudgedQueue, limits: AlertSettings) -> bool:
    return queue.unlisted_work_s is not None and queue.unlisted_work_s <= limits.not_consuming


def _not_consuming(queue: JudgedQueue, limits: AlertSettings) -> str | None:
    claimable = queue.pending if queue.claimable is None else queue.claimable
    if queue.paused or not claimable:
        return None
    if queue.idle_workers:
        workers = plural(queue.idle_workers, "idle worker")
    elif queue.idle_workers is None and queue.workers and queue.processing == 0:
        workers = plural(queue.workers, "live worker")
    else:
        return None
    waited_s = queue.oldest_wait_s if queue.claimable_wait_s is None else queue.claimable_wait_s
    if waited_s is None and queue.unchanged_s is None:
        return None
    silent_s = least(waited_s, queue.last_start_s, queue.last_end_s, queue.unchanged_s) or 0
    if silent_s <= limits.not_consuming:
        return None
    return f"not consuming: {workers}, yet nothing started in {duration(silent_s)}, {backlog(queue)}"


def _stuck(queue: JudgedQueue, limits: AlertSettings) -> str | None:
    if queue.running is None:
        if queue.processing and queue.unchanged_s is not None and queue.unchanged_s > limits.stuck:
            return f"stuck: {queue.processing:,} processing, no count moved in {duration(queue.unchanged_s)}"
        return None
    if (job := stuck_job(queue, limits)) is None:
        return None
    if _is_abandoned(job, queue):
        return f"stuck: job {job.id} ({job.task}) was left running by a lost worker"
    limit = _limit_s(job, limits)
    return (
        f"stuck: {_has_run(job)}, expected under {duration(limit) if limit >= 1 else short_duration(limit)}"
    )


def stuck_job(queue: JudgedQueue, limits: AlertSettings) -> RunningJob | None:
    for job in queue.running or ():
        if _is_abandoned(job, queue) or job.running_s > _limit_s(job, limits):
            return job
    return None


def _is_abandoned(job: RunningJob, queue: JudgedQueue) -> bool:
    return bool(job.orphaned) and queue.workers != 0  # With none, `no_workers` says so.


def _limit_s(job: RunningJob, limits: AlertSettings) -> float:
    return limits.stuck if job.warn_after_s is None else job.warn_after_s


def _has_run(job: RunningJob) -> str:
    verb = "run" if job.held_at_most_s is None else "been with its worker for at least"
    return f"job {job.id} ({job.task}) has {verb} {duration(job.running_s)}"


def _failing(queue: JudgedQueue, limits: AlertSettings) -> str | None:
    return failure_surge(queue, limits) or dead_jobs(queue, limits)


def _saturated(queue: JudgedQueue, limits: AlertSettings) -> str | None:
    if queue.paused or not queue.workers or queue.idle_workers != 0 or queue.trend != "growing":
        return None
    if queue.oldest_wait_s is not None and queue.oldest_wait_s < _SATURATED_WAIT_S:
        return None
    busy = "the only worker is busy" if queue.workers == 1 else f"all {queue.workers:,} workers busy"
    flow = ""
    if queue.rate_in is not None and queue.rate_out is not None:
        flow = f", in {rate(queue.rate_in)}, out {rate(queue.rate_out)}"
    mostly = f", mostly {queue.tasks[0].task}" if queue.tasks and queue.tasks[0].pending else ""
    return f"saturated: {busy}{flow}, {backlog(queue)}{mostly}"


def _unknown(queue: JudgedQueue, limits: AlertSettings) -> str | None:
    """No rule has found trouble, but there is no evidence that work is being done, either."""
    if queue.pending is None and (reserved := queue.other_states.get("reserved")):
        return f"{reserved:,} reserved, and none acknowledged lately: they await an ETA, or a worker hangs"
    if queue.pending is None:
        return "the source does not say how many jobs wait"
    wait_s = queue.oldest_wait_s
    if not queue.pending and (wait_s or 0) > limits.not_consuming:
        return f"{overdue(queue)}; is their scheduler running?"
    moved_s = _seen_moving_s(queue)
    is_moving = moved_s is not None and moved_s <= limits.not_consuming
    # With the wait and the idle workers known, `not_consuming` would have found a stall.
    stall_is_ruled_out = wait_s is not None and (
        wait_s <= limits.not_consuming or queue.idle_workers is not None
    )
    # So would `stuck`, where every worker is busy with a job whose start is known.
    stall_is_ruled_out |= bool(queue.workers and queue.idle_workers == 0 and queue.running)
    if queue.pending and not (is_moving or stall_is_ruled_out):
        if queue.unchanged_s is None:
            return f"{backlog(queue)}{hold(queue)}; not yet seen whether jobs start"
        return f"{backlog(queue)}{hold(queue)}; no job seen to start in {duration(queue.unchanged_s)}"
    has_other_workers = queue.quiet_workers or _has_unlisted_worker(queue, limits)
    if queue.processing and queue.workers == 0 and not has_other_workers:
        return f"{queue.processing:,} processing, but no live worker is listed"
    may_be_stuck = queue.running is None or any(
        (job.held_at_most_s or 0) > _limit_s(job, limits) for job in queue.running
    )
    if queue.processing and may_be_stuck and moved_s is None:
        return f"{queue.processing:,} processing; not yet seen whether they move"
    if queue.failed and queue.recent is None:
        return f"{queue.failed:,} failed; not yet seen whether failures grow"
    if queue.awaits_totals and queue.recent and fails_often(queue.recent, limits):
        return f"{plural(queue.recent.failed or 0, 'new failure')}; not yet seen how many jobs succeed"
    if (
        queue.recent
        and (failed := briefly_heard_failures(queue)) > limits.failure_share * queue.recent.events
    ):
        heard = f"{plural(failed, 'failure')} in {duration(queue.recent.window_s)}"
        return f"{heard}, and not yet seen whether that goes on{_cause(queue.top_failure)}"
    return None


def _seen_moving_s(queue: JudgedQueue) -> float | None:
    """Since a job was seen to start or end, or the queue to be empty. None if neither ever was."""
    unchanged_s = queue.unchanged_s
    if unchanged_s is not None and queue.watched_s is not None and unchanged_s >= queue.watched_s:
        unchanged_s = None  # It counts from the first poll, not from anything that happened.
    return least(unchanged_s, queue.last_start_s, queue.last_end_s)


def briefly_heard_failures(queue: JudgedQueue) -> int:
    """Where they leave no record, only listening for longer can tell a stray one from a storm."""
    recent, top = queue.recent, queue.top_failure
    if not (queue.hides_failures and recent and recent.is_brief and top):
        return 0
    return (recent.failed or 0) if (top.last_seen_s or 0) < _STRAY_AFTER_S else 0


def unseen_failures(queue: JudgedQueue) -> str | None:
    if not queue.hides_failures:
        return None
    if queue.recent and queue.recent.failed is not None:
        return f"failures known only for the last {duration(queue.recent.window_s)}"
    return "failures unknown without a Redis result backend, or -E and a running qtop"


def _all_is_well(queue: JudgedQueue, limits: AlertSettings) -> str:
    parts = [backlog(queue) + hold(queue)] if queue.pending else ["nothing waiting"]
    if _has_unlisted_worker(queue, limits):
        parts.append("served by an unlisted worker")
    if queue.drain_s is not None:
        parts.append(f"clears in {duration(queue.drain_s)}")
    if queue.rate_out:
        parts.append(f"finishing {rate(queue.rate_out)}")
    if caveat := unseen_failures(queue):
        parts.append(caveat)
    longest = max(queue.running or (), key=lambda job: job.running_s, default=None)
    if longest and longest.running_s >= _LONG_RUN_S:
        parts.append(_has_run(longest))
    if waiting := retrying(queue):
        parts.append(f"{waiting:,} awaiting retry{_cause(queue.top_failure)}")
    return ", ".join(parts)


_RULES: dict[Verdict, Callable[[JudgedQueue, AlertSettings], str | None]] = {
    "paused": _paused,
    "no_workers": _no_workers,
    "not_consuming": _not_consuming,
    "stuck": _stuck,
    "failing": _failing,
    "saturated": _saturated,
    "unknown": _unknown,
}

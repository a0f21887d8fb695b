"""What is wrong with one queue, each finding with its sentence of evidence."""

from collections.abc import Callable

from qtop.config import AlertSettings
from qtop.model import FailureGroup, Queue, Verdict, least
from qtop.text import cut, duration, plural, rate

# A backlog younger than this is a busy moment, not saturation.
_SATURATED_WAIT_S = 3
# Running jobs are worth a mention from this age.
_LONG_RUN_S = 10


def diagnose(queue: Queue, limits: AlertSettings) -> dict[Verdict, str]:
    """Every finding that holds. The first is the verdict: a cause comes before its effects."""
    findings = {verdict: evidence for verdict, rule in _RULES.items() if (evidence := rule(queue, limits))}
    return findings or {"ok": _all_is_well(queue, limits)}


def backlog(queue: Queue) -> str:
    oldest = f", oldest {duration(queue.oldest_wait_s)}" if queue.oldest_wait_s is not None else ""
    return f"{queue.pending or 0:,} pending{oldest if queue.pending else ''}"


def overdue(queue: Queue) -> str:
    return f"scheduled jobs are overdue by {duration(queue.oldest_wait_s or 0)}"


def hold(queue: Queue) -> str:
    """What holds back pending jobs, as a clause to append. Only the source can know."""
    held = (queue.pending or 0) - (queue.claimable or 0)
    if queue.held_by is None or held <= 0:
        return ""
    return f", {held:,} held by {queue.held_by}" if queue.claimable else f", held by {queue.held_by}"


def _cause(top: FailureGroup | None) -> str:
    if top is None:
        return ""
    since = f" (first {duration(top.first_seen_s)} ago)" if top.first_seen_s is not None else ""
    return f"; {top.task}: {cut(top.error, 120)}{since}"


def failure_surge(queue: Queue, limits: AlertSettings) -> str | None:
    recent = queue.recent
    if recent is None or not recent.failed:
        return None
    if queue.failed == queue.dead == 0 and queue.latest and not queue.latest.failed:
        return None  # It is over, and has been cleared up.
    if recent.failed * 60 / max(60, recent.window_s) < limits.failure_rate:
        return None
    when_and_why = f"in {duration(recent.window_s)}{_cause(queue.top_failure)}"
    if recent.processed is None:
        return f"{plural(recent.failed, 'new failure')} {when_and_why}"
    share = recent.failed / (recent.failed + recent.processed)
    if share < limits.failure_share:
        return None
    return f"{share:.0%} failing, {recent.failed:,} {when_and_why}"


def dead_jobs(queue: Queue, limits: AlertSettings) -> str | None:
    if not queue.dead or queue.dead < limits.dead_jobs:
        return None
    return plural(queue.dead, "dead job") + _cause(queue.top_dead or queue.top_failure)


def _paused(queue: Queue, limits: AlertSettings) -> str | None:
    if not queue.paused:
        return None
    who = f" by {queue.paused_by}" if queue.paused_by else ""
    when = f" {duration(queue.paused_s)} ago" if queue.paused_s is not None else ""
    return f"paused{who}{when}, {backlog(queue)}"


def _no_workers(queue: Queue, limits: AlertSettings) -> str | None:
    return unserved_due_jobs(queue, limits) or _unserved_future_jobs(queue, limits)


def unserved_due_jobs(queue: Queue, limits: AlertSettings) -> str | None:
    if _has_unlisted_worker(queue, limits):
        return None
    orphan = next((job for job in queue.running or () if job.orphaned), None)
    if orphan and queue.workers == 0 and not queue.pending:
        return f"no workers, and job {orphan.id} ({orphan.task}) was left running by a lost one"
    if queue.paused:
        return None
    if queue.workers == 0 and queue.pending:
        return f"no workers, {backlog(queue)}"
    if queue.workers == 0 and queue.scheduled and queue.oldest_wait_s:
        return f"no workers, and {overdue(queue)}"
    for share in queue.tasks or ():
        if share.served is False and share.pending:
            return f"no worker knows task '{share.task}', {share.pending:,} pending"
    return None


def _unserved_future_jobs(queue: Queue, limits: AlertSettings) -> str | None:
    if queue.paused or _has_unlisted_worker(queue, limits):
        return None
    counts = {"scheduled": queue.scheduled, "awaiting retry": queue.failed}
    if queue.workers == 0 and any(counts.values()):
        return "no workers, " + ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    for share in queue.tasks or ():
        if share.served is False and share.scheduled:
            return f"no worker knows task '{share.task}', {share.scheduled:,} due later"
    return None


def _has_unlisted_worker(queue: Queue, limits: AlertSettings) -> bool:
    return queue.unlisted_work_s is not None and queue.unlisted_work_s <= limits.not_consuming


def _not_consuming(queue: Queue, limits: AlertSettings) -> str | None:
    claimable = queue.pending if queue.claimable is None else queue.claimable
    if queue.paused or not queue.idle_workers or not claimable:
        return None
    waited = queue.oldest_wait_s if queue.claimable_wait_s is None else queue.claimable_wait_s
    signs = (waited, queue.last_start_s, queue.last_end_s, queue.unchanged_s)
    silences = [seconds for seconds in signs if seconds is not None]
    if (waited is None and queue.unchanged_s is None) or min(silences) <= limits.not_consuming:
        return None
    idle = plural(queue.idle_workers, "idle worker")
    return f"not consuming: {idle}, yet nothing started in {duration(min(silences))}, {backlog(queue)}"


def _stuck(queue: Queue, limits: AlertSettings) -> str | None:
    if queue.running is None:
        if queue.processing and queue.unchanged_s is not None and queue.unchanged_s > limits.stuck:
            return f"stuck: {queue.processing:,} processing, no count moved in {duration(queue.unchanged_s)}"
        return None
    for job in queue.running:
        limit = limits.stuck if job.warn_after_s is None else job.warn_after_s
        if job.running_s > limit:
            ran = duration(job.running_s)
            return f"stuck: job {job.id} ({job.task}) has run {ran}, expected under {duration(limit)}"
    return None


def _failing(queue: Queue, limits: AlertSettings) -> str | None:
    return failure_surge(queue, limits) or dead_jobs(queue, limits)


def _saturated(queue: Queue, limits: AlertSettings) -> str | None:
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


def _unknown(queue: Queue, limits: AlertSettings) -> str | None:
    if queue.pending is None:
        return "the source does not say how many jobs wait"
    if not queue.pending and (queue.oldest_wait_s or 0) > limits.not_consuming:
        return f"{overdue(queue)}; is their scheduler running?"
    still_s = least(queue.unchanged_s, queue.last_start_s, queue.last_end_s)
    moving = still_s is not None and still_s <= limits.not_consuming
    young = queue.oldest_wait_s is not None and queue.oldest_wait_s <= limits.not_consuming
    judged = queue.oldest_wait_s is not None and queue.idle_workers is not None
    if queue.pending and not (moving or young or judged):
        if queue.unchanged_s is None:
            return f"{backlog(queue)}; not yet seen whether jobs start"
        return f"{backlog(queue)}; no job seen to start in {duration(queue.unchanged_s)}"
    if queue.processing and queue.running is None and queue.unchanged_s is None:
        return f"{queue.processing:,} processing; a second reading will tell whether they move"
    if queue.failed and queue.recent is None:
        return f"{queue.failed:,} failed; a second reading will tell whether failures grow"
    return None


def _all_is_well(queue: Queue, limits: AlertSettings) -> str:
    parts = [backlog(queue) + hold(queue)] if queue.pending else ["nothing waiting"]
    if _has_unlisted_worker(queue, limits):
        parts.append("served by an unlisted worker")
    if queue.drain_s is not None:
        parts.append(f"clears in {duration(queue.drain_s)}")
    if queue.rate_out:
        parts.append(f"finishing {rate(queue.rate_out)}")
    longest = max(queue.running or (), key=lambda job: job.running_s, default=None)
    if longest and longest.running_s >= _LONG_RUN_S:
        parts.append(f"job {longest.id} ({longest.task}) has run {duration(longest.running_s)}")
    if queue.failed:
        parts.append(f"{queue.failed:,} awaiting retry{_cause(queue.top_failure)}")
    return ", ".join(parts)


_RULES: dict[Verdict, Callable[[Queue, AlertSettings], str | None]] = {
    "paused": _paused,
    "no_workers": _no_workers,
    "not_consuming": _not_consuming,
    "stuck": _stuck,
    "failing": _failing,
    "saturated": _saturated,
    "unknown": _unknown,
}

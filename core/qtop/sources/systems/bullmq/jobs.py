"""Jobs, from their hashes, and the lists and sets that hold them in each state."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec import Struct

from qtop.model import Job, State
from qtop.sources.support import parsing
from qtop.sources.support.job_ranges import JobRange
from qtop.sources.support.job_times import dated
from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.replies import pairs
from qtop.sources.systems.bullmq.delayed import MOST_TOLD_APART, DelayedJob, read_delayed
from qtop.sources.systems.bullmq.keys import DELAYED_SCORE_PER_S, Counts, Keys, WaitList, is_marker

_BRIEF_FIELDS = (
    *("name", "opts", "timestamp", "processedOn", "finishedOn", "pb"),
    *("atm", "attemptsMade", "ats", "retriedOn"),
)
_LISTED_FIELDS = (*_BRIEF_FIELDS, "data", "failedReason", "priority")
_ALL_FIELDS = (*_LISTED_FIELDS, "stacktrace", "returnvalue", "progress")
_SETS: dict[str, State] = {
    "failed": "dead",
    "completed": "processed",
    "delayed": "scheduled",
    "waiting-children": "scheduled",
}
_LOG_LINES = 1000


class JobHash(Struct):
    keys: Keys
    id: str
    fields: dict[str, str]

    @property
    def task(self) -> str:
        """Bull's jobs need no name, and the queue then says what they do."""
        name = self.fields.get("name", "__default__")
        return self.keys.queue if name == "__default__" else name

    @property
    def options(self) -> dict[str, Any]:
        return parsing.record(self.decoded("opts"))

    @property
    def has_run(self) -> bool:
        traces = ("processedOn", "atm", "attemptsMade", "ats", "retriedOn")
        return any(parsing.number(self.fields.get(name)) for name in traces)

    @property
    def first_due(self) -> float | None:
        created = self.moment("timestamp")
        return created and created + (parsing.number(self.options.get("delay")) or 0) / 1000

    def moment(self, name: str) -> float | None:
        return parsing.moment(self.fields.get(name), 1000)

    def decoded(self, name: str) -> Any:
        return parsing.document(self.fields[name].encode()) if name in self.fields else None

    def job(self, state: State, now: float, due: float | None = None) -> Job:
        fields, data = self.fields, self.decoded("data")
        if data is None and fields.get("data", "null") != "null":
            data = fields["data"]
        job = Job(
            id=self.keys.public_id(self.id),
            task=self.task,
            args=[] if data is None or isinstance(data, dict) else [data],
            kwargs=parsing.record(data),
            queue=self.keys.queue,
            state=state,
            attempts=self._attempts(state),
            max_attempts=parsing.count(self.options.get("attempts")) or 1,
            error=None if state == "processed" else fields.get("failedReason"),
            worker=fields.get("pb"),
            priority=parsing.count(fields.get("priority")) or None,
        )
        # Nothing records when a job that has run came back to wait.
        due = due or (None if self.has_run and state == "pending" else self.first_due)
        started, ended = self.moment("processedOn"), self.moment("finishedOn")
        if state == "failed":
            ended = started  # The nearest that a hash has to the time of a failure that will be retried.
        return dated(job, now, created=self.moment("timestamp"), due=due, started=started, ended=ended)

    def _attempts(self, state: State) -> int | None:
        """Version 4 counts an attempt at its start, later ones at its end, and Bull only if it fails."""
        made = parsing.count(self.fields.get("atm") or self.fields.get("attemptsMade") or 0)
        if made is None:
            return None
        if "ats" in self.fields:
            return made + (state == "processing")
        return max(made, int(state in ("processing", "processed")))


def read_hashes(
    redis: Redis, wanted: Sequence[tuple[Keys, str]], fields: Sequence[str] = _BRIEF_FIELDS
) -> list[JobHash | None]:
    """By default without the data, which may be large. None where a job is gone."""
    rows = redis.run([("HMGET", keys(job_id), *fields) for keys, job_id in wanted])
    return [
        JobHash(keys, job_id, {name: value for name, value in zip(fields, row, strict=True) if value})
        if row and any(row) and not is_marker(job_id)
        else None
        for (keys, job_id), row in zip(wanted, rows, strict=True)
    ]


def read_listed(redis: Redis, wanted: Sequence[tuple[Keys, str]]) -> list[JobHash | None]:
    return read_hashes(redis, wanted, _LISTED_FIELDS)


def read_job(redis: Redis, counts: Counts, job_id: str, now: float) -> Job | None:
    """With its result, and its log and latest stack trace as the output."""
    keys = counts.keys
    [found] = read_hashes(redis, [(keys, job_id)], _ALL_FIELDS)
    if found is None or "timestamp" not in found.fields:
        return None
    log, active, *scores = redis.run(
        [
            ("LRANGE", keys(f"{job_id}:logs"), -_LOG_LINES, -1),
            ("LRANGE", keys("active"), 0, -1),
            *(("ZSCORE", keys(name), job_id) for name in _SETS),
        ]
    )
    held_in = {name: score for name, score in zip(_SETS, scores, strict=True) if score is not None}
    state = next((_SETS[name] for name in held_in), "processing" if job_id in (active or ()) else "pending")
    due = parsing.moment(held_in.get("delayed"), DELAYED_SCORE_PER_S)
    if due and "failedReason" in found.fields:
        state = "failed"
    job = found.job("pending" if due and due < now and counts.late else state, now, due)
    traces = [trace for trace in parsing.items(found.decoded("stacktrace")) if isinstance(trace, str)]
    job.output = "\n".join([*(log or ()), *traces[-1:]]) or None
    job.result, job.progress = found.decoded("returnvalue"), found.decoded("progress") or None
    return job


def job_ranges(redis: Redis, counts: Counts, now: float) -> list[JobRange]:
    keys = counts.keys
    return [
        _list_range(redis, keys, WaitList("active", counts.active), "processing", now),
        *(_list_range(redis, keys, each, "pending", now) for each in counts.lists),
        _set_range(redis, keys, "prioritized", "pending", range(counts.prioritized), now),
        _set_range(redis, keys, "delayed", "pending", range(counts.late), now),
        *_delayed_ranges(redis, counts, now),
        _set_range(redis, keys, "waiting-children", "scheduled", range(counts.waiting_children), now),
        dead_range(redis, counts, now),
        _set_range(redis, keys, "completed", "processed", range(counts.completed), now),
    ]


def dead_range(redis: Redis, counts: Counts, now: float) -> JobRange:
    return _set_range(redis, counts.keys, "failed", "dead", range(counts.failed), now)


def _delayed_ranges(redis: Redis, counts: Counts, now: float) -> list[JobRange]:
    keys = counts.keys
    if not 0 < counts.not_due <= MOST_TOLD_APART:
        return [_set_range(redis, keys, "delayed", "scheduled", range(counts.late, counts.delayed), now)]

    def read(jobs: list[DelayedJob], start: int, count: int) -> list[Job | None]:
        page = jobs[start : start + count]
        found = read_listed(redis, [(keys, job.id) for job in page])
        return [
            each.job(job.state, now, job.due) if each else None for each, job in zip(found, page, strict=True)
        ]

    by_state = defaultdict(list)
    for job in read_delayed(redis, [counts]).get(keys.queue, ()):
        by_state[job.state].append(job)
    return [JobRange(state, keys.queue, len(jobs), partial(read, jobs)) for state, jobs in by_state.items()]


def _list_range(redis: Redis, keys: Keys, held_in: WaitList, state: State, now: float) -> JobRange:
    def read(start: int, count: int) -> list[Job | None]:
        last = -1 - held_in.leading_markers - start
        [ids] = redis.run([("LRANGE", keys(held_in.name), last - count + 1, last)])
        found = read_listed(redis, [(keys, job_id) for job_id in reversed(ids or ())])
        return [each.job(state, now) if each else None for each in found]

    return JobRange(state, keys.queue, max(0, held_in.length - held_in.leading_markers), read)


def _set_range(redis: Redis, keys: Keys, name: str, state: State, ranks: range, now: float) -> JobRange:
    command = "ZREVRANGE" if name in ("failed", "completed") else "ZRANGE"

    def read(start: int, count: int) -> list[Job | None]:
        first = ranks.start + start
        [reply] = redis.run([(command, keys(name), first, first + count - 1, "WITHSCORES")])
        scores = dict(pairs(reply))
        due_scores = scores if name == "delayed" else {}
        return [
            each.job(state, now, parsing.moment(due_scores.get(each.id), DELAYED_SCORE_PER_S))
            if each
            else None
            for each in read_listed(redis, [(keys, job_id) for job_id in scores])
        ]

    return JobRange(state, keys.queue, len(ranks), read)

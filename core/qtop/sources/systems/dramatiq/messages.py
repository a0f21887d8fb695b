"""Dramatiq's messages, from their JSON. Nothing is ever unpickled."""

from collections.abc import Sequence

from msgspec import Struct

from qtop.model import Job, State
from qtop.sources.support import parsing
from qtop.sources.support.job_times import dated
from qtop.sources.support.redis import Command, Redis
from qtop.sources.support.tracebacks import exception_in

_PICKLE = b"\x80"
_BODIES_PER_CALL = 100


class Message(Struct, gc=False):
    id: str  # Its key in Redis, which is new at every retry. Its own `message_id` is in no index.
    actor: str
    args: list[object] = []
    kwargs: dict[str, object] = {}
    sent_at: float | None = None  # The first time.
    due_at: float | None = None
    failed_at: float | None = None
    failures: int | None = None
    max_retries: int | None = None
    traceback: str | None = None
    time_limit_s: float | None = None  # Only one that was given for this message, not its actor's.

    @property
    def earliest_queued_at(self) -> float | None:
        """It joined its queue no sooner. After a delay it was later, but Dramatiq drops the due time."""
        return self.failed_at or self.sent_at

    @property
    def delayed_state(self) -> State:
        return "failed" if self.failures else "scheduled"

    def job(self, queue: str, state: State, now: float, died_at: float | None = None) -> Job:
        job = Job(
            id=self.id,
            task=self.actor,
            args=self.args,
            kwargs=self.kwargs,
            queue=queue,
            state=state,
            attempts=None if self.failures is None else self.failures + (state == "dead"),
            max_attempts=None if self.max_retries is None else self.max_retries + 1,
            error=self.traceback and exception_in(self.traceback),
            output=self.traceback,
        )
        if state == "dead" and job.error:
            job.error += " (from an earlier attempt)"  # The last one's is not stored.
        ended = died_at if state == "dead" else self.failed_at
        return dated(job, now, created=self.sent_at, due=self.due_at or self.earliest_queued_at, ended=ended)


def parse_message(message_id: str, body: bytes) -> Message:
    is_pickled = body.startswith(_PICKLE)
    fields = {} if is_pickled else parsing.record_in(body)
    if not fields:
        return Message(message_id, "(pickled)" if is_pickled else "(unreadable)")
    options = parsing.record(fields.get("options"))
    limit_ms = parsing.number(options.get("time_limit"))
    return Message(
        message_id,
        parsing.text(fields.get("actor_name")) or "?",
        parsing.items(fields.get("args")),
        parsing.record(fields.get("kwargs")),
        sent_at=parsing.moment(fields.get("message_timestamp"), 1000),
        due_at=parsing.moment(options.get("eta"), 1000),
        failed_at=parsing.moment(options.get("requeue_timestamp"), 1000),
        failures=parsing.count(options.get("retries", 0)),
        max_retries=parsing.count(options.get("max_retries")),
        traceback=parsing.text(options.get("traceback")),
        time_limit_s=limit_ms and limit_ms / 1000,
    )


def read_messages(redis: Redis, wanted: dict[str, Sequence[str]]) -> dict[str, Message]:
    """By id, from the ids wanted of each hash. Those that have gone are left out."""
    batches = [
        (key, ids[start : start + _BODIES_PER_CALL])
        for key, ids in wanted.items()
        for start in range(0, len(ids), _BODIES_PER_CALL)
    ]
    commands: list[Command] = [("HMGET", key, *ids) for key, ids in batches]
    return {
        message_id: parse_message(message_id, body)
        for (_, ids), bodies in zip(batches, redis.run(commands, as_bytes=True), strict=True)
        for message_id, body in zip(ids, bodies or (), strict=False)
        if body is not None
    }

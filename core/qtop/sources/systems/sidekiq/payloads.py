"""Sidekiq's jobs, from their JSON."""

import base64
from contextlib import suppress
from hashlib import blake2b
from typing import Any

import msgspec

from qtop.model import UNKNOWN_QUEUE, Job, State
from qtop.sources.support import active_job, parsing
from qtop.sources.support.job_times import dated
from qtop.sources.support.tracebacks import decompressed

_FIRST_TIME_IN_MS = 1e11  # In seconds it would be the year 5138.
_USUAL_RETRIES = 25
_SHOWN_OF_UNREADABLE = 2000


class Envelope(msgspec.Struct, gc=False):
    """The few fields that counting needs, which are much quicker to read than a whole job."""

    jid: Any = None
    queue: Any = None
    failed_at: Any = None
    retried_at: Any = None
    enqueued_at: Any = None


_ENVELOPES = msgspec.json.Decoder(Envelope)


def envelope(payload: bytes) -> Envelope:
    try:
        return _ENVELOPES.decode(payload)
    except parsing.DECODE_ERRORS:
        return msgspec.convert(parsing.record_in(payload), Envelope)


def id_of(payload: bytes) -> str:
    return parsing.text(envelope(payload).jid) or _made_up_id(payload)


def epoch(value: Any) -> float | None:
    """Job times are seconds up to Sidekiq 7 and milliseconds in 8. Both can share a queue."""
    return parsing.moment(value, 1000 if _is_in_ms(value) else 1)


def parse_job(
    payload: bytes, state: State, now: float, at: float | None = None, queue: str | None = None
) -> Job:
    """`at` is its score in a sorted set, or when it started to run."""
    fields = parsing.record_in(payload)
    job = Job(
        id=parsing.text(fields.get("jid")) or _made_up_id(payload),
        task="(unreadable)",
        queue=queue or parsing.text(fields.get("queue")) or UNKNOWN_QUEUE,
        state=state,
    )
    if fields:
        _add_call(job, fields)
        _add_failure(job, fields)
    else:
        job.args = [payload[:_SHOWN_OF_UNREADABLE].decode(errors="replace")]
    created, enqueued = epoch(fields.get("created_at")), epoch(fields.get("enqueued_at"))
    return dated(
        job,
        now,
        created=created,
        due=at if state in ("scheduled", "failed") else enqueued or created,
        started=at if state == "processing" else None,
        ended=at if state == "dead" else epoch(fields.get("retried_at") or fields.get("failed_at")),
    )


def requeued(payload: bytes, now: float) -> bytes | None:
    """As Sidekiq's own retry leaves it, with every other field byte for byte. None if it is no job."""
    try:
        fields = msgspec.json.decode(payload, type=dict[str, msgspec.Raw])
    except parsing.DECODE_ERRORS:
        return None
    created, retries = (
        parsing.document(bytes(fields.get(name, b""))) for name in ("created_at", "retry_count")
    )
    changes: dict[str, float] = {"enqueued_at": int(now * 1000) if _is_in_ms(created) else now}
    if type(retries) is int:
        changes["retry_count"] = retries - 1  # So that a retry by hand uses up none of its own.
    fields.pop("at", None)
    return msgspec.json.encode({**fields, **changes})


def _is_in_ms(value: Any) -> bool:
    return (parsing.number(value) or 0) > _FIRST_TIME_IN_MS


def _made_up_id(payload: bytes) -> str:
    return f"no-jid-{blake2b(payload, digest_size=8).hexdigest()}"


def _add_call(job: Job, fields: dict[str, Any]) -> None:
    args = parsing.items(fields.get("args"))
    first = parsing.record(args[0]) if args else {}
    task = parsing.text(fields.get("class")) or "?"
    if task.endswith("Wrapper") and "job_class" in first:
        wrapped, args, job.kwargs = active_job.read_call(first)
        task = wrapped or task
    elif fields.get("encrypt") and args:
        args[-1] = "[encrypted data]"
    job.task = parsing.text(fields.get("display_class")) or task
    job.args = args


def _add_failure(job: Job, fields: dict[str, Any]) -> None:
    retry, retries = fields.get("retry"), fields.get("retry_count")
    allowed = _USUAL_RETRIES if retry is True else 0 if retry is False else parsing.count(retry)
    job.max_attempts = None if allowed is None or fields.get("retry_for") else allowed + 1
    failures = 0 if retries is None else parsing.count(retries + 1) if type(retries) is int else None
    job.attempts = None if failures is None else failures + (job.state == "processing")
    parts = parsing.text(fields.get("error_class")), parsing.text(fields.get("error_message"))
    job.error = ": ".join(filter(None, parts)) or None
    if job.error:
        job.output = "\n".join(
            [job.error, *(f"  {line}" for line in _backtrace(fields.get("error_backtrace")))]
        )


def _backtrace(value: Any) -> list[str]:
    """Early releases of 6 wrote a plain list, or Marshal data, which is never loaded."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = parsing.document(decompressed(base64.b64decode(value)))
    return [line for line in parsing.items(value) if isinstance(line, str)]

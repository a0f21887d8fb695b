"""A Redis result backend, which stores and publishes how each task ended."""

import re
import time
from collections import deque
from collections.abc import Iterator, Sequence
from reprlib import Repr
from typing import Any

from msgspec import Struct

from qtop.errors import BadInput
from qtop.masking import mask_url
from qtop.sources.support import parsing
from qtop.sources.support.redis import Command, Redis
from qtop.sources.support.redis.patterns import starting_with
from qtop.sources.support.redis.scanning import KEYS_PER_CALL
from qtop.sources.support.tracebacks import exception_in
from qtop.sources.systems.celery.failures import MOST_FAILURES, Failure
from qtop.sources.systems.celery.messages import Task, arguments, decoded
from qtop.sources.systems.celery.subscription import Subscription
from qtop.targets import Target

_KEY = "celery-task-meta-"
_FIRST_BUDGET_S = 3
_SEARCH_BUDGET_S = 0.15  # While there is no sign that results are kept here.
_UNFINISHED_BUDGET_S = 0.5
_LATER_BUDGET_S = 0.05
_SHARE_OF_TIME = 0.005
_SOONEST_RESCAN_S = 10
_HEAD_BYTES = 48  # The status comes first, and a task's own result may be huge.
_FAILED = re.compile(rb"FAILURE|RETRY")
_ENDED = re.compile(rb"SUCCESS|FAILURE|RETRY|REVOKED")


class Result(Struct):
    task: Task
    status: str | None
    ended_at: float | None
    failure: Failure | None


class Page(Struct):
    """Of a scan of the stored results."""

    failures: list[Failure]
    scan_began_at: float
    is_last: bool


class Backend:
    """With `db`, another database of the server that `redis` speaks to."""

    def __init__(self, redis: Redis, prefix: str, db: int | None = None, *, is_certain: bool = False) -> None:
        self.is_certain = is_certain  # Whether results are known to go here.
        self.is_scanned = False
        self._redis, self._db = redis, None if db == redis.db else db
        self._start = (prefix + "_" if prefix and prefix[-1] not in ":_-." else prefix) + _KEY
        # Apart, so that a flood of successes pushes out no failure.
        self._heard_failures: deque[Result] = deque(maxlen=MOST_FAILURES)
        self._heard_others: deque[Result] = deque(maxlen=MOST_FAILURES)
        self._subscription = Subscription(redis, starting_with(self._start), self._hear)
        self._cursor, self._took_s, self._scan_at, self._began_at = b"0", 0.0, 0.0, 0.0
        self._owns_redis = False

    @classmethod
    def named(cls, given: str, broker: Redis, target: Target) -> "Backend":
        """By `?backend=`. The target's credential goes to another server only if its URL names a user."""
        prefix = broker.options["prefix"]
        if re.fullmatch(r"[0-9]{1,5}", given):
            return cls(broker, prefix, int(given), is_certain=True)
        if not (url := re.fullmatch(r"rediss?://([^:@/]+@)?[^@]+", given)):
            raise BadInput("?backend= takes a database number, none, or a redis:// URL without a password.")
        other = Target(
            kind="redis",
            address=given,
            label=mask_url(given),
            token_file=target.token_file if url[1] else None,
            takes_environment_token=bool(url[1]) and target.takes_environment_token,
            ca_file=target.ca_file,
        )
        backend = cls(Redis(other), prefix, is_certain=True)
        backend._owns_redis = True
        return backend

    @property
    def is_heard(self) -> bool:
        return self._subscription.began_at is not None

    def listen(self) -> None:
        if self.is_certain:
            self._subscription.ensure_subscribed()

    def heard(self) -> list[Result]:
        """Since the last call. All of a server's databases share its channels, so each is looked up."""
        heard = self._heard_failures, self._heard_others
        results = [each.popleft() for each in heard for _ in range(len(each))]
        results.sort(key=lambda result: result.ended_at or 0)
        stored = self._run([("EXISTS", self._start + result.task.id) for result in results])
        return [result for result, exists in zip(results, stored, strict=True) if exists]

    def scan(self, now: float) -> Iterator[Page]:
        """The next failures among the stored results, found within a small share of the time."""
        began = time.monotonic()
        if began < self._scan_at:
            return
        is_first = not (self._took_s or self.is_scanned)
        self._began_at = now if self._cursor == b"0" else self._began_at
        while True:
            pattern, cursor = starting_with(self._start), self._cursor.decode()
            [(following, keys)] = self._run([("SCAN", cursor, "MATCH", pattern, "COUNT", KEYS_PER_CALL)])
            self.is_certain |= bool(keys)
            failures = self._failed_among([key.decode(errors="replace") for key in keys])
            self._cursor = following  # Only now, so that a fault skips no key.
            yield Page(failures, self._began_at, is_last=following == b"0")
            if following == b"0" or time.monotonic() > began + self._budget_s(is_first=is_first):
                break
        self._took_s += time.monotonic() - began
        if self._cursor == b"0":
            self._scan_at = began + max(_SOONEST_RESCAN_S, self._took_s / _SHARE_OF_TIME)
            self._took_s, self.is_scanned = 0, True

    def result(self, task_id: str) -> Result | None:
        return _result(self._run([("GET", self._start + task_id)])[0])

    def ended_among(self, ids: Sequence[str]) -> set[str]:
        heads = self._run([("GETRANGE", self._start + each, 0, _HEAD_BYTES) for each in ids])
        return {each for each, head in zip(ids, heads, strict=True) if _ENDED.search(head or b"")}

    def close(self) -> None:
        self._subscription.close()
        if self._owns_redis:
            self._redis.close()

    def _budget_s(self, *, is_first: bool) -> float:
        if is_first:
            return _FIRST_BUDGET_S if self.is_certain else _SEARCH_BUDGET_S
        return _UNFINISHED_BUDGET_S if self.is_certain and not self.is_scanned else _LATER_BUDGET_S

    def _failed_among(self, keys: list[str]) -> list[Failure]:
        heads = self._run([("GETRANGE", key, 0, _HEAD_BYTES) for key in keys])
        failed = [key for key, head in zip(keys, heads, strict=True) if _FAILED.search(head or b"")]
        results = map(_result, self._run([("GET", key) for key in failed]))
        return [result.failure for result in results if result and result.failure]

    def _hear(self, published: bytes) -> None:
        if result := _result(published):
            (self._heard_failures if result.failure else self._heard_others).append(result)

    def _run(self, commands: Sequence[Command]) -> list[Any]:
        if self._db is None or not commands:
            return self._redis.run(commands, as_bytes=True)
        there_and_back = [("SELECT", self._db), *commands, ("SELECT", self._redis.db)]
        return self._redis.run(there_and_back, as_bytes=True)[1:-1]


def _result(data: bytes | None) -> Result | None:
    meta = parsing.record(decoded(data or b""))
    if not (task_id := parsing.text(meta.get("task_id"))):
        return None
    status, traceback = parsing.text(meta.get("status")), parsing.text(meta.get("traceback"))
    name, queue = parsing.text(meta.get("name")), parsing.text(meta.get("queue"))
    task = Task(task_id, name, queue, retries=parsing.count(meta.get("retries")))
    result = Result(task, status, parsing.iso_moment(meta.get("date_done")), None)
    if status in ("FAILURE", "RETRY"):
        task.args, task.kwargs = _spelled(meta.get("args")), _spelled(meta.get("kwargs"))
        result.failure = Failure(
            task=task,
            is_final=status == "FAILURE",
            error=_error(parsing.record(meta.get("result")), traceback),
            traceback=traceback,
            ended_at=result.ended_at,
            worker=parsing.text(meta.get("worker")),
        )
    return result


def _spelled(value: Any) -> str | None:
    if value is None:
        return None
    bounded = Repr()  # A small pickle can hold one list a billion times over.
    bounded.maxlevel, bounded.maxlist, bounded.maxdict, bounded.maxstring = 3, 20, 20, 1000
    return arguments(bounded.repr(value))


def _error(exception: dict[str, Any], traceback: str | None) -> str | None:
    if kind := parsing.text(exception.get("exc_type")):
        message = exception.get("exc_message")
        return f"{kind}: {', '.join(filter(None, map(parsing.text, parsing.items(message) or [message])))}"
    return traceback and exception_in(traceback)

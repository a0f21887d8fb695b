"""A job as views show it."""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import replace

from qtop.masking.arguments import DEEPEST_SHOWN, masked_value, secrets_in
from qtop.masking.echoes import Echoes
from qtop.masking.spans import Span
from qtop.masking.text import NO_ECHOES, SHORT_TEXT, mask_excerpt, mask_part, mask_text, may_hold_secret
from qtop.model import FailureGroup, Job, Snapshot
from qtop.text import cut

LISTED_TEXT = 1000
# How far to read beyond what is shown. What marks a secret comes before it, and the secret may be long.
MARGIN_BEFORE = 16_000
_MARGIN_AFTER = 500

_LISTED_ITEMS = 100
_LISTED_IN_ALL = 4000  # Characters, over all of a job's arguments.
_ITEM_SIZE = 20
_ALWAYS_LISTED = 8

_WORTH_REMEMBERING = 10_000
_MOST_REMEMBERED = 2000
_remembered: dict[int, set[str]] = {}  # The secrets in large arguments, by their hash.


class MaskedCall:
    """A job's arguments without their secrets. `params` are the names of `args`."""

    def __init__(self, args: list[Any], kwargs: dict[str, Any], params: Sequence[str] = ()) -> None:
        self._args, self._kwargs, self._params = args, kwargs, params

    @cached_property
    def args(self) -> list[Any]:
        return list(masked_value(self._args, self.mask, names=self._params))

    @cached_property
    def kwargs(self) -> dict[str, Any]:
        return dict(masked_value(self._kwargs, self.mask))

    @cached_property
    def echoes(self) -> Echoes:
        if self.is_short_and_plain:
            return NO_ECHOES
        if len(self._spelled) < _WORTH_REMEMBERING:
            return Echoes(secrets_in(self._args, self._kwargs, self._params))
        # Each poll shows the same failed jobs again.
        if (secrets := _remembered.get(key := hash(self._spelled))) is None:
            secrets = set(secrets_in(self._args, self._kwargs, self._params))
            if len(_remembered) >= _MOST_REMEMBERED:
                _remembered.clear()
            if sum(map(len, secrets)) < _WORTH_REMEMBERING:
                _remembered[key] = secrets
        return Echoes(secrets)

    @cached_property
    def is_short_and_plain(self) -> bool:
        """Whether there is nothing to mask or shorten, as is usual."""
        return 0 < len(self._spelled) <= SHORT_TEXT and not may_hold_secret(self._spelled.decode())

    @cached_property
    def _spelled(self) -> bytes:
        try:
            return msgspec.json.encode((self._args, self._kwargs, self._params))
        except (TypeError, ValueError, RecursionError):
            return b""

    def mask(self, text: str) -> str:
        """Its error or output, which may repeat a secret argument with nothing to mark it."""
        return text and mask_text(text, self.echoes)

    def head(self, text: str, limit: int) -> str:
        """The start of a text. One that must be cut is masked first, and a shorter one is left as it is."""
        if len(text) <= limit:
            return text
        return mask_part(text, Span(0, limit - 1), _MARGIN_AFTER, self.echoes)[: limit - 1] + "…"

    def listed(self, text: str) -> str:
        shown = self.mask(text) if len(text) <= LISTED_TEXT else text
        return self.head(shown, LISTED_TEXT)


def mask_job(job: Job) -> Job:
    call = MaskedCall(job.args, job.kwargs, job.params)
    error = job.error and call.mask(mask_excerpt(job.error, job.output or ""))
    output = job.output and call.mask(job.output)
    runs = job.runs and [replace(run, error=run.error and call.mask(run.error)) for run in job.runs]
    job = replace(job, args=call.args, kwargs=call.kwargs, error=error, output=output, runs=runs)
    if job.result is not None:
        job.result = masked_value(MaskedCall([job.result], {}).args, call.mask)[0]
    return _with_masked_notes(job, call)


def _with_masked_notes(job: Job, call: MaskedCall) -> Job:
    """Its lock and its progress, which may repeat an argument."""
    job.lock = job.lock and call.mask(job.lock)
    job.progress = job.progress and masked_value([job.progress], call.mask)[0]
    return job


def mask_listed_job(job: Job) -> Job:
    """As a list shows it: masked, shortened and without its output."""
    call, args, kwargs = MaskedCall(job.args, job.kwargs, job.params), job.args, job.kwargs
    if not call.is_short_and_plain:
        args, kwargs = _Abridger().abridged(args), _Abridger().abridged(kwargs)
        # Only other text needs the arguments read to their end: it may repeat a secret from anywhere in them.
        call = call if job.error or job.lock or job.progress else MaskedCall(args, kwargs, job.params)
        args, kwargs = masked_value(args, call.listed, names=job.params), masked_value(kwargs, call.listed)
    error = job.error and call.listed(job.error)
    listed = replace(job, args=args, kwargs=kwargs, error=error, output=None, runs=None, result=None)
    return _with_masked_notes(listed, call)


def mask_group(group: FailureGroup) -> FailureGroup:
    return replace(group, error=cut(mask_text(group.error), LISTED_TEXT))


def mask_top_failures(snapshot: Snapshot) -> None:
    """Masks them before the health rules quote them."""
    for queue in snapshot.queues:
        queue.top_failure = queue.top_failure and mask_group(queue.top_failure)
        queue.top_dead = queue.top_dead and mask_group(queue.top_dead)
        queue.failing_task = queue.failing_task and mask_group(queue.failing_task)


class _Abridger:
    """Copies as much of a value as a list shows. Texts keep a margin, to be cut once they are masked."""

    def __init__(self) -> None:
        self._room = _LISTED_IN_ALL

    def abridged(self, value: Any, depth: int = 0) -> Any:
        self._room -= _ITEM_SIZE
        if isinstance(value, str):
            self._room -= min(len(value), LISTED_TEXT)
            return value[: LISTED_TEXT + _MARGIN_AFTER]
        if not isinstance(value, list | dict):
            return value
        if depth > DEEPEST_SHOWN or (self._room <= 0 and depth > 1):
            return "…"
        kept: dict[Any, Any] = {}
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in islice(items, _LISTED_ITEMS):
            # A few are always kept, so that a value is not parted from the name beside it.
            if self._room <= 0 and len(kept) >= (3 if depth else _ALWAYS_LISTED):
                break
            kept[self.abridged(key) if isinstance(key, str) else key] = self.abridged(item, depth + 1)
        if len(kept) < len(value):
            kept["…"] = "…"
        return kept if isinstance(value, dict) else list(kept.values())

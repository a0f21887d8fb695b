"""Celery's messages. A task is known by its headers: its body is never decoded."""

import ast
from base64 import b64decode
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from qtop.model import UNKNOWN_QUEUE, Job, State
from qtop.sources.support import parsing

PICKLE = "application/x-python-serialize"
_LONGEST_ARGUMENTS = 2048  # Celery cuts them at 1,024, unless told otherwise.


class Task(Struct, gc=False):
    """One request to run a task. Its arguments are as Python would print them."""

    id: str
    name: str | None = None
    queue: str | None = None
    args: str | None = None
    kwargs: str | None = None
    retries: int | None = None
    eta: float | None = None
    priority: int | None = None
    is_pickled: bool = False
    delivery_tag: str | None = None  # Its message's. A task's id may be used again.
    ignores_result: bool = False

    @property
    def has_arguments(self) -> bool:
        return self.args is not None or self.kwargs is not None

    def as_job(self, state: State) -> Job:
        args, kwargs = _literal(self.args), _literal(self.kwargs)
        unread = [
            spelled
            for spelled, value, kind in ((self.args, args, list), (self.kwargs, kwargs, dict))
            if spelled and not isinstance(value, kind)
        ]
        has_begun = state in ("processing", "processed", "dead")
        return Job(
            id=self.id,
            task=self.name or "?",
            args=[*parsing.items(args), *unread],
            kwargs=parsing.record(kwargs),
            queue=self.queue or UNKNOWN_QUEUE,
            state=state,
            attempts=None if self.retries is None else self.retries + has_begun,
            priority=self.priority,
        )


def task_in(message: Any, queue: str | None) -> Task | None:
    message = parsing.record(message)
    headers, properties = parsing.record(message.get("headers")), parsing.record(message.get("properties"))
    if not (task_id := parsing.text(headers.get("id")) or parsing.text(properties.get("correlation_id"))):
        return None
    return Task(
        task_id,
        parsing.text(headers.get("task")),
        queue,
        arguments(headers.get("argsrepr")),
        arguments(headers.get("kwargsrepr")),
        parsing.count(headers.get("retries")),
        parsing.iso_moment(headers.get("eta")),
        parsing.count(properties.get("priority")),
        message.get("content-type") == PICKLE,
        parsing.text(properties.get("delivery_tag")),
        headers.get("ignore_result") is True,
    )


def arguments(spelled: Any) -> str | None:
    return spelled[:_LONGEST_ARGUMENTS] if isinstance(spelled, str) else None


def body_of(message: dict[str, Any]) -> Any:
    """That of an event or a reply. None if it cannot be read."""
    try:
        return decoded(b64decode(message.get("body") or ""))
    except (ValueError, TypeError):
        return None


def decoded(data: bytes) -> Any:
    """JSON, MessagePack, or the plain data in a pickle."""
    if data.startswith((b"{", b"[")):
        return parsing.document(data)
    if data.startswith(b"\x80"):
        from qtop.sources.systems.celery.pickles import plain_data

        return plain_data(data)
    with suppress(*parsing.DECODE_ERRORS):
        return msgspec.msgpack.decode(data)
    return None


def _literal(spelled: str | None) -> Any:
    """As JSON would hold it. None if it was cut short, or holds other than literals."""
    try:
        return msgspec.json.decode(msgspec.json.encode(_plain(ast.parse(spelled or "", mode="eval").body)))
    except (SyntaxError, ValueError, TypeError, OverflowError, MemoryError, RecursionError):
        return None


def _plain(node: ast.expr) -> Any:
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        return [_plain(each) for each in node.elts]
    if isinstance(node, ast.Dict) and all(node.keys):
        return {
            str(_plain(key)): _plain(value) for key, value in zip(node.keys, node.values, strict=True) if key
        }
    with suppress(ValueError):
        if isinstance(value := ast.literal_eval(node), str | int | float | None):
            return value
    return ast.unparse(node)  # Such as UUID('...'), which leaves its neighbours their names.

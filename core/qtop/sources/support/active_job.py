"""What a job of Rails' Active Job calls, whichever queue holds it."""

from typing import Any, NamedTuple

from qtop.sources.support import parsing

_DEEPEST_ARGUMENT = 50
_MAIL_JOBS = "ActionMailer::DeliveryJob", "ActionMailer::MailDeliveryJob"
_KEYWORD_MARKS = "_aj_ruby2_keywords", "_aj_symbol_keys"


class ActiveJobCall(NamedTuple):
    task: str | None
    args: list[Any]
    kwargs: dict[str, Any]


def read_call(serialized: dict[str, Any]) -> ActiveJobCall:
    """From the record that has `job_class` and `arguments`. A mail's task is its mailer and method."""
    task, args = parsing.text(serialized.get("job_class")), parsing.items(serialized.get("arguments"))
    if task in _MAIL_JOBS and len(args) >= 3:  # The mailer, its method, and how it is delivered.
        task, args = "#".join(parsing.text(each) or "?" for each in args[:2]), args[3:]
    if args and any(parsing.record(args[-1]).get(mark) for mark in _KEYWORD_MARKS):
        return ActiveJobCall(task, _plain(args[:-1]), parsing.record(_plain(args[-1])))
    return ActiveJobCall(task, _plain(args), {})


def _plain(value: Any, depth: int = 0) -> Any:
    """An argument without Active Job's marks. A record becomes its global id."""
    if depth > _DEEPEST_ARGUMENT:
        return value
    if isinstance(value, list):
        return [_plain(each, depth + 1) for each in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"_aj_globalid"}:
        return value["_aj_globalid"]
    if value.keys() == {"_aj_serialized", "value"}:
        return value["value"]
    return {key: _plain(each, depth + 1) for key, each in value.items() if not key.startswith("_aj_")}

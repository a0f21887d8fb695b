"""A task's `on_success` and `on_failure`: checked when tasks load, and made into jobs when one ends."""

from collections.abc import Callable, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from qtop.engine.requests import new_jobs, parse_request
from qtop.errors import BadInput, QtopError
from qtop.stores.records import LogEntry, Report, TaskSpec


def check_follow_ups(specs: Mapping[str, TaskSpec], *, are_all_known: bool) -> None:
    """Only a worker knows all tasks, since only it loads the app."""
    following: dict[str, list[str]] = {}
    for name, spec in specs.items():
        for option in ("on_success", "on_failure"):
            for line in getattr(spec.options, option):
                try:
                    request = parse_request(line)
                    if are_all_known or request.task in specs:
                        new_jobs([request], specs)
                except QtopError as error:
                    raise BadInput(f"Task '{name}': {option}: {error}") from None
                following.setdefault(name, []).append(request.task)
    try:
        TopologicalSorter(following).prepare()
    except CycleError as error:
        cycle = " → ".join(reversed(error.args[1]))
        raise BadInput(f"These tasks would follow each other for ever: {cycle}.") from None


def add_follow_ups(reports: Iterable[Report], known_tasks: Callable[[], Mapping[str, TaskSpec]]) -> None:
    """A job's own options name them, and a deploy may since have changed those tasks."""
    specs: Mapping[str, TaskSpec] = {}
    for report in reports:
        for result in [each for each in report.results if each.requests]:
            specs = specs or known_tasks()
            for line in result.requests:
                try:
                    result.follow_ups += new_jobs([parse_request(line)], specs)
                except QtopError as error:
                    message = f"job {result.job_id}: its follow-up was not queued: {error}"
                    report.log.append(LogEntry("qtop", "error", message, "critical", result.job_id))
            result.requests = ()

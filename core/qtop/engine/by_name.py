"""Enqueues tasks by name, for callers that do not have their code."""

from collections.abc import Sequence

from msgspec.structs import replace

from qtop.config import Settings
from qtop.engine import payloads
from qtop.engine.specs import builtin_specs, checked_arguments, checked_name, command_specs, unknown_task
from qtop.model import JobRequest
from qtop.stores.records import NewJobs, TaskSpec
from qtop.text import parse_duration


def known_tasks(published: dict[str, TaskSpec], settings: Settings) -> dict[str, TaskSpec]:
    """This host's settings come first: they may be newer than what a supervisor has published."""
    return builtin_specs(settings) | published | command_specs(settings)


def new_jobs(requests: Sequence[JobRequest], specs: dict[str, TaskSpec]) -> list[NewJobs]:
    groups: list[NewJobs] = []
    for request in requests:
        if request.task not in specs:
            raise unknown_task(request.task, list(specs))
        spec = specs[request.task]
        options = spec.options
        if request.queue is not None:
            options = replace(options, queue=checked_name(request.queue, "queue"))
        delay_s = None if request.delay_s is None else parse_duration(request.delay_s)
        if not groups or (groups[-1].options, groups[-1].delay_s) != (options, delay_s):
            groups.append(NewJobs(options, [], delay_s))
        args = checked_arguments(spec, request.args)
        groups[-1].payloads.append(payloads.encode(request.task, args, sort=options.coalesce))
    return groups

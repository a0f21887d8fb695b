"""The jobs that requests for tasks by name become."""

import shlex
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from qtop.config.types import LONGEST_NAME, checked_name
from qtop.durations import parse_delay
from qtop.engine import payloads
from qtop.engine.arguments import checked_arguments
from qtop.engine.lock_keys import lock_key
from qtop.errors import BadInput, NotFound, suggestion
from qtop.masking import mask_text
from qtop.model import JobRequest
from qtop.stores.read.capacity import Capacity
from qtop.stores.records import NewJobs, TaskSpec
from qtop.text import cut
from qtop.times import parse_future


def split_words(line: str, what: str) -> list[str]:
    """As a shell would, but with nothing expanded."""
    try:
        return shlex.split(line)
    except ValueError as error:
        raise BadInput(
            f"Cannot read the {what} '{cut(mask_text(line), 60)}': {str(error).lower()}."
        ) from None


def parse_request(line: str) -> JobRequest:
    """A task's name and its arguments."""
    if not (words := split_words(line, "task")):
        raise BadInput("A task is empty. Give its name, then any arguments: 'sleep 5'.")
    return JobRequest(words[0], list(words[1:]))


def new_jobs(requests: Sequence[JobRequest], specs: Mapping[str, TaskSpec]) -> list[NewJobs]:
    groups: list[NewJobs] = []
    for request in requests:
        spec = specs.get(request.task) or next(
            (each for each in specs.values() if request.task in each.aliases), None
        )
        if spec is None:
            raise unknown_task(request.task, list(specs))
        options = spec.options
        if request.queue is not None:
            options = replace(options, queue=checked_name(request.queue, "queue"))
        delay_s = None if request.delay_s is None else parse_delay(request.delay_s)
        due_at = None if request.at is None else parse_future(request.at)
        if due_at is not None and delay_s is not None:
            raise BadInput("Give a job a delay or a time, not both.")
        last = groups[-1] if groups else None
        if not last or (last.options, last.delay_s, last.due_at) != (options, delay_s, due_at):
            groups.append(
                NewJobs(options, [], delay_s, due_at, lock_keys=[] if options.lock_by_argument else None)
            )
        args = checked_arguments(spec, request.args)
        groups[-1].payloads.append(payloads.encode(request.task, args, sort=options.coalesce))
        if (keys := groups[-1].lock_keys) is not None:
            keys.append(lock_key(spec, options.wrapped_params or options.params, args, {}))
    return groups


def refuse_ambiguous(task: str, capacity: Capacity) -> None:
    if len(modules := capacity.modules_of(task)) > 1:
        raise BadInput(
            f"Workers have different functions named '{task}', in {' and '.join(sorted(modules))}. "
            "Give each its own name: @engine.task(name=...)."
        )


def unknown_task(name: str, known: list[str]) -> NotFound:
    return NotFound(f"No known processor for '{cut(name, LONGEST_NAME)}'.{suggestion(name, known)}")

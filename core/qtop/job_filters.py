"""Reads the `field:value` terms in a search for jobs, and tests a job against them."""

import re
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from qtop.errors import BadInput, TooLarge, suggestion
from qtop.model import STATE_WORDS, Job, JobFilter, State
from qtop.text import cut
from qtop.times import epoch_s, parse_past

_LONGEST_SEARCH = 500
_TERM = r"""(?<!\S)((?ai:state|queue|task|worker|since)):(?:"([^"]*)"|'([^']*)'|(\S*))"""


def with_terms_read(wanted: JobFilter) -> JobFilter:
    """The filter with the terms of its search moved to their own fields."""
    if not wanted.search or not (terms := re.findall(_TERM, wanted.search)):
        return wanted
    fields: dict[str, Any] = {"search": " ".join(re.sub(_TERM, "", wanted.search).split()) or None}
    states: list[State] = []
    for name, *spellings in terms:
        name, value = name.lower(), "".join(spellings)
        if not value:
            raise BadInput(f"Give a value straight after '{name}:'.")
        if name == "state":
            states += map(state_named, value.split(","))
            continue
        parsed = parse_past(value) if name == "since" else value
        if fields.setdefault(name, parsed) != parsed or getattr(wanted, name) not in (None, parsed):
            raise BadInput(f"The filter has two values for '{name}'. Give one.")
    if states:
        fields["states"] = tuple(each for each in dict.fromkeys(states) if each in (wanted.states or states))
        if not fields["states"]:
            raise BadInput(f"No job is both {' or '.join(wanted.states)} and {' or '.join(states)}.")
    return replace(wanted, **fields)


def state_named(word: str) -> State:
    if (state := STATE_WORDS.get(word.lower())) is None:
        hint = suggestion(word, STATE_WORDS) or f" Known: {', '.join(STATE_WORDS)}."
        raise BadInput(f"'{cut(word, 60)}' is not a state.{hint}")
    return state


def is_named(pattern: str | None, *names: str | None) -> bool:
    """Whether one of the names fits the pattern, in which "*" is any text. None fits all.

    A task's module may be left out.
    """
    if pattern is None or pattern in names:
        return True
    if any(pattern == name.rpartition(".")[2] for name in names if name):
        return True
    from fnmatch import fnmatchcase

    stars_only = re.sub(r"[?\[]", r"[\g<0>]", pattern)
    return "*" in pattern and any(name and fnmatchcase(name, stars_only) for name in names)


def with_task_resolved(wanted: JobFilter, known: Collection[str]) -> JobFilter:
    """Text that names none of the known tasks stands for those that contain it."""
    if wanted.task is None or "*" in wanted.task or is_named(wanted.task, *known):
        return wanted
    return replace(wanted, task=f"*{wanted.task}*")


def fits_terms(job: Job, wanted: JobFilter) -> bool:
    """Whether it has the filter's task, worker and time. A supervisor's name stands for its workers."""
    times = job.created_at, job.started_at, job.ended_at
    return (
        is_named(wanted.task, job.task)
        and is_named(wanted.worker, job.worker, job.worker_name, re.sub(r"-\d+$", "", job.worker_name or ""))
        and (wanted.since is None or any(at and epoch_s(at) >= wanted.since for at in times))
    )


def check_search(search: str | None) -> None:
    if len(search or "") > _LONGEST_SEARCH:
        raise TooLarge(f"The search is longer than {_LONGEST_SEARCH} characters.")

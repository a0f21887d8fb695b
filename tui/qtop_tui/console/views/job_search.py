"""A search for jobs while it is being typed."""

import re
from collections.abc import Sequence

from qtop.errors import BadInput
from qtop.job_filters import with_terms_read
from qtop.model import STATES, JobFilter, Queue

TERMS = "state:dead queue:mail task:send* worker:NAME since:02:30"
_STATES = ["running" if state == "processing" else state for state in STATES]  # So they fit in 80 columns.


def without_unfinished_term(wanted: JobFilter, typed: str) -> str:
    """A last term that cannot be read may just be half typed, so it is left out until a space or enter."""
    try:
        with_terms_read(JobFilter(wanted.states, wanted.queue, typed))
    except BadInput:
        return re.sub(r"\S+:\S*$", "", typed)
    return typed


def hint(typed: str, queues: Sequence[Queue]) -> str:
    """The terms, or what may follow the one that is being typed."""
    field, colon, value = typed.rpartition(" ")[2].partition(":")
    match field.lower() if colon else None:
        case "state":
            return " ".join(state for state in _STATES if state.startswith(value.rpartition(",")[2]))
        case "queue":
            return " ".join(sorted(queue.name for queue in queues if queue.name.startswith(value)))
        case "task" | "worker":
            return "a whole name, in which * is any text"
        case "since":
            return "02:30, 90m or 2027-01-02T02:30"
    return TERMS

"""A job's id, as people give it."""

import re

from qtop.errors import BadInput, NotFound
from qtop.text import cut


def parse_job_id(given: int | str) -> int:
    text = str(given)
    found = re.fullmatch(r"(?i)\s*(?:Id:\s*)?(?:TQ:TaskQueue(?:-Scheduler)?:|#)?([0-9]{1,18})\s*", text)
    if not found:
        raise BadInput(f"'{cut(text, 60)}' is not a job id. Give the number, or the form TQ:TaskQueue:3.")
    return int(found[1])


def no_such_job(job_id: int | str) -> NotFound:
    return NotFound(f"There is no job {parse_job_id(job_id)}. A finished job stays for its task's `keep`.")

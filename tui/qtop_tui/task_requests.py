"""Asking for a task by name, for the console and the command line alike."""

import shlex

from qtop.errors import BadInput
from qtop.masking import mask_text
from qtop.model import Receipt
from qtop.text import cut

_REMEDY = "Start `qtop work`, or send a running one SIGHUP to load new tasks."


def split_words(line: str, what: str) -> list[str]:
    """As a shell would, but with nothing expanded."""
    try:
        return shlex.split(line)
    except ValueError as error:
        raise BadInput(
            f"Cannot read the {what} '{cut(mask_text(line), 60)}': {str(error).lower()}."
        ) from None


def receipt_notes(task: str, receipt: Receipt) -> list[str]:
    """Why the job may not run as its requester expects."""
    notes = []
    if receipt.merged:
        notes.append(f"Merged with job {receipt.id}, which was already waiting.")
    if receipt.paused:
        notes.append(f"The queue '{receipt.queue}' is paused. See: qtop resume")
    if not receipt.served:
        notes.append(f"No worker serves '{task}' in queue '{receipt.queue}'. {_REMEDY}")
    return notes

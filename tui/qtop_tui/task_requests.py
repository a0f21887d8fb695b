"""Asking for a task by name, for the console and the command line alike."""

from qtop.model import Receipt

_REMEDY = "Start `qtop work`, or send a running one SIGHUP to load new tasks."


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

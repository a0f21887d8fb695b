"""A job's stored phase, which is finer than its public state. The numbers are stored: never change one."""

from typing import Final

from qtop.model import State

SCHEDULED: Final = 0
DEBOUNCING: Final = 1  # Scheduled, and open to requests that would join it.
PENDING: Final = 2
RESERVED: Final = 3  # In a worker's batch.
PROCESSING: Final = 4
STOPPING: Final = 5  # Cancelled, but holding its lock until its processes are gone.
PROCESSED: Final = 6
FAILED: Final = 7
DEAD: Final = 8
CANCELLED: Final = 9
MERGED: Final = 10  # Only a pointer to the twin that it joined.

STATE_OF: Final[dict[int, State]] = {
    SCHEDULED: "scheduled",
    DEBOUNCING: "scheduled",
    PENDING: "pending",
    RESERVED: "pending",
    PROCESSING: "processing",
    STOPPING: "cancelled",
    PROCESSED: "processed",
    FAILED: "failed",
    DEAD: "dead",
    CANCELLED: "cancelled",
}

# Once its time has come such a job shows as pending, whether or not a supervisor has moved it yet.
TIMED: Final = (SCHEDULED, DEBOUNCING, FAILED)

# Spelled exactly as in the schemas' partial indexes, which only then apply.
JOINABLE: Final = "twin IS NOT NULL AND state IN (1, 2)"
RUNNING_TWIN: Final = "twin IS NOT NULL AND state IN (4, 5)"

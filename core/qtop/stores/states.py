"""A job's stored state, which is finer than its public one. The numbers are stored: never change one."""

from typing import Final

from qtop.model import State

SCHEDULED: Final = 0
DEBOUNCING: Final = 1  # Scheduled, and equal requests merge into it.
PENDING: Final = 2
RESERVED: Final = 3  # In a worker's batch.
PROCESSING: Final = 4
STOPPING: Final = 5  # Cancelled, but holding its lock until its processes are gone.
PROCESSED: Final = 6
FAILED: Final = 7
DEAD: Final = 8
CANCELLED: Final = 9
MERGED: Final = 10  # Only a pointer to the job that it merged into.
SAMPLED: Final = 11  # Processed, and kept longer as an example of a failure or a slow run.
BLOCKED: Final = 12  # Pending, and out of the way of claims while another job has its `lock_key`.

PUBLIC_STATE: Final[dict[int, State]] = {
    SCHEDULED: "scheduled",
    DEBOUNCING: "scheduled",
    PENDING: "pending",
    RESERVED: "pending",
    BLOCKED: "pending",
    PROCESSING: "processing",
    STOPPING: "cancelled",
    PROCESSED: "processed",
    SAMPLED: "processed",
    FAILED: "failed",
    DEAD: "dead",
    CANCELLED: "cancelled",
}

# The stored state of a job whose last attempt is over, by its public one.
ENDED_AS: Final = {
    "processed": PROCESSED,
    "failed": FAILED,
    "dead": DEAD,
    "cancelled": CANCELLED,
    "scheduled": SCHEDULED,
}

# Once its time has come such a job shows as pending, whether or not a supervisor has promoted it yet.
TIMED: Final = (SCHEDULED, DEBOUNCING, FAILED)
UNSTARTED: Final = (SCHEDULED, PENDING, BLOCKED)  # Of a schedule's job, which is never batched.
# A job in one of these belongs to no failure group.
UNGROUPED: Final = (STOPPING, PROCESSED, CANCELLED, MERGED, SAMPLED)

IS_HELD: Final = f"state BETWEEN {RESERVED} AND {STOPPING}"  # By a worker.
# A partial index applies only to a query that repeats its condition, so these match the schemas exactly.
WAITS_WITH_KEY: Final = "dedupe_key IS NOT NULL AND state IN (1, 2, 12)"
IS_BLOCKED: Final = "lock_key IS NOT NULL AND state = 12"
IN_GROUP: Final = "cause IS NOT NULL AND lane > 0"
IN_GROUP_BY_ID: Final = "cause IS NOT NULL AND state >= 0"
RUNS_WITH_KEY: Final = "dedupe_key IS NOT NULL AND state IN (4, 5)"


def stored_states(public: tuple[State, ...]) -> tuple[int, ...]:
    return tuple(state for state, shown in PUBLIC_STATE.items() if shown in public)

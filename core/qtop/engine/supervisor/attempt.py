"""A job that the store shows as processing, as the supervisor that has it sees it."""

from msgspec import Struct

from qtop.engine.ipc import JobEnded
from qtop.engine.supervisor.live_output import LiveOutput
from qtop.engine.supervisor.reporting import StopReason
from qtop.stores.records import ClaimedJob, JobOptions


class Attempt(Struct, gc=False, eq=False):
    job: ClaimedJob
    options: JobOptions
    token: int
    slot: int = 0
    live_output: LiveOutput | None = None
    # The rest is only for a worker that runs many jobs at once.
    started_at: float = 0
    wait_s: float = 0
    stop_reason: StopReason | None = None
    # What has gone wrong with it is known to be its own doing, and no neighbour's.
    is_to_blame: bool = False
    outcome: JobEnded | None = None  # If it must wait until the worker is gone.

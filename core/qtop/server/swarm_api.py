"""The /queue routes, in Helix Swarm's shapes, for cron lines and checks that were written for it."""

from msgspec import Struct

from qtop.model import Job, JobFilter, QueueStatus, Snapshot, State
from qtop.server.calls import Call, PageSize
from qtop.server.content import Content, epoch_s
from qtop.sources.remote.protocol import LARGEST_PAGE

_GROUPS: dict[str, tuple[State, ...]] = {"currentTasks": ("pending",), "futureTasks": ("scheduled", "failed")}


class _Listing(Struct):
    limit: PageSize = LARGEST_PAGE


class _Start(Struct):
    retire: bool = False


def status(call: Call) -> Content:
    return call.poll.show(_status)


def tasks(call: Call) -> Content:
    limit = call.query(_Listing).limit
    pages = {group: call.monitor.jobs(JobFilter(states), limit) for group, states in _GROUPS.items()}
    groups = {group: dict(map(_entry, page.jobs)) for group, page in pages.items() if page.jobs}
    cut_short = {"truncated": True} if any(page.cursor for page in pages.values()) else {}
    return Content.json({"tasks": groups or [], **cut_short})  # Swarm's PHP writes an empty map as [].


def start_worker(call: Call) -> Content:
    call.perform("start_temporary_worker" if call.query(_Start).retire else "start_worker")
    return Content(b"")


def _status(snapshot: Snapshot) -> Content:
    return Content.json(QueueStatus.of(snapshot))


def _entry(job: Job) -> tuple[str, object]:
    due_s = epoch_s(due) if (due := job.due_at or job.created_at) else None
    file = f"{due_s or 0:015.4f}.{job.id:0>12}"  # Sorts by due time, then by id.
    data = {"queue": job.queue, "args": job.args, "kwargs": job.kwargs}
    return file, {"file": file, "time": due_s and int(due_s), "type": job.task, "id": job.id, "data": data}

"""The /queue routes, in Helix Swarm's shapes, for cron lines and checks that were written for it."""

from msgspec import Struct

from qtop.model import Job, JobFilter, QueueStatus, Snapshot, State
from qtop.server.reply import Reply
from qtop.server.request import ApiRequest, PageSize
from qtop.sources.remote.protocol import LARGEST_PAGE
from qtop.times import epoch_s

_GROUPS: dict[str, tuple[State, ...]] = {"currentTasks": ("pending",), "futureTasks": ("scheduled", "failed")}


class _Listing(Struct):
    limit: PageSize = LARGEST_PAGE


class _Start(Struct):
    retire: bool = False


def status(request: ApiRequest) -> Reply:
    return request.poll.reply(_status)


def tasks(request: ApiRequest) -> Reply:
    limit = request.query(_Listing).limit
    pages = {group: request.monitor.jobs(JobFilter(states), limit) for group, states in _GROUPS.items()}
    groups = {group: _entries(page.jobs) for group, page in pages.items() if page.jobs}
    cut_short = {"truncated": True} if any(page.cursor for page in pages.values()) else {}
    return Reply.json({"tasks": groups or [], **cut_short})  # Swarm's PHP writes an empty map as [].


def start_worker(request: ApiRequest) -> Reply:
    request.perform("start_temporary_worker" if request.query(_Start).retire else "start_worker")
    return Reply(b"")


def _status(snapshot: Snapshot) -> Reply:
    return Reply.json(QueueStatus.of(snapshot))


def _entries(jobs: list[Job]) -> dict[str, object]:
    entries: dict[str, object] = {}
    for job in jobs:
        due_s = epoch_s(due) if (due := job.due_at or job.created_at) else None
        file = f"{due_s or 0:015.4f}.{job.id:0>12}"  # Sorts by due time, then by id.
        data = {"queue": job.queue, "args": job.args, "kwargs": job.kwargs}
        entries[file] = {
            "file": file,
            "time": due_s and int(due_s),
            "type": job.task,
            "id": job.id,
            "data": data,
        }
    return entries

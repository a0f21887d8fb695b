"""The /workers routes, in bunqueue's shapes, so that a consumer in any language can appear in the table."""

import time
import uuid
from typing import Annotated

from msgspec import Meta, Struct

from qtop.errors import NotFound, Unsupported
from qtop.model import Snapshot, Worker, WorkerReport, total
from qtop.server.reply import Reply
from qtop.server.request import ApiRequest
from qtop.times import epoch_s

_Name = Annotated[str, Meta(max_length=256)]
_Id = Annotated[str, Meta(min_length=1, max_length=256)]
_Small = Annotated[int, Meta(ge=0, lt=2**31)]
_Total = Annotated[int, Meta(ge=0, lt=2**53)]

_NOT_FOUND = "Worker not found"


class _Registration(Struct, rename="camel"):
    worker_id: _Id | None = None
    name: _Name | None = None
    queues: Annotated[list[_Id], Meta(max_length=1000)] = []
    concurrency: _Small = 1
    hostname: _Name | None = None
    pid: _Small | None = None


class _Heartbeat(Struct, rename="camel"):
    active_jobs: _Small | None = None
    processed: _Total | None = None
    failed: _Total | None = None


def workers(request: ApiRequest) -> Reply:
    return request.poll.reply(_listing)


def register(request: ApiRequest) -> Reply:
    given = request.body(_Registration)
    report = WorkerReport(
        id=given.worker_id or str(uuid.uuid4()),
        name=given.name,
        queues=given.queues,
        concurrency=given.concurrency,
        hostname=given.hostname,
        pid=given.pid,
    )
    request.monitor.report_worker(report, register=True)
    # As registered, not read back: a poll for each would make a large fleet's start-up quadratic.
    worker = Worker(
        report.id, given.name or report.id, tuple(given.queues), "active", last_seen_s=0, uptime_s=0
    )
    worker.concurrency, worker.hostname, worker.pid = given.concurrency, given.hostname, given.pid
    return _success({"workerId": report.id, **_fields(worker, time.time())})


def heartbeat(request: ApiRequest) -> Reply:
    beat = request.body(_Heartbeat)
    report = WorkerReport(
        id=request.path_id, active_jobs=beat.active_jobs, processed=beat.processed, failed=beat.failed
    )
    if not request.monitor.report_worker(report, register=False):
        return Reply.error(_NOT_FOUND, 200)  # As bunqueue does.
    return _success({"ok": True})


def unregister(request: ApiRequest) -> Reply:
    request.refuse_query()
    if not request.perform("unregister", [request.path_id]).done:
        raise NotFound(_NOT_FOUND)
    return _success({"removed": True})


def _listing(snapshot: Snapshot) -> Reply:
    if (listed := snapshot.workers) is None:
        raise Unsupported(f"{snapshot.target} does not list its workers. GET /queue/status counts them.")
    now_s = epoch_s(snapshot.timestamp)
    rows = [{"id": each.id, **_fields(each, now_s), "uptime": _ms(each.uptime_s)} for each in listed]
    stats = {
        "total": snapshot.summary.total,
        "active": snapshot.summary.active,
        "totalProcessed": total([each.processed for each in listed]),
        "totalFailed": total([each.failed for each in listed]),
        "activeJobs": snapshot.summary.active_jobs,
        "concurrencySlots": total([each.concurrency for each in listed if each.status == "active"]),
    }
    return _success({"workers": rows, "stats": stats})


def _fields(worker: Worker, now_s: float) -> dict[str, object]:
    def moment(ago_s: float | None) -> int | None:
        return None if ago_s is None else _ms(now_s - ago_s)

    return {
        "name": worker.name,
        "queues": worker.queues,
        "concurrency": worker.concurrency,
        "hostname": worker.hostname,
        "pid": worker.pid,
        "status": worker.status,
        "registeredAt": _ms(epoch_s(worker.registered_at))
        if worker.registered_at
        else moment(worker.uptime_s),
        "lastSeen": moment(worker.last_seen_s),
        "activeJobs": worker.active_jobs,
        "processedJobs": worker.processed,
        "failedJobs": worker.failed,
        "currentJob": None,
    }


def _ms(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1000)


def _success(data: object) -> Reply:
    return Reply.json({"ok": True, "data": data})

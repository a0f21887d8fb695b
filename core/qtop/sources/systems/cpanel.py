"""cPanel's task queue, read from the two files that cPanel::TaskQueue keeps."""

import time
from pathlib import Path
from typing import Any

from msgspec import Struct

from qtop.config import Settings
from qtop.errors import BadInput, NotFound, Refused, Unavailable
from qtop.model import Capabilities, Job, Queue, RunningJob, Snapshot, State, Summary
from qtop.sources.support import parsing
from qtop.sources.support.job_ranges import JobRange
from qtop.sources.support.job_times import dated, longest_running, longest_wait, running_job
from qtop.sources.support.paging import ListingSource
from qtop.targets import Target
from qtop.text import cut, timestamp

_DEFAULT_FOLDER = "/var/cpanel/taskqueue"
_QUEUE = "servers"
_SCHEDULER_ID = "TQ:TaskQueue-Scheduler:"
_REWRITE_PATIENCE_S = 2
_LARGEST_FILE = 256 * 2**20


class _StateFile(Struct):
    contents: dict[str, Any]
    written_at: float


class _Reading(Struct):
    now: float
    settings: dict[str, Any]
    processing: list[Job]
    running: list[RunningJob] | None
    waiting: list[Job]
    deferred: list[Job]
    scheduled: list[Job] | None  # None without a schedule file.

    def by_state(self) -> dict[State, list[Job]]:
        return {
            "processing": self.processing,
            "pending": self.waiting + self.deferred,
            "scheduled": self.scheduled or [],
        }


class CpanelSource(ListingSource):
    name = "cPanel"

    def __init__(self, folder: Path) -> None:
        self._queue_file = folder / f"{_QUEUE}_queue.json"
        self._schedule_file = folder / f"{_QUEUE}_sched.json"
        self._promoted_by: dict[str, float] = {}  # By id: the time of the first write seen to hold it.

    def capabilities(self) -> Capabilities:
        return Capabilities(frozenset({"jobs"}))

    def poll(self) -> Snapshot:
        reading = self._read()
        jobs = reading.by_state()
        queue = Queue(
            _QUEUE,
            paused=bool(
                parsing.number(reading.settings.get("paused")) or reading.settings.get("paused") is True
            ),
            pending=len(jobs["pending"]),
            scheduled=None if reading.scheduled is None else len(reading.scheduled),
            processing=len(jobs["processing"]),
            # An overdue schedule is the only sign that queueprocd is down while nothing else is queued.
            oldest_wait_s=longest_wait(jobs["pending"] + jobs["scheduled"]),
            claimable=len(reading.waiting),
            held_by="a conflicting task" if reading.deferred else None,
            running=reading.running,
        )
        return Snapshot(
            timestamp=timestamp(reading.now),
            kind="cpanel",
            summary=Summary(active_jobs=queue.processing),
            workers=None,
            queues=[queue],
            max_workers=parsing.count(reading.settings.get("max_running")),
        )

    def job_ranges(self, queue: str | None) -> list[JobRange]:
        return [JobRange.of(state, _QUEUE, jobs) for state, jobs in self._read().by_state().items()]

    def job(self, job_id: str, *, reveal: bool = False) -> Job:
        jobs = {job.id: job for jobs in self._read().by_state().values() for job in jobs}
        for spelling in (job_id, f"TQ:TaskQueue:{job_id}", _SCHEDULER_ID + job_id):
            if spelling in jobs:
                return jobs[spelling]
        raise NotFound(f"No task {cut(job_id, 200)}. cPanel forgets a task when it ends.")

    def _read(self) -> _Reading:
        # Tasks move from the schedule to the queue, so in this order none is missed.
        schedule = _load(self._schedule_file, "TaskScheduler")
        loaded = _load(self._queue_file, "TaskQueue")
        if loaded is None:
            raise Unavailable(
                f"There is no {self._queue_file}. Give the task queue's folder: cpanel:{_DEFAULT_FOLDER}"
            )
        queue, now = loaded.contents, time.time()
        running, waiting, deferred = (
            _tasks(queue.get(key)) for key in ("processing_queue", "waiting_queue", "deferral_queue")
        )
        # A task from the schedule does not say when it fell due, but that was before the file was written.
        self._promoted_by = promoted_by = {
            task_id: self._promoted_by.get(task_id, loaded.written_at)
            for task_id in map(_id, waiting + deferred)
            if task_id.startswith(_SCHEDULER_ID)
        }

        def pending(task: dict[str, Any]) -> Job:
            return _job(
                task, "pending", now, promoted_by.get(_id(task), parsing.moment(task.get("_timestamp")))
            )

        processing = [_job(task, "processing", now) for task in running]
        timeouts_s = (parsing.number(task.get("_child_timeout")) for task in running)
        reading = _Reading(
            now,
            settings=queue,
            processing=processing,
            running=longest_running(list(map(running_job, processing, timeouts_s))),
            waiting=list(map(pending, waiting)),
            deferred=list(map(pending, deferred)),
            scheduled=None,
        )
        if schedule:
            promoted = {_id(task) for task in (*running, *waiting, *deferred)} - {"?"}
            scheduled = (
                _job(parsing.record(entry.get("task")), "scheduled", now, parsing.moment(entry.get("time")))
                for entry in _tasks(schedule.contents["waiting_queue"])
            )
            reading.scheduled = [job for job in scheduled if job.id not in promoted]
        return reading


def open_source(target: Target, settings: Settings) -> CpanelSource:
    folder = target.address.removeprefix("cpanel:") or _DEFAULT_FOLDER
    if folder.startswith("//") and not folder.startswith("///"):
        raise BadInput(f"cPanel's files are read on this host. Give a folder: cpanel:{_DEFAULT_FOLDER}")
    return CpanelSource(Path(folder))


def _load(path: Path, tag: str) -> _StateFile | None:
    """None if there is no such file."""
    deadline = time.monotonic() + _REWRITE_PATIENCE_S
    while True:
        try:
            if path.stat().st_size > _LARGEST_FILE or not path.is_file():
                raise _foreign(path, tag)
            document, written = parsing.document(path.read_bytes()), path.stat().st_mtime
        except (FileNotFoundError, NotADirectoryError):
            return None
        except PermissionError:
            raise Refused(
                f"Cannot read {path}: permission denied. Run qtop as its owner, usually root."
            ) from None
        except OSError as error:
            raise Unavailable(f"Cannot read {path}: {error.strerror}.") from None
        match document:
            case [str(found), _, {"waiting_queue": list()} as contents] if found == tag:
                return _StateFile(dict(contents), written)
            case None if time.monotonic() < deadline:
                # cPanel truncates the file and writes it again. Its lock is not ours to take.
                time.sleep(0.001)
            case None:
                raise Unavailable(f"{path} stayed empty or was not whole JSON for {_REWRITE_PATIENCE_S}s.")
            case _:
                raise _foreign(path, tag)


def _foreign(path: Path, tag: str) -> Unavailable:
    return Unavailable(f"{path} is not a cPanel {tag} file.")


def _tasks(entries: Any) -> list[dict[str, Any]]:
    return [parsing.record(entry) for entry in parsing.items(entries)]


def _id(task: dict[str, Any]) -> str:
    return parsing.text(task.get("_uuid")) or "?"


def _job(task: dict[str, Any], state: State, now: float, due: float | None = None) -> Job:
    pid = parsing.count(task.get("_pid"))
    job = Job(
        id=_id(task),
        task=parsing.text(task.get("_command")) or "?",
        args=parsing.items(task.get("_args")),
        queue=_QUEUE,
        state=state,
        worker=f"pid {pid}" if pid else None,
    )
    created, started = (parsing.moment(task.get(key)) for key in ("_timestamp", "_started"))
    return dated(job, now, created=created, due=due, started=started)

"""qtop's own engine, on SQLite or PostgreSQL."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from qtop.config import Settings
from qtop.config.types import LONGEST_NAME, checked_name
from qtop.engine.requests import new_jobs, refuse_ambiguous
from qtop.engine.tasks import known_tasks
from qtop.errors import BadInput, NotFound, TooLarge, require_names
from qtop.job_filters import with_task_resolved
from qtop.model import (
    Acknowledgement,
    AckRequest,
    Alert,
    AlertSpan,
    Capabilities,
    Event,
    EventFilter,
    FailureGroup,
    History,
    HistoryFilter,
    HistoryRow,
    Job,
    JobFilter,
    JobPage,
    JobRequest,
    JudgedSnapshot,
    Output,
    Receipt,
    Series,
    Snapshot,
    TaskInfo,
    WorkerReport,
)
from qtop.sources.base import Source
from qtop.stores import open_store
from qtop.stores.job_ids import no_such_job, parse_job_id
from qtop.stores.read.tasks import task_info
from qtop.stores.records import LogEntry, TaskSpec, WorkerRegistration
from qtop.targets import Target
from qtop.text import cut

_CAPABILITIES = Capabilities(
    frozenset(("workers", "jobs", "failures", "log", "tasks", "history", "enqueue", "register", "ack")),
    {
        "unregister": "This only hides its row. A live worker keeps its job and is back at its next "
        "heartbeat; a dead one's job still returns to the queue.",
        "retry": "The jobs become pending now. Dead and cancelled ones get all their attempts anew.",
        "run_now": "The jobs become pending now, and do not run again at their time.",
        "cancel": "Waiting jobs will not run. A running job is stopped, with every process it started.",
        "discard": "The jobs are deleted for good, with their arguments and errors.",
        "unqueue": "The jobs are deleted and will not run.",
        "pause": "No more of its jobs start until it is resumed. Running ones finish; new ones wait.",
        "resume": "Its jobs start again.",
        "start_worker": "One worker starts in the background and stays for one lifetime, "
        "unless the maximum is running.",
        "start_temporary_worker": "One worker starts in the background and leaves when nothing is due, "
        "unless the maximum is running.",
    },
)
_MOST_QUEUES_OF_A_WORKER = 1000


class EngineSource(Source):
    name = "qtop's engine"
    keeps_history = True

    def __init__(self, target: Target, settings: Settings) -> None:
        self._settings = settings
        self._store = open_store(target, settings.engine)

    def poll(self) -> Snapshot:
        return self._with_store_facts(self._store.snapshots.take())

    def poll_briefly(self) -> Snapshot:
        return self._with_store_facts(self._store.snapshots.take(is_brief=True))

    def _with_store_facts(self, snapshot: Snapshot) -> Snapshot:
        if not self._store_exists():
            snapshot.store_exists = False
            label = self._store.database.target.label
            message = f"no store yet at {label}; `qtop work` makes one, or name yours with --target"
            snapshot.alerts.append(Alert("store", "critical", None, message))
        elif fault := self._store.database.fault():
            snapshot.alerts.append(Alert("store", "critical", None, fault))
        snapshot.max_workers = snapshot.max_workers or self._settings.engine.workers
        snapshot.worker_lifetime_s = snapshot.worker_lifetime_s or self._settings.engine.lifetime
        return snapshot

    def capabilities(self) -> Capabilities:
        return _CAPABILITIES

    def jobs(self, wanted: JobFilter, limit: int, cursor: str | None) -> JobPage:
        return self._store.jobs.page(self._resolved(wanted), limit, cursor)

    def job(self, job_id: str, *, reveal: bool = False) -> Job:
        return self._store.job.existing(self._job_id(job_id), reveal=reveal)

    def output(self, job_id: str, attempt: int | None, cursor: str | None, *, reveal: bool) -> Output:
        if (found := self._store.job.output(self._job_id(job_id), attempt, cursor, reveal=reveal)) is None:
            raise no_such_job(job_id)
        return found

    def job_ids(self, wanted: JobFilter) -> list[str]:
        return list(map(str, self._store.jobs.ids(self._resolved(wanted))))

    def failures(self) -> list[FailureGroup]:
        return self._store.jobs.failures()

    def events(self, limit: int, wanted: EventFilter) -> list[Event]:
        return self._store.events.newest(limit, wanted)

    def history(self, wanted: HistoryFilter) -> History:
        self._require_queues([] if wanted.queue is None else [wanted.queue])
        if wanted.task is not None and wanted.task not in (known := self._store.history.task_names()):
            require_names("task", [wanted.task], known | {task.name for task in self.tasks()})
        return self._store.history.history(wanted)

    def trends(self, by: Series, names: Sequence[str], span_s: int, rows: int) -> dict[str, list[HistoryRow]]:
        return self._store.history.trends(by, names, span_s, rows)

    def alert_spans(self, limit: int) -> list[AlertSpan]:
        return self._store.history.alert_spans(limit)

    def acknowledgements(self) -> list[Acknowledgement]:
        return self._store.acknowledgements.current()

    def acknowledge(self, request: AckRequest, snapshot: JudgedSnapshot) -> None:
        self._store.acknowledgements.add(request, snapshot)

    def forget_acknowledgements(self, alerts: Sequence[str]) -> None:
        self._store.acknowledgements.forget(alerts)

    def tasks(self) -> list[TaskInfo]:
        is_configured = self._store.database.target.address == self._settings.target
        specs = known_tasks(self._published_tasks(may_be_absent=is_configured) or {}, self._settings)
        tasks = [
            task_info(specs[name].options, self._settings.engine.keep_processed) for name in sorted(specs)
        ]
        with suppress(NotFound):  # The store is still to be made.
            self._store.tasks.add_facts(tasks)
        return tasks

    def enqueue(self, requests: Sequence[JobRequest]) -> list[Receipt]:
        store = self._store
        with suppress(NotFound):
            store.migrate_if_old()
        published = self._published_tasks(may_be_absent=True)
        groups = new_jobs(requests, known_tasks(published or {}, self._settings))
        store.database.create()  # Only now, so that a bad request makes no file.
        capacity, paused = store.snapshots.capacity(), store.snapshots.paused_queues()
        for task in {group.options.task for group in groups}:
            refuse_ambiguous(task, capacity)
        receipts = []
        for group, added in zip(groups, store.enqueue.add(groups), strict=True):
            queue, served = group.options.queue, capacity.serves(group.options)
            receipts += [
                Receipt(
                    job, queue, position in added.merged, served, queue in paused, new_store=published is None
                )
                for position, job in enumerate(added.ids)
            ]
        return receipts

    def report_worker(self, report: WorkerReport, *, register: bool) -> bool:
        checked_name(report.id, "worker")
        numbers = report.concurrency, report.pid, report.active_jobs, report.processed, report.failed
        if not all(0 <= (number or 0) < 2**53 for number in numbers):
            raise BadInput("A worker's counts must be whole numbers, and not negative.")
        known = self._store.workers.beat_for_consumer(
            report, self._registration(report) if register else None
        )
        if register and not known:
            raise BadInput(f"The id '{report.id}' belongs to one of the engine's own workers.")
        return known

    def perform(self, action: str, ids: Sequence[str], actor: str) -> int:
        admin = self._store.admin
        if action == "unregister":
            return admin.unregister(ids, actor)
        if action in ("pause", "resume"):
            self._require_queues(ids)
            return admin.pause(ids, actor) if action == "pause" else admin.resume(ids, actor)
        if action in ("start_worker", "start_temporary_worker"):
            from qtop.engine.supervisor.on_demand import start_worker

            if started := start_worker(self._store, self._settings, temporary=action != "start_worker"):
                admin.log(LogEntry(actor, action, "1 worker"))
            return int(started)
        job_ids = [self._job_id(each) for each in ids]
        if action in ("discard", "unqueue"):
            return admin.discard(job_ids, actor, action)
        if action == "retry":
            return admin.retry(job_ids, actor)
        if action == "run_now":
            return admin.run_now(job_ids, actor)
        if action == "cancel":
            return admin.cancel(job_ids, actor)
        return super().perform(action, ids, actor)

    def close(self) -> None:
        self._store.close()

    def _job_id(self, given: str) -> int:
        try:
            return parse_job_id(given)
        except BadInput:
            if given not in known_tasks(self._published_tasks(may_be_absent=True) or {}, self._settings):
                raise
        raise BadInput(
            f"'{given}' is a task, not a job id. `qtop queue {shlex.quote(given)}` runs it, "
            f"and `qtop jobs --search {shlex.quote(f'task:{given}')}` lists its jobs."
        )

    def _resolved(self, wanted: JobFilter) -> JobFilter:
        if wanted.task is None:
            return wanted
        known = self._store.history.task_names() | self._store.workers.published_tasks().keys()
        return with_task_resolved(wanted, known)

    def _store_exists(self) -> bool:
        """A missing default store, or an empty file, reads as an empty store. Any other absence raises."""
        target = self._store.database.target
        path = Path(target.address)
        return target.kind != "sqlite" or (path.exists() and path.stat().st_size > 0)

    def _published_tasks(self, *, may_be_absent: bool) -> dict[str, TaskSpec] | None:
        """None if the store is still to be made."""
        try:
            return self._store.workers.published_tasks()
        except NotFound:
            if not may_be_absent:
                raise
            return None

    def _require_queues(self, names: Sequence[str]) -> None:
        """Pausing a misspelt queue would look like success while the real one ran on."""
        if not (known := self._store.snapshots.queue_names()).issuperset(names):
            require_names("queue", names, known | {task.queue for task in self.tasks()})

    def _registration(self, report: WorkerReport) -> WorkerRegistration:
        if len(report.queues or ()) > _MOST_QUEUES_OF_A_WORKER:
            raise TooLarge(f"A worker may name at most {_MOST_QUEUES_OF_A_WORKER:,} queues.")
        engine = self._settings.engine
        return WorkerRegistration(
            id=report.id,
            name=cut(report.name or report.id, LONGEST_NAME),
            queues=[checked_name(queue, "queue") for queue in report.queues or ()],
            hostname=report.hostname and cut(report.hostname, LONGEST_NAME),
            pid=report.pid,
            concurrency=report.concurrency or 1,
            heartbeat=engine.heartbeat,
            stale_after=engine.stale_after,
            orphan_after=engine.orphan_after,
        )

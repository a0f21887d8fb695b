"""Every view reaches a source through a monitor, so that no two can disagree."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

from msgspec.structs import replace

from qtop.actions import ACTIONS, Action, Outcome, Plan, operator
from qtop.config import MAX_INTERVAL_MS, MIN_INTERVAL_MS, Settings
from qtop.durations import LONGEST_DURATION_S
from qtop.errors import (
    BadInput,
    NotFound,
    QtopError,
    Refused,
    Unavailable,
    Unsupported,
    require_names,
    suggestion,
)
from qtop.health import (
    judge,
    needs_longer_listening,
    needs_second_poll,
    wait_for_totals_s,
    with_acknowledgements,
)
from qtop.health.lost_workers import LostWorkers
from qtop.health.recent_polls import RecentPolls
from qtop.job_filters import check_search, with_terms_read
from qtop.masking import mask_group, mask_job, mask_listed_job, mask_top_failures
from qtop.memory import Memory
from qtop.model import (
    AckRequest,
    Alert,
    Capabilities,
    FailureGroup,
    Job,
    JobFilter,
    JobPage,
    JobRequest,
    JudgedSnapshot,
    Output,
    Receipt,
    TaskInfo,
    WorkerReport,
)
from qtop.past import Past
from qtop.sources import open_source
from qtop.sources.base import Source
from qtop.targets import Target
from qtop.text import cut, plural

_IDS_PER_STEP = 2000
_MOST_DATED = 2000
# A second poll follows after this long, or this share of the time that is left.
_SECOND_POLL_AFTER_S = 1.5
_SECOND_POLL_SHARE = 0.25
_ENDS_ALERT = {"retry": "dead_jobs", "discard": "dead_jobs", "unregister": "stale_workers"}


class Monitor:
    """Judges a source's snapshots, masks its secrets and enforces read-only. Safe across threads."""

    def __init__(
        self, target: Target, settings: Settings, source: Source | None = None, *, records: bool = False
    ) -> None:
        """With `records`, polls of a system that keeps no history go into a file of this user's."""
        self.target = target
        self.settings = settings
        self.source = source or open_source(target, settings)
        self.recent_polls = RecentPolls()
        self.records = records
        self.kind: str | None = None  # The system's, once a poll has succeeded.
        self.past = Past(target, self._identified, self._require_queue)
        self._memory = Memory(self.past.usable_file)
        self._lost_workers = LostWorkers(self._memory)
        self._polling = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def close(self) -> None:
        if file := self.past.opened_file:
            if self.records and self.kind:
                file.save_recent_polls(self.recent_polls)
            file.close()
        self.source.close()

    def interval_ms(self, asked: int | None = None) -> int:
        """The time between polls: as asked, else as set, else as suits the source."""
        choices = (asked, self.settings.console.interval_ms, self.source.default_interval_ms)
        chosen = next(choice for choice in choices if choice is not None)
        return max(MIN_INTERVAL_MS, min(chosen, MAX_INTERVAL_MS))

    def rest_s(self, took_s: float, asked_ms: int | None = None) -> float:
        """Until the next poll. A slow source gets as long to rest as it took, up to the interval."""
        interval_s = self.interval_ms(asked_ms) / 1000
        return max(interval_s - took_s, min(took_s, interval_s))

    def poll(self, *, is_brief: bool = False) -> JudgedSnapshot:
        """A brief one is for a caller that shows no workers, and may leave them out."""
        with self._polling:
            began_at = time.time()
            source = self._identified()
            snapshot = source.poll_briefly() if is_brief else source.poll()
            file = self.past.usable_file()
            if file and self.kind is None:
                self.recent_polls = file.recent_polls()
            now, self.kind = time.time(), snapshot.kind
            snapshot.target = self.target.label
            if not isinstance(snapshot, JudgedSnapshot):  # Another qtop has applied its own rules.
                mask_top_failures(snapshot)
                if not source.keeps_history:
                    snapshot = self._lost_workers.added_to(snapshot, now)
                snapshot = self.recent_polls.with_uncounted_dead(snapshot, now)
                snapshot = judge(self.recent_polls.with_activity(snapshot, now), self.settings.alerts)
                self._date_new_alerts(snapshot)
                with suppress(QtopError):  # Its alerts then all count, which is the safe side.
                    snapshot = self._acknowledged(snapshot)
                if any(each.rule == "stale_workers" and each.acknowledged_by for each in snapshot.alerts):
                    self._lost_workers.dismiss(now)
            snapshot.context = self.target.context
            self.recent_polls.record(snapshot, now)
            if file and self.records:
                file.record(snapshot, self.recent_polls, began_at)
            return snapshot

    def settled_poll(self, timeout_s: float, *, is_brief: bool = False) -> JudgedSnapshot:
        """For a single look. Where one poll is not evidence enough and there is time, it takes more."""
        began = time.monotonic()
        snapshot = self.poll(is_brief=is_brief)
        took_s = time.monotonic() - began
        left_s = timeout_s - took_s
        if took_s >= left_s * _SECOND_POLL_SHARE:
            return snapshot
        if pause_s := self._pause_before_second_poll(snapshot, left_s):
            time.sleep(pause_s)
            snapshot = self.poll(is_brief=is_brief)
        last_pause_at = began + left_s * (1 - _SECOND_POLL_SHARE) - _SECOND_POLL_AFTER_S
        while needs_longer_listening(snapshot) and time.monotonic() < last_pause_at:
            time.sleep(_SECOND_POLL_AFTER_S)
            snapshot = self.poll(is_brief=is_brief)
        return snapshot

    def _pause_before_second_poll(self, first: JudgedSnapshot, left_s: float) -> float | None:
        if 0 < (lag_s := wait_for_totals_s(first)) < left_s * (1 - _SECOND_POLL_SHARE):
            return lag_s
        if not self.source.keeps_history and needs_second_poll(first):
            return min(_SECOND_POLL_AFTER_S, left_s * _SECOND_POLL_SHARE)
        return None

    def capabilities(self) -> Capabilities:
        own = self._identified().capabilities()
        return (
            own
            if self.past.is_in_source
            else replace(own, abilities=own.abilities | {"history", "log", "ack"})
        )

    def jobs(self, wanted: JobFilter, limit: int = 100, cursor: str | None = None) -> JobPage:
        check_search(wanted.search)
        page = self._identified().jobs(with_terms_read(wanted), limit, cursor)
        return replace(page, jobs=[mask_listed_job(job) for job in page.jobs])

    def job(self, job_id: str, *, reveal: bool = False) -> Job:
        job = self._identified().job(job_id, reveal=reveal)
        return job if reveal else mask_job(job)

    def job_ids(self, wanted: JobFilter) -> list[str]:
        check_search(wanted.search)
        return self._identified().job_ids(with_terms_read(wanted))

    def failures(self) -> list[FailureGroup]:
        return [mask_group(group) for group in self._identified().failures()]

    def output(
        self, job_id: str, attempt: int | None = None, cursor: str | None = None, *, reveal: bool = False
    ) -> Output:
        """Of the latest attempt, by default. With the last reply's cursor, only what has changed."""
        return self._identified().output(job_id, attempt, cursor, reveal=reveal)

    def require_acknowledge(self) -> None:
        """An error that says why, if no alert can be acknowledged here."""
        if self.past.is_in_source:  # Otherwise it changes only a file of this user's.
            self._require_writable("acknowledge an alert")
        if "ack" not in self.capabilities().abilities:
            raise self.source.lacks("acknowledge an alert")

    def acknowledge(self, request: AckRequest) -> list[Alert]:
        """Returns the alerts that it covers, which must be firing."""
        self.require_acknowledge()
        if not 0 <= request.for_s <= LONGEST_DURATION_S:
            raise BadInput("An acknowledgement lasts from 0 seconds to 100 years.")
        snapshot = self.poll(is_brief=True)
        if not snapshot.store_exists:
            raise NotFound(f"There is no store at {self.target.label} to keep an acknowledgement in.")
        if not (covered := list(filter(request.covers, snapshot.alerts))):
            where = f" in '{cut(request.queue, 200)}'" if request.queue else ""
            firing = ", ".join(" in ".join(filter(None, (a.rule, a.queue))) for a in snapshot.alerts)
            raise NotFound(
                f"No {cut(request.rule, 60)} alert is firing{where}. Firing: {cut(firing, 300) or 'none'}."
            )
        self.past.keeper().acknowledge(replace(request, actor=request.actor or operator()), snapshot)
        return covered

    def tasks(self) -> list[TaskInfo]:
        return self._identified().tasks()

    def require_enqueue(self) -> None:
        """An error that says why, if no job can be added here."""
        self._require_writable("add jobs")
        if "enqueue" not in self.capabilities().abilities:
            raise self.source.lacks("take jobs from here")

    def enqueue(self, requests: Sequence[JobRequest]) -> list[Receipt]:
        self._require_writable("add jobs")
        # In a database that means the engine, whatever other system has its tables there.
        return (self.source if self.target.is_store else self._identified()).enqueue(requests)

    def report_worker(self, report: WorkerReport, *, register: bool) -> bool:
        self._require_writable("register workers")
        return self._identified().report_worker(report, register=register)

    def permitted(self, name: str) -> Action:
        """The action, or an error that says why it cannot be taken here."""
        if name not in ACTIONS:
            raise NotFound(f"No action named '{name}'.{suggestion(name, ACTIONS)}")
        action = ACTIONS[name]
        self._require_writable(action.title.lower())
        if name not in self.capabilities().actions:
            raise Unsupported(f"{action.title} is not available on {self.source.name}.{self._instead(name)}")
        return action

    def plan(self, name: str, subjects: Sequence[str] | JobFilter = (), label: str | None = None) -> Plan:
        """Fix what an action will touch, changing nothing. `label` is a friendlier name for a lone id."""
        action = self.permitted(name)
        if isinstance(subjects, JobFilter):
            subjects = with_terms_read(subjects)
            states = tuple(state for state in subjects.states or action.states if state in action.states)
            if not states:
                raise BadInput(f"{action.title} applies to jobs that are {', '.join(action.states)}.")
            subjects = self.job_ids(replace(subjects, states=states))
        ids = list(dict.fromkeys(subjects))
        if action.subject is None:
            ids, named = [], ""
        elif len(ids) == 1:
            named = f"{action.subject} {cut(label or ids[0], 200)}"
        else:
            named = plural(len(ids), action.subject)
        return Plan(action, ids, named, self.capabilities().actions[name])

    def perform(
        self, plan: Plan, progress: Callable[[int], object] | None = None, actor: str | None = None
    ) -> Outcome:
        """Carry out a plan in short steps, telling `progress` how many ids are dealt with so far."""
        actor = actor or operator()
        outcome = self._perform(plan, progress, actor)
        if outcome.done and not self.past.is_log_in_source and (file := self.past.usable_file()):
            file.log_action(plan, actor)
        return outcome

    def _perform(self, plan: Plan, progress: Callable[[int], object] | None, actor: str) -> Outcome:
        action = self.permitted(plan.action.name)
        if action.subject is None:
            return Outcome.of(plan, self._identified().perform(action.name, [], actor))
        done = 0
        for start in range(0, len(plan.ids), _IDS_PER_STEP):
            ids = plan.ids[start : start + _IDS_PER_STEP]
            try:
                done += self._identified().perform(action.name, ids, actor)
            except Unavailable as error:
                raise Unavailable(f"{error} Before that, {done:,} were done.") if done else error from None
            if progress:
                progress(start + len(ids))
        if action.name == "unregister":
            with self._polling:  # Or a poll could write them back.
                done = min(len(plan.ids), done + self._lost_workers.forget(plan.ids))
        if not done and action.subject == "job" and len(plan.ids) == 1:
            with suppress(QtopError):
                return Outcome.of(plan, done, self.job(plan.ids[0]).state)
        return Outcome.of(plan, done)

    def _instead(self, action: str) -> str:
        """What can be done about the alert that an unavailable action would have ended."""
        if action not in _ENDS_ALERT or "ack" not in self.capabilities().abilities:
            return ""
        return f" To silence an alert: qtop ack {_ENDS_ALERT[action]}"

    def _identified(self) -> Source:
        self.source = self.source.identify()
        self.source.use_memory(self._memory)
        return self.source

    def _require_queue(self, name: str) -> None:
        if name not in self.recent_polls.queues:
            require_names("queue", [name], {queue.name for queue in self.poll(is_brief=True).queues})

    def _acknowledged(self, snapshot: JudgedSnapshot) -> JudgedSnapshot:
        # While no supervisor runs, only those who watch a store can notice that an alert has ended.
        notes_ends = self.records and self.past.is_in_source and not self.target.read_only
        if not (snapshot.alerts or notes_ends):
            return snapshot
        given = self.past.keeper().acknowledgements()
        if notes_ends and not any(alert.rule == "store" for alert in snapshot.alerts):
            ended = snapshot.lapsed({each.alert: each.severity for each in given})
            if ended := [key for key in ended if key.split()[0] not in self.settings.alerts.ignore]:
                with suppress(QtopError):
                    self.source.forget_acknowledgements(ended)
        return with_acknowledgements(snapshot, given) if given else snapshot

    def _date_new_alerts(self, snapshot: JudgedSnapshot) -> None:
        """By the source's history, where one poll cannot show when they began."""
        undated = [
            each for each in snapshot.alerts if each.firing_s is None and self.recent_polls.is_new(each)
        ]
        if any(each.queue for each in undated) and self.past.is_in_source:
            spans = self.source.alert_spans(_MOST_DATED)
            ages = {(span.rule, span.queue): span.duration_s for span in spans if span.ended_at is None}
            for alert in undated:
                alert.firing_s = ages.get((alert.rule, alert.queue))

    def _require_writable(self, verb: str) -> None:
        if self.target.read_only:
            raise Refused(f"Cannot {verb}: {self.target.label} is open read-only.")

"""Every view reaches a source through a monitor, so that no two can disagree."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Self

from msgspec.structs import replace

from qtop.actions import ACTIONS, Action, Outcome, Plan, operator
from qtop.config import MAX_INTERVAL_MS, MIN_INTERVAL_MS, Settings
from qtop.errors import BadInput, NotFound, QtopError, Refused, TooLarge, Unavailable, Unsupported, suggestion
from qtop.health import judge
from qtop.health.history import History, Sample
from qtop.masking import LISTED_TEXT, mask_job, mask_listed_job, mask_text
from qtop.model import (
    Capabilities,
    Event,
    FailureGroup,
    Job,
    JobFilter,
    JobPage,
    JobRequest,
    JudgedSnapshot,
    Receipt,
    TaskInfo,
    WorkerReport,
)
from qtop.sources import open_source
from qtop.sources.base import Source
from qtop.targets import Target
from qtop.text import cut, plural

MOST_EVENTS = 100_000
LONGEST_SEARCH = 500
_IDS_PER_STEP = 2000


class Monitor:
    """Judges a source's snapshots, masks its secrets and enforces read-only. Safe across threads."""

    def __init__(self, target: Target, settings: Settings, source: Source | None = None) -> None:
        self.target = target
        self.settings = settings
        self.source = source or open_source(target, settings)
        self.history = History()
        self._polling = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def close(self) -> None:
        self.source.close()

    def interval_ms(self, asked: int | None = None) -> int:
        """The time between polls: as asked, else as set, else as suits the source."""
        choices = (asked, self.settings.console.interval_ms, self.source.default_interval_ms)
        chosen = next(choice for choice in choices if choice is not None)
        return max(MIN_INTERVAL_MS, min(chosen, MAX_INTERVAL_MS))

    def poll(self) -> JudgedSnapshot:
        with self._polling:
            snapshot = self._identified().poll()
            now = time.time()
            snapshot.target = self.target.label
            if not isinstance(snapshot, JudgedSnapshot):  # Another qtop has applied its own rules.
                for queue in snapshot.queues:
                    queue.top_failure = queue.top_failure and _shown_group(queue.top_failure)
                    queue.top_dead = queue.top_dead and _shown_group(queue.top_dead)
                snapshot = judge(self.history.with_activity(snapshot, now), self.settings.alerts)
            self.history.record(snapshot, now)
            return snapshot

    def samples(self, queue: str) -> list[Sample]:
        """The queue's last polls, oldest first."""
        past = self.history.queues.get(queue)
        return past.samples if past else []

    def capabilities(self) -> Capabilities:
        return self._identified().capabilities()

    def jobs(self, wanted: JobFilter, limit: int = 100, cursor: str | None = None) -> JobPage:
        _check_search(wanted.search)
        page = self._identified().jobs(wanted, limit, cursor)
        return replace(page, jobs=[mask_listed_job(job) for job in page.jobs])

    def job(self, job_id: str, *, reveal: bool = False) -> Job:
        job = self._identified().job(job_id, reveal=reveal)
        return job if reveal else mask_job(job)

    def job_ids(self, wanted: JobFilter) -> list[str]:
        _check_search(wanted.search)
        return self._identified().job_ids(wanted)

    def failures(self) -> list[FailureGroup]:
        return [_shown_group(group) for group in self._identified().failures()]

    def events(self, limit: int = 200, search: str | None = None) -> list[Event]:
        """The newest entries of the whole log that show every word of `search`."""
        _check_search(search)
        words = (search or "").lower().split()

        def shown(events: list[Event]) -> list[Event]:
            masked = (replace(event, message=mask_text(event.message)) for event in events)
            return list(islice((event for event in masked if _mentions(event, words)), limit))

        candidates = self._identified().events(limit, search)
        found = shown(candidates)
        if len(found) < len(candidates) == limit:
            # The source matched masked text. A short page would give that away, and miss older entries.
            found = shown(self._identified().events(MOST_EVENTS, search))
        return found

    def tasks(self) -> list[TaskInfo]:
        return self._identified().tasks()

    def enqueue(self, requests: Sequence[JobRequest]) -> list[Receipt]:
        self._require_writable("add jobs")
        return self._identified().enqueue(requests)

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
            raise Unsupported(f"{action.title} is not available on {self.source.name}.")
        return action

    def plan(self, name: str, subjects: Sequence[str] | JobFilter = (), label: str | None = None) -> Plan:
        """Fix what an action will touch, changing nothing. `label` is a friendlier name for a lone id."""
        action = self.permitted(name)
        if isinstance(subjects, JobFilter):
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
        action, actor = self.permitted(plan.action.name), actor or operator()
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
        if not done and action.subject == "job" and len(plan.ids) == 1:
            with suppress(QtopError):
                return Outcome.of(plan, done, self.job(plan.ids[0]).state)
        return Outcome.of(plan, done)

    def _identified(self) -> Source:
        self.source = self.source.identify()
        return self.source

    def _require_writable(self, verb: str) -> None:
        if self.target.read_only:
            raise Refused(f"Cannot {verb}: {self.target.label} is open read-only.")


def _check_search(search: str | None) -> None:
    if len(search or "") > LONGEST_SEARCH:
        raise TooLarge(f"The search is longer than {LONGEST_SEARCH} characters.")


def _mentions(event: Event, words: list[str]) -> bool:
    text = f"{event.actor} {event.action} {event.message}".lower()
    return all(word in text for word in words)


def _shown_group(group: FailureGroup) -> FailureGroup:
    return replace(group, error=cut(mask_text(group.error), LISTED_TEXT))

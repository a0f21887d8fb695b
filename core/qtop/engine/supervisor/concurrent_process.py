"""A worker that runs many jobs at once, as its supervisor sees it."""

import signal
import time
from collections import Counter
from collections.abc import Mapping
from math import log2
from typing import Any

from qtop.engine.ipc import (
    FromWorker,
    HandedBack,
    JobEnded,
    LoopState,
    Signalled,
    SlotEnded,
    Start,
    Stop,
    Succeeded,
    ToBlame,
)
from qtop.engine.processes import SIGTERM_SPREAD_S
from qtop.engine.supervisor import retry_policy
from qtop.engine.supervisor.attempt import Attempt
from qtop.engine.supervisor.batch_sizing import BatchSizing
from qtop.engine.supervisor.duty import NEVER
from qtop.engine.supervisor.logs import log
from qtop.engine.supervisor.reporting import Ending, StopReason, add_timing
from qtop.engine.supervisor.worker_process import WorkerProcess
from qtop.stores.records import Claim, LogEntry, Report, implementations

_LIMITS_EVERY_S = 0.05  # At most, since it looks at every job.
# If a job has not stopped within this share of its `kill_after`, its worker's replacement is started.
_PROMPT_SHARE = 0.3
_OWN_KILLING_S = 1  # For the worker to end a job's processes itself, once `kill_after` is up.


class _Deadline:
    """For a job that was told to stop, or has left something running."""

    def __init__(self, attempt: Attempt, now: float) -> None:
        self.restart(attempt, now)

    def restart(self, attempt: Attempt, now: float) -> None:
        self.late_at = now + attempt.options.kill_after * _PROMPT_SHARE
        self.kill_at = now + attempt.options.kill_after + _OWN_KILLING_S


class ConcurrentProcess(WorkerProcess):
    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self._attempts: dict[int, Attempt] = {}  # By slot.
        self._free_slots = list(range(self.concurrency))[::-1]
        self._deadlines: dict[Attempt, _Deadline] = {}
        self._reports: dict[int, Report] = {}  # By token.
        self._limited_lanes: Counter[int] = Counter()
        self._limits_at = NEVER
        self._kill_after = self._settings.engine.kill_after
        self._stop_reason: StopReason | None = None  # Of all its jobs.
        self._signalled_at: float | None = None
        self._last_end_at = 0.0
        self._blocker: Attempt | None = None  # Of the event loop.
        self._blocking_tasks: set[str] = set()  # Each is logged once.

    @property
    def job_count(self) -> int:
        return len(self._attempts)

    @property
    def tokens(self) -> set[int]:
        return {each.token for each in self._attempts.values()} | self._reports.keys()

    @property
    def attempts(self) -> list[Attempt]:
        return list(self._attempts.values())

    @property
    def kill_after(self) -> float:
        return self._kill_after

    @property
    def limited_lanes(self) -> Mapping[int, int]:
        return self._limited_lanes

    def take_reports(self, now: float, batch_sizing: BatchSizing) -> list[Report]:
        if now >= self._limits_at and not self.is_leaving:
            self._enforce_limits(now)
        reports, self._reports = list(self._reports.values()), {}
        return reports

    def stop_job(self, attempt: Attempt, reason: StopReason) -> None:
        if self._has(attempt) and attempt not in self._deadlines and not self.is_leaving:
            attempt.stop_reason, attempt.is_to_blame = reason, self._has_run_alone(attempt)
            self._set_deadline(attempt)
            self.channel.send(Stop(attempt.slot, has_timed_out=reason == "timeout"))

    def stop_all_jobs(self, reason: StopReason) -> None:
        if self._attempts and not self.is_leaving:
            self._stop_reason = reason
            self.terminate(None)

    @property
    def _due_at(self) -> float:
        return self._limits_at

    def _start(self, claim: Claim, *, may_be_replaced: bool) -> None:
        now, lanes, token, waits_s = time.monotonic(), claim.lanes, claim.token, claim.waits_s
        longest = max(options.kill_after for options in lanes.values())
        self._kill_after = max(longest, self._kill_after) if self._attempts else longest
        self._limits_at = min(self._limits_at, now + min(options.timeout for options in lanes.values()))
        slots, attempts, clear = self._free_slots[-len(claim.jobs) :], self._attempts, self._shared.clear
        del self._free_slots[-len(claim.jobs) :]
        for job, slot in zip(claim.jobs, slots, strict=True):
            clear(slot)
            attempts[slot] = Attempt(job, lanes[job.lane], token, slot, None, now, waits_s[job.lane])
        if any(options.most_at_once for options in lanes.values()):
            self._limited_lanes.update(job.lane for job in claim.jobs if lanes[job.lane].most_at_once)
        self.channel.send(Start(claim.jobs, slots, lanes))

    def _on_message(self, message: FromWorker) -> None:
        if isinstance(message, Succeeded | SlotEnded):
            self._last_end_at = time.monotonic()
        if isinstance(message, Succeeded):
            self._on_successes(message)
        elif isinstance(message, SlotEnded):
            self._on_ended(self._attempts[message.slot], message)
        elif isinstance(message, ToBlame):
            if (attempt := self._attempts.get(message.slot)) and attempt.job.id == message.job_id:
                attempt.is_to_blame |= attempt.stop_reason is not None
        elif isinstance(message, HandedBack):
            for attempt in [self._attempts[slot] for slot in message.slots]:
                self._report_for(attempt).unstarted.append(attempt.job.id)
                self._free(attempt)
        elif isinstance(message, LoopState):
            self._on_loop_state(message)
        elif isinstance(message, Signalled):
            self._signalled_at = time.monotonic()
            self.drain()

    def _on_loop_state(self, state: LoopState) -> None:
        assert self.loaded
        left_out = self.loaded.async_tasks if state.is_blocked else []
        self.tasks = {
            name: each for name, each in implementations(self.loaded.tasks).items() if name not in left_out
        }
        blocker = next((each for each in self._attempts.values() if each.job.id == state.job_id), None)
        self._blocker = blocker
        if blocker and blocker.options.task not in self._blocking_tasks:
            self._blocking_tasks.add(task := blocker.options.task)
            message = (
                f"job {state.job_id} ({task}) blocks the event loop; a task that does should not be async"
            )
            log.warning("%s", message)
            self._report_for(blocker).log.append(
                LogEntry(self.name, "block", message, "warning", state.job_id)
            )

    def _on_successes(self, message: Succeeded) -> None:
        """This is most of what a quick job costs the supervisor."""
        alike: dict[tuple[int, int, int], list[Attempt]] = {}
        after_success = retry_policy.after_success
        for slot, running_s in zip(message.slots, message.seconds, strict=True):
            attempt = self._attempts[slot]
            job, token = attempt.job, attempt.token
            result = after_success(job.id, attempt.options, job.attempts + 1)
            result.running_s = running_s
            (self._reports.get(token) or self._report_for(attempt)).results.append(result)
            # The history keeps only rough times, so those within a few percent are one timing.
            alike.setdefault((token, job.lane, round(log2(running_s + 1e-6) * 16)), []).append(attempt)
            self._free(attempt)
        for (_, _, size), attempts in alike.items():
            first = attempts[0]
            add_timing(self._report_for(first), first.options, len(attempts), first.wait_s, 2 ** (size / 16))

    def _on_ended(self, attempt: Attempt, message: SlotEnded) -> None:
        self.keeps_failing |= message.keeps_failing
        if message.must_exit or self.is_leaving:
            # Until the worker is gone, what the job left may be running. So it keeps its lock.
            attempt.outcome = message.outcome
            if not self.is_leaving:
                log.info("Replacing worker %s: job %s left something running.", self.name, attempt.job.id)
                attempt.is_to_blame = True
                self._set_deadline(attempt)
                self.drain()
                self._limits_at = 0
        else:
            signalled: StopReason | None = (
                "host_shutdown" if self._may_be_signalled(message.outcome) else None
            )
            self._report(attempt, message.outcome, self._ending(attempt, signalled, "another job held it up"))

    def _may_be_signalled(self, outcome: JobEnded) -> bool:
        """Whether it may have failed because its own processes got that SIGTERM too."""
        if self._signalled_at is None or outcome.is_final:
            return False
        return self._is_shutting_down or time.monotonic() < self._signalled_at + SIGTERM_SPREAD_S

    def _enforce_limits(self, now: float) -> None:
        next_at = NEVER
        for attempt in self.attempts:
            if (timeout_at := attempt.started_at + attempt.options.timeout) <= now:
                self.stop_job(attempt, "timeout")
            else:
                next_at = min(next_at, timeout_at)
        for attempt, deadline in self._deadlines.items():
            if self._waits_for_the_loop(attempt):
                deadline.restart(attempt, now)
            if now >= deadline.late_at:
                self.retire(now)
            # Where only jobs that have ended are left, there is nothing to wait for.
            if now >= deadline.kill_at or (attempt.outcome and all(each.outcome for each in self.attempts)):
                self._end_for(attempt)
            next_at = now
        self._limits_at = max(next_at, now + _LIMITS_EVERY_S)

    def _waits_for_the_loop(self, attempt: Attempt) -> bool:
        """Its code is not running then, and the job that blocks the loop has time limits of its own."""
        is_async = self.loaded is not None and attempt.options.task in self.loaded.async_tasks
        return is_async and self._blocker not in (None, attempt) and not attempt.outcome

    def _end_for(self, attempt: Attempt) -> None:
        if not self.is_leaving:
            culprit = next((each for each in (attempt, *self._deadlines) if each.is_to_blame), None)
            self._stop_reason = "neighbour" if culprit else "unclear"
            if culprit and culprit.outcome:
                self.terminate(None)
            elif culprit:
                self.terminate(f"job {culprit.job.id} ({culprit.options.task}) would not stop")
            else:
                self.terminate(f"a job held it up, so that job {attempt.job.id} could not be stopped")

    def _last_reports(self) -> list[Report]:
        fault, reason = self.loss or "it exited", self._stop_reason
        if reason is None:
            is_host_shutdown = self._is_shutting_down and self._was_signalled()
            reason = (
                "host_shutdown" if is_host_shutdown else "worker_lost" if self.job_count == 1 else "unclear"
            )
        # The job that the worker was ended for has its own outcome.
        endings = [
            (each, self._ending(each, None if each.outcome and each.is_to_blame else reason, fault))
            for each in self.attempts
        ]
        for attempt, ending in endings:
            running_s = self._exited_at - attempt.started_at
            is_own = ending.reason in ("timeout", "worker_lost")
            outcome = attempt.outcome or self._outcome_without_answer(
                attempt, running_s, fault, with_stacks=is_own
            )
            self._report(attempt, outcome, ending)
        return list(self._reports.values())

    def _ending(self, attempt: Attempt, otherwise: StopReason | None, fault: str) -> Ending:
        if attempt.stop_reason == "timeout" and not attempt.is_to_blame:
            return Ending("unclear", fault, max(2, self.job_count))
        return Ending(attempt.stop_reason or otherwise, fault, self.job_count)

    def _report(self, attempt: Attempt, outcome: JobEnded, ending: Ending) -> None:
        self._reporter.add(
            self._report_for(attempt), attempt.job, attempt.options, outcome, attempt.wait_s, ending
        )
        if outcome.output:
            self._shared.release(attempt.slot)
        self._free(attempt)

    def _report_for(self, attempt: Attempt) -> Report:
        if attempt.token not in self._reports:
            self._reports[attempt.token] = Report(worker=self.id, token=attempt.token)
        return self._reports[attempt.token]

    def _free(self, attempt: Attempt) -> None:
        del self._attempts[attempt.slot]
        self._free_slots.append(attempt.slot)
        if attempt is self._blocker:
            self._blocker = None
        if self._deadlines:
            self._deadlines.pop(attempt, None)
        if attempt.options.most_at_once:
            self._limited_lanes[attempt.job.lane] -= 1

    def _set_deadline(self, attempt: Attempt) -> None:
        now = time.monotonic()
        self._deadlines.setdefault(attempt, _Deadline(attempt, now))
        self._limits_at = min(self._limits_at, now + _LIMITS_EVERY_S)

    def _has_answered_for_all(self) -> bool:
        return all(each.outcome for each in self._attempts.values())

    def _has_run_alone(self, attempt: Attempt) -> bool:
        return self.job_count == 1 and self._last_end_at < attempt.started_at

    def _has(self, attempt: Attempt) -> bool:
        return self._attempts.get(attempt.slot) is attempt

    def _was_signalled(self) -> bool:
        is_own_doing = self._stop_reason or self.fault
        return (
            bool(self._attempts)
            and not is_own_doing
            and (self._signalled_at is not None or self._process.returncode == -signal.SIGTERM)
        )

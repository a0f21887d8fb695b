"""Keeps worker processes running, and gathers what they have to report. It never touches the store."""

import os
import select
import time
from collections import Counter

from qtop.engine.assignment import Assignment
from qtop.engine.child import NEVER, Child
from qtop.engine.commands import exit_reason
from qtop.engine.link import Hello, Setup
from qtop.engine.logs import log
from qtop.engine.pace import Pace
from qtop.engine.watchdog import Watchdog
from qtop.stores.records import Note, Report

_FIRST_BACK_OFF_S = 0.1
_BACK_OFF_AFTER_CRASH_S = 2
_BACK_OFF_AFTER_BAD_LOAD_S = 30
_PROVEN_AFTER_S = 10
_STAGGER = 0.2


class Pool:
    def __init__(self, name: str, setup: Setup, log_file: str | None) -> None:
        self.name, self.setup = name, setup
        self.size = 1
        self.replaces_workers = True
        self.children: dict[int, Child] = {}  # By slot.
        self.pace = Pace()
        self.reports: list[Report] = []  # These three wait for the store.
        self.departed: list[str] = []
        self.has_changed = False
        self.load_fault: str | None = None
        self.failures: list[str] | None = None  # Collected only if set to a list.
        self._log_file = log_file
        self._has_loaded_once = False  # Until then, a failure to load ends the supervisor.
        self._crashes: Counter[int] = Counter()
        self._start_at: dict[int, float] = {}
        self._held_lock: int | None = None
        self._watchdog: Watchdog | None = None

    def guard(self, held_lock: int | None) -> None:
        self._held_lock, self._watchdog = held_lock, Watchdog(held_lock)
        self._note_change()

    def wait(self, until: float, others: list[int]) -> list[int]:
        """Serve the workers' sockets until something happens. Returns those of `others` that are readable."""
        poll, by_file = select.poll(), {child.channel.fileno(): child for child in self.children.values()}
        for file in others:
            poll.register(file, select.POLLIN)
        for file, child in by_file.items():
            until = min(until, self._next_step_at(child))
            if child.is_connected:
                poll.register(file, select.POLLIN | (select.POLLOUT if child.unsent else 0))
        ready = [file for file, _ in poll.poll(max(0, until - time.monotonic()) * 1000)]
        for child in [by_file[file] for file in ready if file in by_file]:
            was_loading = child.hello is None
            if child.unsent:
                child.flush()
            child.receive()
            if was_loading and child.hello:
                self._welcome(child.hello)
        return [file for file in ready if file not in by_file]

    def tend(self, now: float) -> None:
        for slot, child in self.children.items():
            if child.assignment:
                self._follow(child, child.assignment, now)
            if (
                not child.assignment
                and not child.is_leaving
                and (slot >= self.size or self._is_spent(child, now))
            ):
                child.dismiss()
                self.has_changed = True
            if now >= child.kill_at:
                child.kill_as_overdue()
        for slot in range(self.size):
            if slot not in self.children and now >= self._start_at.get(slot, 0):
                self._start(slot, now)

    def reap(self, now: float) -> None:
        for pid, status in iter(_changed_child, None):
            slot = next((slot for slot, child in self.children.items() if child.pid == pid), None)
            if os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
                if slot is not None:
                    self.children[slot].frozen_at = now if os.WIFSTOPPED(status) else None
                    self.has_changed = True
            elif slot is not None:
                self._bury(slot, os.waitstatus_to_exitcode(status), now)
            elif self._watchdog and pid == self._watchdog.pid:
                self.guard(self._held_lock)

    def signal_all(self, number: int) -> None:
        for child in self.children.values():
            child.signal_group(number)

    def note(self, note: Note) -> None:
        """For `qtop log`."""
        self.reports.append(Report(worker="", token=0, notes=[note]))

    def retire_all(self) -> None:
        self._start_at.clear()
        for child in self.children.values():
            child.retire_at = 0

    def close(self) -> None:
        for child in self.children.values():
            child.kill()
            child.exited(os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1]))
        if self._watchdog:
            self._watchdog.watch([])
            self._watchdog.close()

    @staticmethod
    def _is_spent(child: Child, now: float) -> bool:
        # However short its life, it gets a turn.
        return now >= child.retire_at and child.hello is not None and child.has_been_offered_work

    @staticmethod
    def _next_step_at(child: Child) -> float:
        return min(
            child.kill_at, child.assignment.due_at if child.assignment and not child.is_leaving else NEVER
        )

    def _welcome(self, hello: Hello) -> None:
        if hello.left_out and not self._has_loaded_once:
            log.warning(
                "Leaving these commands to root, the store's owner or their `user`: %s",
                ", ".join(hello.left_out),
            )
        self.has_changed, self.load_fault, self._has_loaded_once = True, None, True

    def _follow(self, child: Child, assignment: Assignment, now: float) -> None:
        if child.is_leaving:
            if child.finished:
                child.kill()
        elif finished := child.finished:
            self.pace.learn(assignment, finished)
            self._file(assignment, assignment.finished(finished.jobs_run, finished.elapsed_s))
            child.assignment = None
            if finished.wants_to_retire:
                child.dismiss()
        elif now >= assignment.due_at:
            if assignment.running is not None:
                child.stop_job("timeout")
            elif assignment.is_emptied:
                child.kill("it stopped answering")
            else:
                self._file(assignment, assignment.overrun(child.current))

    def _start(self, slot: int, now: float) -> None:
        # Each slot's life is a little shorter than the last, so that they do not all retire at once.
        lifetime = self.setup.settings.engine.lifetime * (1 - _STAGGER * slot / self.size)
        try:
            self.children[slot] = Child(f"{self.name}-{slot + 1}", self.setup, self._log_file, lifetime)
        except OSError as error:
            self._failed_to_load(slot, f"Cannot start a worker: {error.strerror}.", now)
        self._note_change()

    def _bury(self, slot: int, code: int, now: float) -> None:
        child = self.children.pop(slot)
        was_expected = (child.is_leaving or (code == 0 and not child.assignment)) and not child.fault
        child.exited(code)
        reason = child.fault or exit_reason(code)
        if assignment := child.assignment:
            if child.finished:
                self._file(assignment, assignment.finished(child.finished.jobs_run, child.finished.elapsed_s))
            else:
                self._file(assignment, assignment.interrupted(child.current, now, reason))
        child.channel.close()
        self.departed.append(child.id)
        self._note_change()
        if now - child.born > _PROVEN_AFTER_S or was_expected:
            del self._crashes[slot]
        if child.hello is None and (child.fault or not child.is_leaving):
            self._failed_to_load(
                slot, child.fault or f"A worker ended as it loaded its tasks: {reason}.", now
            )
        elif not was_expected:
            message = f"worker {child.name} ({child.id}): {reason}"
            log.warning("Lost %s", message)
            self.note(Note(self.name, "lost", message))
            self._back_off(slot, _BACK_OFF_AFTER_CRASH_S, now)
        if not self.replaces_workers and child.retire_at <= now:
            self.size = 0

    def _failed_to_load(self, slot: int, fault: str, now: float) -> None:
        if fault != self.load_fault and self._has_loaded_once:
            log.error("%s Trying again.", fault)
        self.load_fault = fault
        self._back_off(slot, _BACK_OFF_AFTER_BAD_LOAD_S, now)

    def _back_off(self, slot: int, longest_s: float, now: float) -> None:
        self._start_at[slot] = now + min(longest_s, _FIRST_BACK_OFF_S * 2 ** min(self._crashes[slot], 16))
        self._crashes[slot] += 1

    def _file(self, assignment: Assignment, report: Report) -> None:
        self.reports.append(report)
        while assignment.failures:
            line = assignment.failures.pop(0)
            log.warning("%s", line)
            if self.failures is not None:
                self.failures.append(line)

    def _note_change(self) -> None:
        self.has_changed = True
        if self._watchdog:
            self._watchdog.watch(child.pid for child in self.children.values())


def _changed_child() -> tuple[int, int] | None:
    """Any child, so that a supervisor that is a container's first process reaps orphans too."""
    try:
        pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
    except ChildProcessError:
        return None
    return (pid, status) if pid else None

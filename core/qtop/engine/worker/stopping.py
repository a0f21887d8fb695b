"""Stops single jobs in a worker that runs many, even while one blocks the event loop."""

import asyncio
import signal
import threading
from functools import partial
from time import monotonic, sleep

from qtop.engine.ipc import HandedBack, LoopState, ToBlame
from qtop.engine.shared_memory import STOP, SharedMemory
from qtop.engine.worker import job_processes
from qtop.engine.worker.background import in_background
from qtop.engine.worker.concurrent_run import ConcurrentRun, current_run
from qtop.engine.worker.errors import Interrupted
from qtop.engine.worker.event_loop import EventLoop
from qtop.engine.worker.outbox import Outbox
from qtop.engine.worker.stalls import TICK_S, Stalls
from qtop.engine.worker.threads import Threads

_UNBLOCK_SIGNAL = signal.SIGURG  # Programs ignore it by default, and hardly any uses it.
# A job that timed out is not to blame if it was held up for this long, and this share of its time.
_EXCUSING_S, _EXCUSING_SHARE = 1, 0.25


class Stopper:
    def __init__(
        self,
        runs: dict[int, ConcurrentRun],
        events: EventLoop,
        threads: Threads,
        outbox: Outbox,
        shared: SharedMemory,
    ) -> None:
        self._runs, self._events, self._threads = runs, events, threads
        self._outbox, self._shared = outbox, shared
        self._loop_thread = threading.get_ident()
        # Async jobs that wait for their first turn. The thread that pops one either runs it or hands it back.
        self.unbegun: dict[ConcurrentRun, bool] = {}
        self.thread_stalls = Stalls()  # As when a job holds the GIL.
        # A handler runs in the context of the code that it interrupts.
        signal.signal(_UNBLOCK_SIGNAL, lambda *_: self.raise_if_stopping())
        in_background(self._watch_loop)

    def stop_all(self) -> None:
        for run in list(self._runs.values()):
            self.stop(run)

    def stop(self, run: ConcurrentRun, *, has_timed_out: bool = False) -> None:
        if run.must_stop or self._hand_back([run]):
            return
        run.must_stop, run.has_timed_out = True, has_timed_out
        run.stop_by = monotonic() + run.options.kill_after
        # The job before its programs, or it would go on to its next step when they exit.
        self._events.loop.call_soon_threadsafe(self._cancel, run)
        if not run.is_async:
            self._blame_unless_held_up(run, self.thread_stalls)
            self._threads.interrupt(run)
        if run.earlier_processes is not None:
            # If the whole worker is being stopped, they have had their SIGTERM.
            signals = not self.is_stopping_all()
            family = job_processes.family_of(run)
            in_background(
                partial(job_processes.end_processes, family, run.options.kill_after, signals=signals)
            )

    def _cancel(self, run: ConcurrentRun) -> None:
        if run.is_async and not run.is_reported:
            self._blame_unless_held_up(run, self._events.stalls)
        if run.is_on_loop and run.mark_interrupted(self._loop_thread):
            _cancel_job_code(run)

    def _blame_unless_held_up(self, run: ConcurrentRun, stalls: Stalls) -> None:
        if stalls.total_s - run.stalled_before_s < max(_EXCUSING_S, _EXCUSING_SHARE * run.options.timeout):
            self._outbox.put(ToBlame(run.slot_number, run.job.id))

    def is_stopping_all(self) -> bool:
        return bool(self._shared.numbers[STOP])

    def is_stopping(self, run: ConcurrentRun) -> bool:
        return run.must_stop or self.is_stopping_all()

    def _hand_back(self, runs: list[ConcurrentRun]) -> bool:
        """Those that have not begun. True if there were any."""
        if slots := [run.slot_number for run in runs if self.unbegun.pop(run, False)]:
            for slot in slots:
                self._runs.pop(slot).is_reported = True
            self._outbox.put(HandedBack(slots))
        return bool(slots)

    def _watch_loop(self) -> None:
        """While it is blocked, other workers get the async jobs, and the blocking one can be stopped."""
        was_blocked = False
        while True:
            sleep(TICK_S)
            self.thread_stalls.tick()
            if (is_blocked := self._events.stalls.is_stalled) != was_blocked:
                self._outbox.put(LoopState(is_blocked, self._job_on_loop() if is_blocked else None))
            if was_blocked := is_blocked:
                self._hand_back(list(self.unbegun))
                if any(map(self._is_due_on_loop, list(self._runs.values()))):
                    signal.pthread_kill(self._loop_thread, _UNBLOCK_SIGNAL)

    def _is_due_on_loop(self, run: ConcurrentRun) -> bool:
        """Whether it has code on the loop that the stop has yet to reach."""
        return run.is_on_loop and self.is_stopping(run) and self._loop_thread not in run.interrupted_threads

    def _job_on_loop(self) -> int | None:
        task = asyncio.current_task(self._events.loop)
        owners = (
            run for run in list(self._runs.values()) if task in (run.task, *list(run.started_tasks or ()))
        )
        return next((run.job.id for run in owners if task), None)

    def raise_if_stopping(self) -> None:
        """In the job whose code asks, if the stop has yet to reach it on this thread."""
        run, thread = current_run.get(), threading.get_ident()
        if not run or run.is_reported or not self.is_stopping(run):
            return
        if thread != self._loop_thread:
            if run.mark_interrupted(thread):
                raise Interrupted
        elif run.is_on_loop and run.mark_interrupted(thread):
            self._outbox.put(ToBlame(run.slot_number, run.job.id))
            # In a task that the job started, the exception may never reach the job.
            if asyncio.current_task(self._events.loop) is not run.task:
                self._events.loop.call_soon_threadsafe(_cancel_job_code, run)
            raise Interrupted


def _cancel_job_code(run: ConcurrentRun) -> None:
    if run.task and run.is_on_loop:
        run.task.cancel()

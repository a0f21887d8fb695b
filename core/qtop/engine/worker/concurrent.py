"""A worker that runs many jobs at once: async tasks on its event loop, and plain ones on threads.

The loop has the main thread. Another reads the supervisor's messages, so that a job that blocks the loop
holds up neither plain jobs nor its own stop.
"""

import asyncio
import gc
import os
import traceback
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from time import monotonic, sleep
from types import FrameType
from typing import Any

import msgspec

from qtop.engine.calling import acompleted, completed
from qtop.engine.ipc import (
    JobEnded,
    Setup,
    Signalled,
    SlotEnded,
    Start,
    Stop,
)
from qtop.engine.processes import CHECK_EVERY_S
from qtop.engine.shared_memory import STOP
from qtop.engine.worker import job_processes
from qtop.engine.worker.background import in_background
from qtop.engine.worker.base import Worker
from qtop.engine.worker.channel import Channel
from qtop.engine.worker.child_hooks import install_child_hooks
from qtop.engine.worker.concurrent_run import ConcurrentRun, current_run
from qtop.engine.worker.errors import Interrupted, is_clean_exit
from qtop.engine.worker.event_loop import EventLoop
from qtop.engine.worker.outbox import Outbox
from qtop.engine.worker.process_state import own_processes
from qtop.engine.worker.stalls import Stalls
from qtop.engine.worker.stopping import Stopper
from qtop.engine.worker.streams import JobStreams
from qtop.engine.worker.threads import Threads
from qtop.masking import mask_text

_DYING_S = 0.5
_decode = msgspec.json.Decoder().decode


class ConcurrentWorker(Worker):
    def __init__(self, channel: Channel, shared_file: int, setup: Setup) -> None:
        super().__init__(channel, shared_file, setup)
        self._runs: dict[int, ConcurrentRun] = {}  # By slot.
        self._threads = Threads()
        self._sigterms: SimpleQueue[None] = SimpleQueue()
        self._events = EventLoop(setup.settings.engine.concurrency)

    def _work(self) -> None:
        self._outbox = Outbox(self._channel)
        self._events.stalls = Stalls()  # The time that the app took to load was no stall.
        self._stopper = Stopper(self._runs, self._events, self._threads, self._outbox, self._shared)
        self._own_streams = JobStreams(None, self._mask_for_any_job)
        install_child_hooks(self._stopper, self._on_spawn)
        self._process.on_spawn = self._on_spawn
        # With thousands of jobs waiting, frequent garbage collection would take most of the time.
        gc.freeze()
        gc.set_threshold(max(gc.get_threshold()[0], 10 * self._setup.settings.engine.concurrency))
        in_background(self._read)
        in_background(self._obey_sigterms)
        self._events.run()

    def _current_run(self) -> ConcurrentRun | None:
        return current_run.get()

    def _mask_for_any_job(self, text: str) -> str:
        """For what a thread prints without a job's context: it may still be working for one."""
        for run in list(self._runs.values()):
            text = run.without_secret_arguments(text)
        return mask_text(text)

    def _read(self) -> None:
        with suppress(EOFError, ConnectionError):
            while True:
                if isinstance(message := self._channel.receive(Start | Stop), Start):
                    self._start(message)
                elif run := self._runs.get(message.slot):
                    self._stopper.stop(run, has_timed_out=message.has_timed_out)
        self._exit_when_done()

    def _start(self, message: Start) -> None:
        if not self._runs:
            self._process.restore_quickly()
        tasks, shared, secrets = self._tasks, self._shared, self._secrets
        functions = {
            lane: tasks.function_for(each, self._events.wait) for lane, each in message.lanes.items()
        }
        packages = {lane: tasks.package_of(each) for lane, each in message.lanes.items()}
        async_lanes = {lane for lane, each in message.lanes.items() if tasks.is_async(each)}
        on_loop = []
        for job, slot in zip(message.jobs, message.slots, strict=True):
            run = self._runs[slot] = ConcurrentRun(job, message.lanes[job.lane], slot, shared, secrets)
            run.function, run.package = functions[job.lane], packages[job.lane]
            if job.lane in async_lanes:
                run.is_async, run.stalled_before_s = True, self._events.stalls.past_s
                self._stopper.unbegun[run] = True
                on_loop.append(run)
            else:
                run.stalled_before_s = self._stopper.thread_stalls.past_s
                self._threads.submit(partial(self._process.new_context().run, self._run_plain, run))
        if on_loop:
            self._events.loop.call_soon_threadsafe(self._start_on_loop, on_loop)
        if self._stopper.is_stopping_all():  # The signal overtook this message.
            self._stopper.stop_all()

    def _start_on_loop(self, runs: list[ConcurrentRun]) -> None:
        loop, new_context = self._events.loop, self._process.new_context
        for run in runs:
            run.task = asyncio.Task(self._run_async(run), loop=loop, context=new_context())

    async def _run_async(self, run: ConcurrentRun) -> None:
        if not self._stopper.unbegun.pop(run, False):
            return
        current_run.set(run)
        started, error, result = monotonic(), None, None
        try:
            try:
                run.is_on_loop = True
                if run.must_stop:
                    raise Interrupted
                if (result := await _call(run)) is not None:
                    result = await acompleted(result)
            finally:
                run.is_on_loop = False
        except BaseException as raised:
            error = raised
        running_s, error, must_exit = monotonic() - started, self._error_to_report(run, error), False
        if error or run.options.is_exclusive:
            must_exit = not await self._events.cancel_leftovers(run)
            if run.earlier_processes is not None:
                must_exit |= await asyncio.to_thread(self._has_processes_left, run)
        self._report(run, running_s, error, result, must_exit=must_exit)

    def _run_plain(self, run: ConcurrentRun) -> None:
        current_run.set(run)
        started, error, result = monotonic(), None, None
        try:
            result = self._threads.call(run, lambda: completed(_call(run), self._events.wait))
        except BaseException as raised:
            run.thread, error = None, raised
        running_s, error, must_exit = monotonic() - started, self._error_to_report(run, error), False
        if error or run.options.is_exclusive:
            if run.started_tasks or run.busy_threads:
                cancelling = self._events.cancel_leftovers(run)
                must_exit = not asyncio.run_coroutine_threadsafe(cancelling, self._events.loop).result()
            must_exit |= run.earlier_processes is not None and self._has_processes_left(run)
        self._report(run, running_s, error, result, must_exit=must_exit)

    def _error_to_report(self, run: ConcurrentRun, error: BaseException | None) -> BaseException | None:
        if self._is_fork:  # A job's own child ends with the job's code.
            code = error.code if isinstance(error, SystemExit) else error and 1
            os._exit(code if isinstance(code, int) else int(code is not None))
        if error is None or is_clean_exit(error):
            # It may have swallowed the stop, or lost a program to it, and returned with its work undone.
            has_lost_programs = run.earlier_processes is not None and self._stopper.is_stopping(run)
            return Interrupted() if run.is_interrupted or has_lost_programs else None
        return error

    def _has_processes_left(self, run: ConcurrentRun) -> bool:
        """They would overlap its retry, or the next holder of its lock."""
        if not run.must_stop:  # Otherwise they have had their SIGTERM.
            job_processes.end_processes(job_processes.family_of(run), run.options.kill_after)
        patience_s = run.options.kill_after + _DYING_S if run.must_stop else 0
        return job_processes.has_strays(run, lambda: list(self._runs.values()), patience_s)

    def _report(
        self,
        run: ConcurrentRun,
        running_s: float,
        error: BaseException | None,
        result: object,
        *,
        must_exit: bool,
    ) -> None:
        options, slot = run.options, run.slot_number
        is_quiet = error is None and run.end_quietly()
        if is_quiet and not (options.result or must_exit):
            self._streaks.tasks.discard(options.task)
            message: Any = slot, running_s
        else:
            is_own_doing = run.has_timed_out or not run.must_stop
            if is_quiet:
                outcome = JobEnded(run.job.id, running_s)
            else:
                outcome = run.outcome(running_s, error, logs_failure=is_own_doing)
            if error is not None:
                traceback.clear_frames(error.__traceback__)
            elif options.result and isinstance(result, str):
                outcome.result = result
            message = SlotEnded(slot, outcome, must_exit, is_own_doing and self._streaks.add(run, outcome))
        # In this order, since the supervisor may give out the slot again as soon as it hears.
        del self._runs[slot]
        self._outbox.put(message)
        run.task, run.is_reported = None, True

    def _on_spawn(self) -> None:
        if (run := current_run.get()) and run.earlier_processes is None:
            run.earlier_processes = own_processes()

    def _on_sigterm(self, frame: FrameType | None, *, is_first: bool) -> None:
        self._sigterms.put(None)
        if self._shared.numbers[STOP]:  # On the loop too, before it hears that the jobs' programs have ended.
            self._events.loop.call_soon_threadsafe(lambda: self._stopper.stop_all())

    def _obey_sigterms(self) -> None:
        while True:
            self._sigterms.get()
            if self._stopper.is_stopping_all():
                break
            self._outbox.put(Signalled())
        self._stopper.stop_all()
        self._exit_when_done()

    def _exit_when_done(self) -> None:
        """Waits for each job to end, or to use up its `kill_after`."""
        while any(monotonic() < run.stop_by for run in list(self._runs.values())):
            sleep(CHECK_EVERY_S)
        self._outbox.close()
        if self._runs:
            os._exit(0)
        self._events.stop()


def _call(run: ConcurrentRun) -> Any:
    data = _decode(run.job.payload)
    return run.function(*data) if type(data) is list else run.function(*data["args"], **data["kwargs"])

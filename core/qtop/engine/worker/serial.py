"""A worker that runs one job at a time: each batch that its supervisor sends, in order."""

import sys
from collections.abc import Awaitable
from time import monotonic, sleep
from traceback import clear_frames
from types import FrameType

import msgspec

from qtop.engine.calling import completed
from qtop.engine.ipc import QUICK_S, Batch, Finished, JobEnded, Setup
from qtop.engine.shared_memory import POSITION, STOP, STOPPED
from qtop.engine.worker.base import Worker
from qtop.engine.worker.channel import Channel
from qtop.engine.worker.errors import CommandFailed, Interrupted, is_clean_exit
from qtop.engine.worker.job_run import JobRun
from qtop.engine.worker.serial_loop import SerialLoop
from qtop.stores.records import ClaimedJob, JobOptions

_OWN_CLEAN_UP_S = 1
_decode = msgspec.json.Decoder().decode


class SerialWorker(Worker):
    def __init__(self, channel: Channel, shared_file: int, setup: Setup) -> None:
        super().__init__(channel, shared_file, setup)
        self._is_waiting = self._is_interruptible = self._is_batch = False
        self._loop = SerialLoop()
        self._lanes: dict[int, JobOptions] = {}
        self._job: ClaimedJob | None = None  # The one that is running.
        self._run: JobRun | None = None  # Of that job, made at first need.

    def _work(self) -> None:
        while not self._got_sigterm:
            self._is_waiting = True
            batch = self._channel.receive(Batch)
            self._is_waiting = False
            if self._run_batch(batch).must_exit:
                return

    def _current_run(self) -> JobRun | None:
        return self._run_of(job) if (job := self._job) else None

    def _run_of(self, job: ClaimedJob) -> JobRun:
        if (run := self._run) is None or run.job is not job:
            run = self._run = self._new_run(job)
        return run

    def _new_run(self, job: ClaimedJob) -> JobRun:
        return JobRun(job, self._lanes[job.lane], 0, self._shared, self._secrets)

    def _run_batch(self, batch: Batch) -> Finished:
        """This loop is most of what a quick job costs, so it keeps what it needs in local names."""
        self._lanes, self._is_batch = batch.lanes, batch.start_by is not None
        functions = {lane: self._tasks.function_for(each, self._wait) for lane, each in batch.lanes.items()}
        numbers, start_by, restore = self._shared.numbers, batch.start_by, self._process.restore_quickly
        # A command gets the SIGTERM itself, and is waited for so that its last output is kept.
        is_interruptible = all(options.kind != "command" for options in batch.lanes.values())
        self._process.watches_processes = is_interruptible  # A command's are ended as it exits.
        is_exclusive = any(options.is_exclusive for options in batch.lanes.values())
        keeps_results = any(options.result for options in batch.lanes.values())
        began, finished, new_context = monotonic(), Finished(0, 0), self._process.new_context
        failing_tasks, is_restored = self._streaks.tasks, False
        unsent: list[JobEnded] = []
        for job in batch.jobs:
            # In this order: after `start_by`, the supervisor may give away all that follows POSITION.
            numbers[POSITION] = finished.jobs_run
            started = monotonic()
            if numbers[STOP] or (start_by is not None and started > start_by):
                break
            self._job, error, result = job, None, None
            try:
                try:
                    self._is_interruptible = is_interruptible
                    run, data, function = new_context().run, _decode(job.payload), functions[job.lane]
                    if type(data) is list:
                        result = run(function, *data)
                    else:
                        result = run(function, *data["args"], **data["kwargs"])
                    if result is not None:
                        result = run(completed, result, self._wait)
                    if numbers[STOP]:  # It may have swallowed the stop, and returned with its work undone.
                        raise Interrupted if is_interruptible else CommandFailed("Stopped")
                finally:
                    self._is_interruptible = False
            except BaseException as raised:
                if self._is_fork:
                    raise
                error, result = None if is_clean_exit(raised) and not numbers[STOP] else raised, None
            if self._is_fork:
                sys.exit()
            running_s = monotonic() - started
            finished.jobs_run += 1
            if error is None and not is_exclusive:
                finished.must_exit = not restore()
            else:  # What it left running would overlap its retry, or the next holder of its lock.
                has_leftovers = self._loop.cancel_leftovers(job) or self._process.has_new_processes()
                finished.must_exit = has_leftovers or not self._process.restore_fully()
                is_restored = job is batch.jobs[-1]
            if error is not None or self._run or keeps_results or not is_interruptible or failing_tasks:
                self._report(job, running_s, error, result, finished)
                if error is not None:
                    # Or its variables, with their connections and locks, would wait to be collected.
                    clear_frames(error.__traceback__)
                    error = None
            elif start_by is None:  # It is the only job, so one write does for both.
                unsent = [JobEnded(job.id, running_s)]
            elif running_s > QUICK_S:
                self._channel.send(JobEnded(job.id, running_s))
            if finished.must_exit or (finished.keeps_failing and batch.may_be_replaced):
                break
        numbers[POSITION], self._job = finished.jobs_run, None
        finished.must_exit |= not (is_restored or self._process.restore_fully())
        self._write_stacks_at_sigterm()
        finished.got_sigterm = self._got_sigterm and not numbers[STOP]
        finished.elapsed_s = monotonic() - began
        self._channel.send(*unsent, finished)
        return finished

    def _report(
        self,
        job: ClaimedJob,
        running_s: float,
        error: BaseException | None,
        result: object,
        finished: Finished,
    ) -> None:
        run, is_stopped = self._run_of(job), self._shared.numbers[STOP] == STOPPED
        if error is None and run.options.kind != "command" and run.end_quietly():
            outcome = JobEnded(job.id, running_s)
        else:
            outcome = run.outcome(running_s, error, logs_failure=not is_stopped)
            self._tasks.add_command_facts(run.options, outcome)
        if run.options.result and isinstance(result, str):
            outcome.result = result
        finished.keeps_failing |= not is_stopped and self._streaks.add(run, outcome)
        # A batch's quick and silent successes are recorded together, which is far quicker.
        if outcome != JobEnded(job.id, running_s) or running_s > QUICK_S or not self._is_batch:
            self._channel.send(outcome)
        self._job = self._run = None
        self._shared.clear(0)

    def _wait(self, awaitable: Awaitable[object]) -> object:
        assert self._job
        return self._loop.wait(self._new_run(self._job), awaitable)

    def _on_sigterm(self, frame: FrameType | None, *, is_first: bool) -> None:
        if self._is_waiting and is_first:
            raise EOFError
        if self._is_interruptible and self._shared.numbers[STOP]:
            self._is_interruptible = False  # Once only, or its clean-up would be cut short.
            if _is_waiting_for_command(frame):
                self._let_command_clean_up()
            raise Interrupted

    def _let_command_clean_up(self) -> None:
        """It has had its own SIGTERM, and at an exception `subprocess.run` would kill it."""
        kill_after = max(options.kill_after for options in self._lanes.values())
        give_up_at = monotonic() + max(kill_after / 2, kill_after - _OWN_CLEAN_UP_S)
        while self._process.has_new_processes() and monotonic() < give_up_at:
            sleep(0.02)


def _is_waiting_for_command(frame: FrameType | None) -> bool:
    while frame:
        if frame.f_globals.get("__name__") == "subprocess" and frame.f_code.co_name in ("run", "call"):
            return True
        frame = frame.f_back
    return False

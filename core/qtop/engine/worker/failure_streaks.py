"""Tells when the process may be why jobs fail, as when it holds a broken connection."""

from qtop.engine.ipc import JobEnded
from qtop.engine.worker.job_run import JobRun


class FailureStreaks:
    def __init__(self) -> None:
        self.tasks: set[str] = set()  # Those whose latest run here failed.

    def add(self, run: JobRun, outcome: JobEnded) -> bool:
        """True if the worker had better be replaced."""
        options = run.options
        if outcome.error is None or outcome.is_final or options.kind != "python":
            self.tasks.discard(options.task)
            return False
        has_failed_before = options.task in self.tasks
        self.tasks.add(options.task)
        return has_failed_before or run.job.attempts + 1 >= options.retries

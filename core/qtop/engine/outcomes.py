"""Turns what a job printed and raised into what is stored and logged of it.

The worker does this, so that a job's size costs no other job time. The supervisor does it only for a job
that is still running, or whose worker has died.
"""

import shlex
import signal
from collections.abc import Mapping

from qtop.causes import cause_of
from qtop.config import CommandTask
from qtop.engine.chunking import chunks_of
from qtop.engine.ipc import JobEnded
from qtop.engine.shared_memory import SAVED, Slot, Stretch
from qtop.masking import MaskedCall, ProcessSecrets, mask_excerpt
from qtop.output import Chunk
from qtop.stores.records import Call, ClaimedJob, JobOptions
from qtop.terminal_text import rendered
from qtop.text import cut

KEPT_ERROR = 2000
_LOGGED = 300
_LOGGED_TRACEBACK = 32 * 1024
_EXAMINED = 200_000  # Far more than is kept, and yet a bound on the work.


class SecretsByTask:
    """The secrets that are in a worker's environment and commands, and never in the store."""

    def __init__(self, commands: Mapping[str, CommandTask], environment: Mapping[str, str]) -> None:
        self._commands, self._environment = commands, dict(environment)
        self._secrets: dict[str | None, ProcessSecrets] = {}

    def set_env_file(self, task: str, variables: Mapping[str, str]) -> None:
        """As its latest run has read it."""
        command = self._commands[task]
        self._secrets[task] = ProcessSecrets(command.command, self._environment, variables, command.env)

    def of(self, options: JobOptions) -> ProcessSecrets:
        task = options.task if options.kind == "command" else None
        if task not in self._secrets:
            if task:
                self.set_env_file(task, {})
            else:
                self._secrets[task] = ProcessSecrets((), self._environment)
        return self._secrets[task]


class JobRecorder:
    def __init__(self, job: ClaimedJob, options: JobOptions, secrets: SecretsByTask) -> None:
        self.job, self._options, self._secrets = job, options, secrets.of(options)
        self._call = Call.of(job.payload)
        self._masked = MaskedCall(self._call.args, self._call.kwargs, options.params)

    @property
    def has_secret_arguments(self) -> bool:
        return not self._masked.is_short_and_plain

    def masked(self, text: str) -> str:
        return self._masked.mask(self._secrets.mask(text))

    def logged_traceback(self, traceback: str) -> str:
        masked = self.masked(rendered(_encodable(traceback[-_EXAMINED:])))
        return masked if len(masked) <= _LOGGED_TRACEBACK else f"…{masked[-_LOGGED_TRACEBACK:]}"

    def chunks(self, stretches: list[Stretch]) -> list[Chunk]:
        """The job's own secrets are left for readers to mask, so that `--reveal` can show them."""
        return chunks_of(stretches, self._secrets.mask)

    def progress(self, slot: Slot) -> str | None:
        progress = slot.progress()
        return progress and self._secrets.mask(progress)

    def outcome(self, running_s: float, error: str | None, slot: Slot) -> JobEnded:
        output = self.chunks(slot.output_from(slot.numbers[SAVED]))
        outcome = JobEnded(self.job.id, running_s, output=output, progress=self.progress(slot))
        if self._options.kind == "command":
            words = [self._options.task, *(cut(str(word), _LOGGED) for word in self._masked.args[:_LOGGED])]
            outcome.logged_call = cut(shlex.join(words), _LOGGED)
        if error is not None:
            # Lists show the error without the output, where alone a secret in it may be marked as one.
            error = mask_excerpt(self._secrets.mask(_encodable(error[:_EXAMINED])), slot.latest_output())
            outcome.error = self._masked.head(error, KEPT_ERROR)
            outcome.cause = cause_of(self._options.task, outcome.error, [self._call.args, self._call.kwargs])
            outcome.logged_error = cut(self._masked.mask(outcome.error), _LOGGED)
        return outcome


def exit_reason(code: int) -> str:
    if code >= 0:
        return f"exit status {code}"
    return f"killed by {signal.Signals(-code).name if -code in set(signal.Signals) else f'signal {-code}'}"


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()

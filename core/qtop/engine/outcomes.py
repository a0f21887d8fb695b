"""Turns what a job printed and raised into what is stored and logged of it.

The worker does this, so that a job's size costs no other job time. The supervisor does it only for a job
that is still running, or whose worker has died.
"""

import shlex
import signal
from collections.abc import Mapping

from qtop.causes import cause_of
from qtop.config import CommandTask
from qtop.engine.ipc import JobEnded
from qtop.masking import MaskedCall, ProcessSecrets, mask_excerpt
from qtop.stores.records import Call, ClaimedJob, JobOptions
from qtop.terminal_text import rendered
from qtop.text import cut

KEPT_OUTPUT = 32 * 1024
KEPT_ERROR = 2000
_LOGGED = 300
_EXAMINED = 200_000  # Far more than is kept, and yet a bound on the work.


class SecretsByTask:
    """The secrets that are in a worker's environment and commands, and never in the store."""

    def __init__(self, commands: Mapping[str, CommandTask], environment: Mapping[str, str]) -> None:
        self._commands, self._environment = commands, dict(environment)
        self._secrets: dict[str | None, ProcessSecrets] = {}

    def of(self, options: JobOptions) -> ProcessSecrets:
        task = options.task if options.kind == "command" else None
        if task not in self._secrets:
            self._secrets[task] = ProcessSecrets(
                self._commands[task].command if task else (), self._environment
            )
        return self._secrets[task]


class JobRecorder:
    def __init__(self, job: ClaimedJob, options: JobOptions, secrets: SecretsByTask) -> None:
        self.job, self._options, self._secrets = job, options, secrets.of(options)
        self._call = Call.of(job.payload)
        self._masked = MaskedCall(self._call.args, self._call.kwargs, options.params)

    def masked(self, text: str) -> str:
        return self._masked.mask(self._secrets.mask(text))

    def stored_output(self, text: str) -> str | None:
        return (
            self._masked.tail(self._secrets.mask(rendered(_encodable(text[-_EXAMINED:]))), KEPT_OUTPUT)
            or None
        )

    def outcome(self, running_s: float, error: str | None, output: str) -> JobEnded:
        outcome = JobEnded(self.job.id, running_s, output=self.stored_output(output))
        if self._options.kind == "command":
            words = [self._options.task, *(cut(str(word), _LOGGED) for word in self._masked.args[:_LOGGED])]
            outcome.logged_call = cut(shlex.join(words), _LOGGED)
        if error is not None:
            # Lists show the error without the output, where alone a secret in it may be marked as one.
            error = mask_excerpt(self._secrets.mask(_encodable(error[:_EXAMINED])), output)
            outcome.error = self._masked.head(error, KEPT_ERROR)
            outcome.cause = cause_of(self._options.task, outcome.error, [self._call.args, self._call.kwargs])
            outcome.logged_error = cut(self._masked.mask(outcome.error), _LOGGED)
        return outcome


def followed_by(printed: str, traceback: str) -> str:
    return printed + ("\n" if traceback and printed and not printed.endswith("\n") else "") + traceback


def exit_reason(code: int) -> str:
    if code >= 0:
        return f"exit status {code}"
    return f"killed by {signal.Signals(-code).name if -code in set(signal.Signals) else f'signal {-code}'}"


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()

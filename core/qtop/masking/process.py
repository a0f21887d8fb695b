"""The secrets in a worker's command and environment, which no reader of the store could know."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from qtop.masking.arguments import secrets_in
from qtop.masking.echoes import Echoes
from qtop.masking.spans import hidden, readings
from qtop.masking.text import echo_spans
from qtop.masking.words import is_path


class ProcessSecrets:
    def __init__(self, command: Sequence[str], *environments: Mapping[str, str]) -> None:
        self._command, self._environments = command, environments

    def mask(self, text: str) -> str:
        """Hides their echoes and nothing else, so that `--reveal` can still show the job's own secrets."""
        return text and hidden(text, echo_spans(readings(text), self._echoes))

    @cached_property
    def _echoes(self) -> Echoes:
        secrets = set(secrets_in(self._command, {}))
        for variables in self._environments:
            secrets.update(
                secrets_in((), {name: each for name, each in variables.items() if not is_path(each)})
            )
        return Echoes(secrets)

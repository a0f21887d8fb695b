"""The secrets in a worker's command and environment, which no reader of the store could know."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property

from qtop.masking.arguments import secrets_in
from qtop.masking.echoes import Echoes
from qtop.masking.spans import hidden, readings
from qtop.masking.text import echo_spans
from qtop.masking.words import is_path

# Whatever its variable is called: a UUID, or a long run of letters and digits.
_GENERATED = r"""(?xi) [0-9a-f]{8} (?:-[0-9a-f]{4}){3} -[0-9a-f]{12}
    | (?<![a-z0-9]) (?=[0-9]*[a-z]) (?=[a-z]*[0-9]) [a-z0-9]{20,}"""


class ProcessSecrets:
    def __init__(self, command: Sequence[str], inherited: Mapping[str, str], *own: Mapping[str, str]) -> None:
        """`own` are variables that were set for this command."""
        self._command, self._inherited, self._own = command, inherited, own

    def mask(self, text: str) -> str:
        """Hides their echoes and nothing else, so that `--reveal` can still show the job's own secrets."""
        return text and hidden(text, echo_spans(readings(text), self._echoes))

    @cached_property
    def _echoes(self) -> Echoes:
        secrets = set(secrets_in(self._command, {}))
        for value in [each for variables in self._own for each in variables.values() if not is_path(each)]:
            secrets.update(re.findall(_GENERATED, value))
        for variables in (self._inherited, *self._own):
            secrets.update(
                secrets_in((), {name: each for name, each in variables.items() if not is_path(each)})
            )
        return Echoes(secrets)

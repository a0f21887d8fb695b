"""What is kept of a job's output and errors."""

import traceback

from qtop.masking import mask_text
from qtop.text import cut

KEPT_OUTPUT = 32 * 1024
KEPT_ERROR = 2000


class CommandFailed(Exception):
    def __init__(self, reason: str, output: str) -> None:
        super().__init__(reason)
        self.output = output


def kept_output(text: str) -> str:
    """The tail. It is masked before it is cut, or a cut could part a secret from the word that marks it."""
    text = text.encode(errors="replace").decode()
    return text if len(text) <= KEPT_OUTPUT else "…" + mask_text(text[-2 * KEPT_OUTPUT :])[1 - KEPT_OUTPUT :]


def described(error: BaseException) -> tuple[str, str]:
    """One line that names the failure, and its traceback or output."""
    if isinstance(error, CommandFailed):
        summary, detail = str(error), error.output
    else:
        # The first frame is the worker's own loop.
        frames = error.__traceback__ and error.__traceback__.tb_next
        summary = "".join(traceback.format_exception_only(error)).strip()
        detail = "".join(traceback.format_exception(type(error), error, frames))
    if len(summary) > KEPT_ERROR:
        summary = cut(mask_text(summary[: 2 * KEPT_ERROR]), KEPT_ERROR)
    return kept_output(summary), kept_output(detail)

"""Says why a job failed, and which failures have the same cause."""

from qtop.causes.command_errors import error_line
from qtop.causes.grouping import cause_of

__all__ = ["cause_of", "error_line"]

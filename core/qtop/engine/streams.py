"""A worker's stdout and stderr. A closed terminal or a full log disk must not fail every job that prints."""

import io
import sys
from typing import Any


class _Forgiving(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def forgive_lost_output() -> None:
    # By the line, or a kill would lose what jobs have printed.
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(
            io.BufferedWriter(_Forgiving(number, "w", closefd=False)),
            errors="backslashreplace",
            line_buffering=True,
        )
        for number in (1, 2)
    )

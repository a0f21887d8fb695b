"""A worker's own threads."""

import os
import threading
import traceback
from collections.abc import Callable


def in_background(work: Callable[[], object]) -> threading.Thread:
    """If it raises, the worker exits: without that thread it would seem alive, and do nothing."""

    def work_or_exit() -> None:
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    thread = threading.Thread(target=work_or_exit, name="qtop", daemon=True)
    thread.start()
    return thread

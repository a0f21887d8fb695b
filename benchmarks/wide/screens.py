"""Every screen of the console, from the key to the end of the painting. Memory is the console's, after it."""

from benchmarks import seeding
from benchmarks.gauges import memory_mb
from benchmarks.terminal import Terminal
from benchmarks.wide.shapes import JOBS, LISTS, NO_MATCH, SNAPSHOTS, WORKERS, cases_by_shape
from tests.support import QTOP

_ANYTHING = "\x1b"
_ESCAPE = "\x1b"
# What is done, its keys, the text that shows when it is done, and the keys that undo it.
# The console writes a line in pieces, and only what has changed, so the text is short and new.
_CASES = (
    (("Workers: last row", "G", _ANYTHING, ""), WORKERS),
    (("Workers: details", "\r", "Concurrency", _ESCAPE), WORKERS),
    (("Workers: sort", "s", _ANYTHING, ""), WORKERS),
    (("Workers: filter", "/0009", "Showing", _ESCAPE), WORKERS),
    (("Workers: unregister dialog", "u", "Cancel", "n"), WORKERS),
    (("Queues", "2", "Verdict", ""), SNAPSHOTS),
    (("History", "h", "zoom", _ESCAPE), SNAPSHOTS),
    (("Jobs", "3", "Tries", ""), LISTS),
    (("Jobs: details", "\r", "Attempts", _ESCAPE), LISTS),
    (("Jobs: last row", "G", _ANYTHING, ""), LISTS),
    (("Jobs: a search that finds nothing", f"/{NO_MATCH}", "Press esc", _ESCAPE), LISTS),
    (("Failures", "4", "TimeoutError", ""), LISTS),
    (("Alerts", "5", "Message", ""), SNAPSHOTS),
    (("Tasks", "6", "Last ok", ""), SNAPSHOTS),
    (("Help", "?", "Switch tab", "q"), JOBS),
    (("Settings", ",", "Poll every", "q"), JOBS),
    (("Command palette", ":", "Theme", _ESCAPE), JOBS),
)


def screens(sandbox, kind, n):
    for shape, target, cases in cases_by_shape(sandbox, kind, n, _CASES):
        with Terminal(sandbox, QTOP, target) as console:

            def cost(seconds):
                return {"seconds": seconds, "peak_mb": memory_mb(console.process.pid)}

            yield f"Console: first data; {shape}", cost(console.seconds_until(seeding.WORKER_PREFIX))
            console.wait_for_quiet()
            for deed, keys, showing, undoing in cases:
                yield f"{deed}; {shape}", cost(console.seconds_to_paint(keys, showing))
                if undoing:
                    console.seconds_to_paint(undoing)

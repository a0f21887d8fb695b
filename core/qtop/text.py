"""Plain-text spellings of durations, times and counts, and outside text made safe to print."""

import functools
import time


def duration(seconds: float) -> str:
    """The largest whole unit: 45s, 4m, 3h, 2d."""
    whole = max(0, int(seconds))
    for unit, size, least in (("d", 86400, 2), ("h", 3600, 2), ("m", 60, 1)):
        if whole >= size * least:
            return f"{whole // size}{unit}"
    return f"{whole}s"


def short_duration(seconds: float) -> str:
    """Like `duration`, but finer under a minute: 40ms, 2.5s."""
    if seconds >= 60:
        return duration(seconds)
    if seconds < 0.001:
        return "<1ms"
    return f"{seconds * 1000:.0f}ms" if seconds < 1 else f"{seconds:.1f}s"


def rate(per_second: float) -> str:
    """12/s, 1.5/s or 4/min."""
    if per_second >= 10 or per_second == 0:
        return f"{per_second:,.0f}/s"
    return f"{per_second:.1f}/s" if per_second >= 1 else f"{per_second * 60:.2g}/min"


def timestamp(epoch_s: float) -> str:
    """ISO 8601 in UTC, to the millisecond."""
    seconds, milliseconds = divmod(round(epoch_s * 1000), 1000)
    return f"{_to_the_second(seconds)}.{milliseconds:03d}Z"


@functools.lru_cache(maxsize=256)
def _to_the_second(epoch_s: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(epoch_s))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def clean(text: str, limit: int = 1000) -> str:
    """One printable line: white space becomes a space, control and bidi characters become U+FFFD.

    Models keep text as it came, because actions need exact ids. Whatever prints it calls this.
    """
    text = cut(text, limit)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def clean_lines(text: str, limit: int = 100_000) -> str:
    """Like `clean`, for a traceback or a command's output: lines stay lines."""
    return "\n".join(clean(line.expandtabs(4), limit) for line in cut(text, limit).splitlines())

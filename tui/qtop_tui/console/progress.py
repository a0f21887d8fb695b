"""How far a job or an action has come, as a bar."""

from qtop_tui.console.lines import Line, Span


def bar_parts(done: float, width: int) -> tuple[str, str]:
    filled = int(done * width)
    return "█" * filled, "░" * (width - filled)


def progress_bar(done: float | None, width: int) -> Line:
    """Nothing if that is unknown."""
    if done is None:
        return []
    filled, rest = bar_parts(done, width)
    return [Span(filled, "accent"), Span(rest, "muted"), Span(f" {int(done * 100)}%")]

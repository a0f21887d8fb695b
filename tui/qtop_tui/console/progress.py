"""How far a job has come, as a bar."""

from qtop_tui.console.lines import Line, Span


def progress_bar(done: float | None, width: int) -> Line:
    """Nothing if that is unknown."""
    if done is None:
        return []
    filled = int(done * width)
    return [
        Span("█" * filled, "accent"),
        Span("░" * (width - filled), "muted"),
        Span(f" {int(done * 100)}%"),
    ]

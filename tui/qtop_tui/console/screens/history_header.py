"""The bar above the History screen's charts."""

from qtop_tui.console import bars
from qtop_tui.console.charts.viewport import ZOOMS
from qtop_tui.console.lines import Line, Span, badge, gap, spread, width_of
from qtop_tui.console.poller import Poller


def header(poller: Poller, queue: str | None, task: str | None, length_s: int, width: int) -> Line:
    kind, name = ("task", task) if task else ("queue", queue)
    subject = [Span(f"{kind} ", "muted"), Span(name, "strong")] if name else [Span("all queues", "strong")]
    zooms = [gap(1)]
    for label, each_s in ZOOMS.items():
        is_current, action = each_s == length_s, f"zoom_to({each_s})"
        zooms.append(badge(label, "accent") if is_current else Span(f" {label} ", "muted", action=action))
    left = [Span(" History  ", "accent"), *subject, gap(2), bars.status(poller), gap(2)]
    target = bars.shortened(poller.monitor.target.name, width - width_of([*left, *zooms]))
    return spread([*left, Span(target, "muted")], zooms, width)

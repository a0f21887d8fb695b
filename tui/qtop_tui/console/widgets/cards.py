"""A row of headline figures."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from qtop_tui.console.lines import Line, Span, Tone, cropped, fitted, gap, width_of

_VALUE_WIDTH = 9
_LEAST_TREND = 5


class Card(Struct):
    title: str
    value: str
    tone: Tone = "strong"
    highlighted: bool = False  # The frame takes the tone too.
    trend: Callable[[int], Line] | None = None  # Draws a sparkline of that width.


def draw_cards(cards: Sequence[Card], width: int, *, tight: bool) -> list[Line]:
    if not cards:
        return []
    return _in_one_line(cards) if tight else _in_boxes(cards, width)


def _in_boxes(cards: Sequence[Card], width: int) -> list[Line]:
    top: Line = []
    middle: Line = []
    bottom: Line = []
    for position, card in enumerate(cards):
        inside = width * (position + 1) // len(cards) - width * position // len(cards) - 2
        frame: Tone = card.tone if card.highlighted else "border"
        title = cropped([Span(f" {card.title} ", card.tone if card.highlighted else "muted")], inside)
        top += [Span("╭", frame), *title, Span("─" * (inside - width_of(title)) + "╮", frame)]
        value = fitted([gap(1), Span(card.value, card.tone)], max(len(card.value) + 2, _VALUE_WIDTH))
        if card.trend and (room := inside - width_of(value) - 1) >= _LEAST_TREND:
            value += card.trend(room)
        middle += [Span("│", frame), *fitted(value, inside), Span("│", frame)]
        bottom.append(Span(f"╰{'─' * inside}╯", frame))
    return [top, middle, bottom]


def _in_one_line(cards: Sequence[Card]) -> list[Line]:
    line: Line = []
    for card in cards:
        line += [Span(f" {card.title} ", "muted"), Span(card.value, card.tone), gap(2)]
    return [line]

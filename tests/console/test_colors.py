"""The themes as a terminal with 256 colours shows them."""

import pytest
from rich.color import ColorSystem

from qtop_tui.console.lines import Span
from qtop_tui.console.painter import Painter
from qtop_tui.console.themes import Themes


def shown(painter, span, background="background"):
    (segment,) = painter.paint([span], background)
    colors = segment.style.color, segment.style.bgcolor
    return [color.downgrade(ColorSystem.EIGHT_BIT).get_truecolor() for color in colors]


def contrast(colors):
    """As WCAG defines it."""

    def luminance(color):
        linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in color.normalized]
        return sum(weight * c for weight, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True))

    darker, lighter = sorted(map(luminance, colors))
    return (lighter + 0.05) / (darker + 0.05)


@pytest.mark.parametrize("theme", ["dark", "light", "high-contrast"])
def test_text_can_be_read_and_a_warning_does_not_look_critical(theme):
    painter = Painter(Themes().by_name[theme], has_256_colors=True)
    for tone in ("plain", "muted", "accent", "ok", "warning", "critical"):
        for background in ("background", "surface", "cursor"):
            assert contrast(shown(painter, Span("x", tone), background)) >= 4, (tone, background)
            assert contrast(shown(painter, Span("x", tone, filled=True), background)) >= 3, (tone, background)
    warning, critical = (shown(painter, Span("x", tone, filled=True))[1] for tone in ("warning", "critical"))
    assert warning.green > warning.blue and critical.green <= critical.blue

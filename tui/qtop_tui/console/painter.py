"""Turns a theme into styles: Textual's for its own widgets, and Rich's for lines of spans."""

import math
from functools import cache
from typing import Literal

from msgspec.structs import asdict
from rich.color import Color as RichColor
from rich.segment import Segment
from rich.style import Style
from textual.color import Color, Lab, rgb_to_lab
from textual.strip import Strip
from textual.theme import BUILTIN_THEMES
from textual.theme import Theme as TextualTheme

from qtop_tui.console.lines import Line, Tone
from qtop_tui.console.themes import Theme

Background = Literal["background", "surface", "cursor"]

_FILL_STRENGTH = 0.16
_DIMMING = 0.25
_FAINTEST_HUE = 40  # Any colour but grey that the terminal has differs this much between its channels.


@cache
def _fixed_colors() -> dict[Color, Lab]:
    """Of a terminal's 256. The first 16 are the user's to choose."""
    colors = (Color(*RichColor.from_ansi(number).get_truecolor()) for number in range(16, 256))
    return {color: rgb_to_lab(color) for color in colors}


@cache
def _nearest_of_256(color: Color) -> Color:
    """Rich rounds each channel alone, which turns dark amber red, and dark blue teal."""
    wanted, fixed = rgb_to_lab(color), _fixed_colors()
    if max(color.rgb) - min(color.rgb) < _FAINTEST_HUE:
        wanted = Lab(wanted.L, 0, 0)

    def distance(each: Color) -> float:
        lightness, *hue = (own - other for own, other in zip(fixed[each], wanted, strict=True))
        return math.hypot(2 * lightness, *hue)  # Lightness decides whether text can be read.

    return min(fixed, key=distance)


class Painter:
    def __init__(self, theme: Theme, *, has_256_colors: bool = False) -> None:
        self._theme, self._has_256_colors = theme, has_256_colors
        self._colors: dict[str, str] = {
            role: self._shown(Color.parse(color)).hex if color[0] == "#" else color
            for role, color in asdict(theme.colors).items()
        }
        self._style = cache(self._ansi_style if theme.is_ansi else self._mixed_style)

    def paint(self, line: Line, background: Background = "background", *, dimmed: bool = False) -> Strip:
        segments = []
        color: Tone = "plain"
        for span in line:
            # A blank span keeps the colour before it, which saves an escape sequence.
            tone = span.tone if span.filled or span.text.strip() else color
            color = "plain" if span.filled else tone
            if span.text:
                segments.append(Segment(span.text, self._style(tone, span.filled, background, dimmed)))
        return Strip(Segment.simplify(segments))

    def textual_theme(self, name: str) -> TextualTheme:
        css = {role: color if color[0] == "#" else f"ansi_{color}" for role, color in self._colors.items()}
        variables = BUILTIN_THEMES["ansi-dark"].variables if self._theme.is_ansi else {}
        return TextualTheme(
            name,
            primary=css["accent"],
            accent=css["accent"],
            success=css["ok"],
            warning=css["warning"],
            error=css["critical"],
            foreground=css["text"],
            background=css["background"],
            surface=css["surface"],
            panel=css["surface"],
            dark=self._theme.dark,
            ansi=self._theme.is_ansi,
            variables=variables | {"rule": css["border"], "muted": css["muted"], "cursor": css["cursor"]},
        )

    def _shown(self, color: Color) -> Color:
        return _nearest_of_256(color) if self._has_256_colors else color

    def _color_of(self, tone: Tone) -> str:
        return self._colors["text" if tone in ("plain", "strong") else tone]

    def _mixed_style(self, tone: Tone, filled: bool, background: Background, dimmed: bool) -> Style:
        color, fill = Color.parse(self._color_of(tone)), Color.parse(self._colors[background])
        if dimmed and tone != "border":
            color = Color.parse(self._colors["muted"]).blend(fill, _DIMMING)
        if filled and self._has_256_colors and not dimmed and tone in ("warning", "critical"):
            # Their faint tints would both come out grey.
            color, fill = Color.parse(self._colors["background"]), color
        elif filled:
            fill = fill.blend(color, _FILL_STRENGTH)
        color, fill = self._shown(color), self._shown(fill)
        return Style(color=color.rich_color, bgcolor=fill.rich_color, bold=filled or tone == "strong")

    def _ansi_style(self, tone: Tone, filled: bool, background: Background, dimmed: bool) -> Style:
        """With no colours to mix, reverse video marks the cursor and fills."""
        fill = self._colors["background"]
        if background == "cursor":
            return Style(color=self._colors["text"], bgcolor=fill, reverse=True, bold=tone == "strong")
        faint = dimmed or (tone in ("muted", "border") and self._color_of(tone) == "default")
        color = self._color_of("muted" if dimmed else tone)
        return Style(
            color=color,
            bgcolor=fill,
            reverse=filled and not dimmed,
            dim=faint,
            bold=tone == "strong" and not faint,
        )

"""Turns a theme into styles: Textual's for its own widgets, and Rich's for lines of spans."""

from functools import cache
from typing import Literal

from msgspec.structs import asdict
from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.strip import Strip
from textual.theme import BUILTIN_THEMES
from textual.theme import Theme as TextualTheme

from qtop_tui.console.lines import Line, Tone
from qtop_tui.console.themes import Theme

Ground = Literal["background", "surface", "cursor"]

_FILL_STRENGTH = 0.16
_DIMMING = 0.25


class Palette:
    def __init__(self, theme: Theme) -> None:
        self._theme = theme
        self._colors: dict[str, str] = asdict(theme.colors)
        self._style = cache(self._ansi_style if theme.is_ansi else self._mixed_style)

    def paint(self, line: Line, ground: Ground = "background", *, dimmed: bool = False) -> Strip:
        segments = []
        ink: Tone = "plain"
        for span in line:
            # Blanks borrow the ink before them, so that they cost no escape sequence of their own.
            tone = span.tone if span.filled or span.text.strip() else ink
            ink = "plain" if span.filled else tone
            if span.text:
                segments.append(Segment(span.text, self._style(tone, span.filled, ground, dimmed)))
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

    def _ink(self, tone: Tone) -> str:
        return self._colors["text" if tone in ("plain", "strong") else tone]

    def _mixed_style(self, tone: Tone, filled: bool, ground: Ground, dimmed: bool) -> Style:
        ink, paper = Color.parse(self._ink(tone)), Color.parse(self._colors[ground])
        if dimmed and tone != "border":
            ink = Color.parse(self._colors["muted"]).blend(paper, _DIMMING)
        if filled:
            paper = paper.blend(ink, _FILL_STRENGTH)
        return Style(color=ink.rich_color, bgcolor=paper.rich_color, bold=filled or tone == "strong")

    def _ansi_style(self, tone: Tone, filled: bool, ground: Ground, dimmed: bool) -> Style:
        """With no colours to mix, reverse video marks the cursor and fills."""
        paper = self._colors["background"]
        if ground == "cursor":
            return Style(color=self._colors["text"], bgcolor=paper, reverse=True, bold=tone == "strong")
        faint = dimmed or (tone in ("muted", "border") and self._ink(tone) == "default")
        ink = self._ink("muted" if dimmed else tone)
        return Style(
            color=ink,
            bgcolor=paper,
            reverse=filled and not dimmed,
            dim=faint,
            bold=tone == "strong" and not faint,
        )

"""Reads the bundled themes and the user's own. It imports no Textual, so a bad name fails at once."""

import re
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from qtop.config import config_folder
from qtop.config.reading import read_toml
from qtop.errors import BadInput, suggestion

DEFAULT_THEME = "dark"
PLAIN_THEME = "16-color"

_COLOR = r"#[0-9a-fA-F]{6}|default|(?:bright_)?(?:black|red|green|yellow|blue|magenta|cyan|white)"


class Colors(Struct, frozen=True, forbid_unknown_fields=True):
    background: str
    surface: str
    cursor: str
    border: str
    text: str
    muted: str
    accent: str
    ok: str
    warning: str
    critical: str


class Theme(Struct, frozen=True, forbid_unknown_fields=True):
    dark: bool
    colors: Colors

    @property
    def is_ansi(self) -> bool:
        """Whether it leaves any colour to the terminal, so that none can be mixed."""
        return not all(color.startswith("#") for color in msgspec.structs.astuple(self.colors))


class Themes:
    """Every usable theme by name, and a sentence for each file that is not usable."""

    def __init__(self) -> None:
        self.by_name: dict[str, Theme] = {}
        self.errors: dict[str, str] = {}
        bundled = (Path(str(file)) for file in files("qtop_themes").iterdir() if file.name.endswith(".toml"))
        for path in (*sorted(bundled), *sorted((config_folder() / "themes").glob("*.toml"))):
            try:
                self.by_name[path.stem] = self._read(path)
            except BadInput as error:
                self.errors[path.stem] = str(error)

    def error_for(self, name: str) -> str | None:
        if name in self.by_name:
            return None
        hint = suggestion(name, self.by_name) or f" Known: {', '.join(self.by_name)}."
        return self.errors.get(name, f"No theme named '{name}'.{hint}")

    def _read(self, path: Path) -> Theme:
        if not re.fullmatch(r"[\w-]+", path.stem, re.ASCII):
            raise BadInput(f"{path}: name a theme with letters, digits, '-' and '_' only.")
        try:
            theme = msgspec.convert(self._completed(read_toml(path)), Theme)
        except msgspec.ValidationError as error:
            raise BadInput(f"{path} is not a theme: {str(error).replace('`', '')}.") from None
        for role, color in msgspec.structs.asdict(theme.colors).items():
            if not re.fullmatch(_COLOR, color):
                raise BadInput(f'{path}: colors.{role} must be like "#5fd38d", "green" or "default".')
        return theme

    def _completed(self, table: dict[str, Any]) -> dict[str, Any]:
        """What a theme leaves out comes from the dark theme, or the light one."""
        base = self.by_name.get("light" if table.get("dark") is False else DEFAULT_THEME)
        colors = table.get("colors", {})
        if base is None or not isinstance(colors, dict):
            return table
        return {"dark": base.dark, **table, "colors": msgspec.structs.asdict(base.colors) | colors}

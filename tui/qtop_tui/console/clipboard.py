"""Copies through the terminal (OSC 52), which works over ssh too."""

import re
from typing import Any

from textual.app import App

# tmux drops a sequence of over 1 MiB without a word, and base64 adds a third.
_MOST_BYTES = 512 * 1024
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"


def copy(app: App[Any], text: str) -> str:
    """Returns what was copied: the end of a text that is too long, and never a control character."""
    data = re.sub(_CONTROL, "\ufffd", text).encode(errors="replace")
    copied = data[-_MOST_BYTES:].decode(errors="ignore")
    app.copy_to_clipboard(copied)
    return copied

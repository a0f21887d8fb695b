"""Copies through the terminal (OSC 52), which works over ssh too."""

from typing import Any

from textual.app import App

from qtop.terminal_text import is_plain

# tmux drops a sequence of over 1 MiB without a word, and base64 adds a third.
_MOST_BYTES = 512 * 1024


def copy(app: App[Any], text: str) -> str:
    """Returns what was copied: the end of a text that is too long, and never a control character."""
    controls = {ord(character): "\ufffd" for character in set(text) if not is_plain(character)}
    data = text.translate(controls).encode(errors="replace")
    copied = data[-_MOST_BYTES:].decode(errors="ignore")
    app.copy_to_clipboard(copied)
    return copied

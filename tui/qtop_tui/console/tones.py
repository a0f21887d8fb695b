"""What each colour means. A word or a symbol always says the same."""

from qtop.model import State, Verdict
from qtop_tui.console.lines import Tone

SYMBOLS: dict[Tone, str] = {"ok": "●", "accent": "◆", "warning": "▲", "critical": "✖", "muted": "○"}

VERDICT_TONES: dict[Verdict, Tone] = {
    "no_workers": "critical",
    "not_consuming": "critical",
    "stuck": "warning",
    "failing": "warning",
    "saturated": "warning",
    "paused": "accent",
    "unknown": "muted",
    "ok": "ok",
}

STATE_TONES: dict[State, Tone] = {
    "scheduled": "muted",
    "pending": "plain",
    "processing": "accent",
    "processed": "ok",
    "failed": "warning",
    "dead": "critical",
    "cancelled": "muted",
}

TARGET_TONES: dict[str, Tone] = {
    "offline": "critical",
    "critical": "critical",
    "warning": "warning",
    "unknown": "muted",
    "waiting": "muted",
    "acked": "accent",
    "ok": "ok",
}

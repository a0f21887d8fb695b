"""Alerts, and their acknowledgements."""

import re
from typing import Literal, get_args

from msgspec import Struct

from qtop.text import duration

Rule = Literal[
    "store",
    "no_workers",
    "not_consuming",
    "dead_jobs",
    "failure_rate",
    "stuck",
    "wait",
    "missed_run",
    "stale_workers",
]
RULES: tuple[Rule, ...] = get_args(Rule)

UNREACHABLE = "unreachable"  # The rule by which `qtop watch` tells of a target that it cannot poll.
_WORDS_OF_A_FAULT = 4
Status = Literal["ok", "warning", "critical"]


class Alert(Struct):
    rule: str  # One of RULES, unless it comes from a newer qtop.
    severity: Literal["warning", "critical"]
    queue: str | None
    message: str
    since: str | None = None
    firing_s: float | None = None
    acknowledged_by: str | None = None
    acknowledged_until: str | None = None
    subject: str | None = None  # Which node or system it is about, where its words would not tell.
    task: str | None = None  # The one that its message blames.

    @property
    def key(self) -> str:
        """The same from poll to poll."""
        words = [self.subject] if self.subject else []
        if self.rule == "store" and not (words or self.queue):
            words = re.sub(r"[\d,.]+", "", self.message).split()[:_WORDS_OF_A_FAULT]
        return " ".join([self.rule, self.queue or "", *words])

    def is_worse_than(self, severity: str) -> bool:
        return (severity, self.severity) == ("warning", "critical")


class AckRequest(Struct, forbid_unknown_fields=True):
    """To keep a rule's alerts out of the status for so long. 0 s withdraws that."""

    rule: str
    queue: str | None = None  # None is any. "" is only the alert that is about no queue.
    for_s: float = 4 * 3600
    actor: str | None = None

    @property
    def term(self) -> str:
        return f"for {duration(self.for_s)}" + ", or until another job dies" * (self.rule == "dead_jobs")

    def covers(self, alert: Alert) -> bool:
        return alert.rule == self.rule and self.queue in (None, alert.queue or "")


class Acknowledgement(Struct):
    alert: str  # Its key.
    severity: str
    actor: str
    age_s: float
    until: str
    dead: int  # How many dead jobs the queue had then.

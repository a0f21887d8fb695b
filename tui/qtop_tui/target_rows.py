"""One target of a fleet in a few figures, for the console and the command line alike."""

from msgspec import Struct

from qtop.errors import QtopError
from qtop.model import JudgedSnapshot, total
from qtop.targets import Target
from qtop_tui.format import health

_WORST_FIRST = ("offline", "critical", "warning", "unknown", "waiting", "acked", "ok")


class TargetRow(Struct):
    name: str
    status: str
    headline: str = ""
    workers: int | None = None
    pending: int | None = None

    @classmethod
    def of(cls, target: Target, outcome: JudgedSnapshot | QtopError | None) -> "TargetRow":
        if outcome is None:
            return cls(target.name, "waiting", "for its first poll")
        if isinstance(outcome, QtopError):
            return cls(target.name, "offline", str(outcome))
        pending = total([queue.pending for queue in outcome.queues])
        status = "acked" if outcome.alerts and health(outcome) == "ok" else health(outcome)
        return cls(target.name, status, outcome.message, outcome.summary.active, pending)

    def rank(self) -> int:
        return _WORST_FIRST.index(self.status)

"""The alerts that operators have acknowledged."""

from collections.abc import Iterable

from qtop.model import Acknowledgement, AckRequest, JudgedSnapshot
from qtop.stores.database import Operations, Transaction, reads, writes
from qtop.stores.read.capacity import SILENCE
from qtop.stores.records import LogEntry
from qtop.text import cut, duration, timestamp

_QUEUES_LOGGED = 300
_RUNNING_S = 30
_SAVE = """INSERT INTO acknowledgements (alert, severity, actor, at, until, dead)
    VALUES (:alert, :severity, :actor, :now, :until, :dead) ON CONFLICT (alert)
    DO UPDATE SET severity = :severity, actor = :actor, at = :now, until = :until, dead = :dead"""


class Acknowledgements(Operations):
    @reads
    def current(self, tx: Transaction) -> list[Acknowledgement]:
        sql = "SELECT alert, severity, actor, at, until, dead FROM acknowledgements WHERE until > :now"
        return [
            Acknowledgement(alert, severity, actor, tx.age(at), timestamp(until), dead)
            for alert, severity, actor, at, until, dead in tx.rows(sql, now=tx.now)
        ]

    @writes(durable=True)
    def add(self, tx: Transaction, request: AckRequest, snapshot: JudgedSnapshot) -> None:
        """For each alert of the snapshot that the request covers."""
        dead = {queue.name: queue.dead or 0 for queue in snapshot.queues}
        alerts, actor = list(filter(request.covers, snapshot.alerts)), tx.storable(request.actor or "?")
        rows = [
            {"alert": tx.storable(each.key), "severity": each.severity, "dead": dead.get(each.queue or "", 0)}
            | {"actor": actor, "now": tx.now, "until": tx.now + request.for_s}
            for each in alerts
        ]
        tx.run_each(_SAVE, rows)
        queues = ", ".join(sorted({alert.queue for alert in alerts if alert.queue}))
        where = f" in {cut(queues, _QUEUES_LOGGED)}" if queues else ""
        how_long = f"for {duration(request.for_s)}" if request.for_s else "withdrawn"
        tx.log(LogEntry(actor, "ack", f"{request.rule}{where}, {how_long}"))

    @writes(durable=False)
    def forget(self, tx: Transaction, alerts: Iterable[str]) -> None:
        """Unless a supervisor runs, whose thresholds then decide, and not those of whoever is looking."""
        if not tx.values(f"SELECT id FROM supervisors WHERE {SILENCE} < {_RUNNING_S}", **tx.clocks):
            _delete(tx, alerts)


def forget_ended(tx: Transaction, snapshot: JudgedSnapshot) -> None:
    """So that an alert that comes back is told again."""
    rows = tx.rows("SELECT alert, severity FROM acknowledgements")
    _delete(tx, snapshot.lapsed(dict(rows)))


def _delete(tx: Transaction, alerts: Iterable[str]) -> None:
    tx.run_each("DELETE FROM acknowledgements WHERE alert = :alert", [{"alert": each} for each in alerts])

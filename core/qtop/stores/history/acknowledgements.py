"""The alerts that operators have acknowledged."""

from qtop.model import Acknowledgement, AckRequest, JudgedSnapshot
from qtop.stores.database import Operations, Transaction, reads, writes
from qtop.stores.records import LogEntry
from qtop.text import cut, duration, timestamp

_QUEUES_LOGGED = 300
_SAVE = """INSERT INTO acknowledgements (rule, queue, actor, at, until, dead)
    VALUES (:rule, :queue, :actor, :now, :until, :dead)
    ON CONFLICT (rule, queue) DO UPDATE SET actor = :actor, at = :now, until = :until, dead = :dead"""


class Acknowledgements(Operations):
    @reads
    def current(self, tx: Transaction) -> list[Acknowledgement]:
        sql = "SELECT rule, queue, actor, at, until, dead FROM acknowledgements WHERE until > :now"
        return [
            Acknowledgement(rule, queue, actor, tx.age(at), timestamp(until), dead)
            for rule, queue, actor, at, until, dead in tx.rows(sql, now=tx.now)
        ]

    @writes(durable=True)
    def add(self, tx: Transaction, request: AckRequest, snapshot: JudgedSnapshot) -> None:
        """For each alert of the snapshot that the request covers."""
        dead = {queue.name: queue.dead or 0 for queue in snapshot.queues}
        queues = sorted({alert.queue or "" for alert in snapshot.alerts if request.covers(alert)})
        actor = tx.storable(request.actor or "?")
        row = {"rule": request.rule, "actor": actor, "now": tx.now, "until": tx.now + request.for_s}
        tx.run_each(_SAVE, [row | {"queue": tx.storable(each), "dead": dead.get(each, 0)} for each in queues])
        where = f" in {cut(', '.join(filter(None, queues)), _QUEUES_LOGGED)}" if any(queues) else ""
        how_long = f"for {duration(request.for_s)}" if request.for_s else "withdrawn"
        tx.log(LogEntry(actor, "ack", f"{request.rule}{where}, {how_long}"))


def forget_ended(tx: Transaction, snapshot: JudgedSnapshot) -> None:
    """So that an alert that comes back is told again."""
    firing = {(alert.rule, tx.storable(alert.queue or "")) for alert in snapshot.alerts}
    for rule, queue in tx.rows("SELECT rule, queue FROM acknowledgements"):
        if (rule, queue) not in firing:
            tx.run(
                "DELETE FROM acknowledgements WHERE rule = :rule AND queue = :queue", rule=rule, queue=queue
            )

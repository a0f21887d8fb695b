"""Workers, from consumers: one for each connection. A Celery worker's control queue gives its name."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from msgspec import Struct

from qtop.model import Worker
from qtop.sources.support import parsing
from qtop.sources.systems.rabbitmq.api import Row
from qtop.sources.systems.rabbitmq.listing import BrokerQueue, Place, place_of


class Connection(Struct):
    id: str
    name: str
    host: str | None
    is_celery: bool
    queues: list[Place]  # Once for each of its consumers.
    without_acks: set[Place]


def read_connections(rows: list[Row]) -> list[Connection]:
    by_id: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        # A consumer has no details until its channel's first statistics.
        if connection_id := parsing.text(parsing.record(row.get("channel_details")).get("connection_name")):
            by_id[connection_id].append(row)
    return [_connection(connection_id, consumers) for connection_id, consumers in by_id.items()]


def _connection(connection_id: str, consumers: list[Row]) -> Connection:
    details = consumers[0]["channel_details"]
    user, host, port = (parsing.text(details.get(name)) for name in ("user", "peer_host", "peer_port"))
    queues = [place_of(parsing.record(row.get("queue"))) for row in consumers]
    controls = (name for _, name in queues if name.endswith(".pidbox") and ".reply." not in name)
    node = next((name.rsplit(".", 2)[0] for name in controls), None)
    without_acks = {
        place for place, row in zip(queues, consumers, strict=True) if row.get("ack_required") is False
    }
    name = node or f"{user or '?'}@{host or '?'}:{port or '?'}"
    return Connection(connection_id, name, host, node is not None, queues, without_acks)


def worker_rows(
    connections: list[Connection], names: Mapping[Place, str], listed: Mapping[Place, BrokerQueue]
) -> list[Worker]:
    """`names` are those of the queues that are shown. A connection that consumes none is no worker."""
    rows, namesakes = [], Counter(each.name for each in connections)
    for each in connections:
        if served := [place for place in dict.fromkeys(each.queues) if place in names]:
            queues = tuple(names[place] for place in served)
            held = _held(each, [listed[place] for place in served])
            worker_id = each.name if namesakes[each.name] == 1 else each.id
            rows.append(Worker(worker_id, each.name, queues, "active", active_jobs=held, hostname=each.host))
    return rows


def _held(connection: Connection, queues: list[BrokerQueue]) -> int | None:
    """Known where it shares no queue's messages. Celery acknowledges a task before it runs it."""
    if connection.is_celery or any(queue.place in connection.without_acks for queue in queues):
        return None
    held = 0
    for queue in queues:
        is_shared = queue.consumers != connection.queues.count(queue.place)
        if queue.unacknowledged is None or (queue.unacknowledged and is_shared):
            return None
        held += queue.unacknowledged
    return held

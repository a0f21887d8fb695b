"""qtop's queues, from the broker's. Dramatiq's three become one, and private ones are left out."""

from collections import defaultdict
from collections.abc import Container, Mapping
from urllib.parse import quote

from msgspec import Struct

from qtop.model import Queue, total
from qtop.sources.systems.rabbitmq.consumers import Connection
from qtop.sources.systems.rabbitmq.listing import BrokerQueue, Place
from qtop.sources.systems.rabbitmq.samples import DONE

# A private queue with such a backlog can fill the broker, so it is shown.
_NOTABLE_BACKLOG = 1000


class ShownQueue(Struct):
    queue: Queue
    work: BrokerQueue | None = None
    dead: BrokerQueue | None = None
    is_celery: bool = False


def shown_name(place: Place, only_vhost: str | None) -> str:
    vhost, name = place
    return name if vhost in ("/", only_vhost) else f"{quote(vhost, safe='')}/{name}"


def shown_queues(
    listed: Mapping[Place, BrokerQueue],
    connections: list[Connection],
    only_vhost: str | None,
    *,
    has_totals: bool,
) -> list[ShownQueue]:
    of_celery = {place for each in connections if each.is_celery for place in each.queues}
    without_acks = {place for each in connections for place in each.without_acks}
    triples = [each for each in listed.values() if each.is_dramatiq]
    folded = {(each.vhost, each.name + suffix) for each in triples for suffix in (".DQ", ".XQ")}
    celery_delays: dict[str, list[BrokerQueue]] = defaultdict(list)
    shown = []
    for each in (each for place, each in listed.items() if place not in folded):
        name, role = shown_name(each.place, only_vhost), each.role
        if role == "work" or (role == "private" and (each.ready or 0) >= _NOTABLE_BACKLOG):
            shown.append(_work(name, each, listed, of_celery, without_acks, has_totals=has_totals))
        elif role == "dead letters":
            shown.append(ShownQueue(Queue(name, pending=0, dead=each.ready), dead=each))
        elif role == "delay":
            shown.append(ShownQueue(Queue(name, pending=0, scheduled=each.ready)))
        elif role == "possible delay":
            shown.append(ShownQueue(Queue(name, pending=each.ready), work=each))
        elif role == "celery delay":
            celery_delays[each.vhost].append(each)
    for vhost, levels in celery_delays.items():
        if scheduled := sum(each.ready or 0 for each in levels):
            name = shown_name((vhost, "celery_delayed"), only_vhost)
            shown.append(ShownQueue(Queue(name, pending=0, scheduled=scheduled)))
    return shown


def _work(
    name: str,
    own: BrokerQueue,
    listed: Mapping[Place, BrokerQueue],
    of_celery: Container[Place],
    without_acks: Container[Place],
    *,
    has_totals: bool,
) -> ShownQueue:
    queue = Queue(name, pending=own.ready, processing=own.unacknowledged, workers=own.consumers)
    shown = ShownQueue(queue, work=own)
    if has_totals and own.ready is not None:
        queue.enqueued_total, queue.processed_total = own.counter("publish"), own.counter(*DONE)
    if own.unacknowledged == 0 and own.place not in without_acks:
        queue.idle_workers = own.consumers
    elif own.ready:  # The broker would have sent them to any consumer that had room.
        queue.idle_workers = 0
    if own.place in of_celery or own.name == "celery":
        # Its running tasks are acknowledged already. These are prefetched, or wait for their ETA.
        queue.processing, shown.is_celery = None, True
        queue.other_states = {"reserved": own.unacknowledged} if own.unacknowledged else {}
    if own.is_named_dead:
        queue.dead = 0  # It is consumed, so its messages are pending.
    if own.is_dramatiq:
        delayed, shown.dead = (listed.get((own.vhost, own.name + suffix)) for suffix in (".DQ", ".XQ"))
        queue.scheduled = total([delayed.ready, delayed.unacknowledged]) if delayed else None
        queue.dead = shown.dead.ready if shown.dead else None
    return shown

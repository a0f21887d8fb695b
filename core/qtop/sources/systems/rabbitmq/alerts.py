"""Trouble in the broker itself, and what the user cannot see of it."""

from collections.abc import Collection, Iterator

from qtop.model import Alert
from qtop.sources.support import parsing
from qtop.sources.systems.rabbitmq.api import Api, Row
from qtop.sources.systems.rabbitmq.queues import ShownQueue
from qtop.text import cut

_ALARMS = {"mem_alarm": "memory", "disk_free_alarm": "disk space"}
_MOST_NAMED = 3


def node_alerts(api: Api) -> Iterator[Alert]:
    nodes = api.nodes()
    if nodes is None:
        alarms = [(parsing.text(each.get("resource")), each.get("node")) for each in api.alarms()]
    else:
        alarms = [
            (kind, node.get("name")) for node in nodes for key, kind in _ALARMS.items() if node.get(key)
        ]
    # One for each node, so that an alarm on a further node notifies, and the end of one does not.
    for alarm in sorted({f"{kind or 'resource'} alarm on {_named([node])}" for kind, node in alarms}):
        yield Alert("store", "critical", None, f"{alarm}: RabbitMQ blocks every publisher", subject=alarm)
    if split := [node.get("name") for node in nodes or () if parsing.items(node.get("partitions"))]:
        yield Alert("store", "critical", None, f"network partition, seen from {_named(split)}")
    for name in sorted(_named([node.get("name")]) for node in nodes or () if node.get("running") is False):
        yield Alert("store", "warning", None, f"node down: {name}", subject=name)


def unseen_backlogs(vhosts: list[Row], seen: Collection[str]) -> list[str]:
    """The vhosts where messages wait, though none of their queues was listed."""
    waiting = (parsing.text(each.get("name")) for each in vhosts if parsing.count(each.get("messages_ready")))
    return [name for name in waiting if name and name not in seen]


def unseen_alert(vhosts: list[str]) -> Alert:
    return Alert(
        "store",
        "warning",
        None,
        f"messages wait in vhost {_named(vhosts)}, whose queues this user may not see; "
        "give it permissions there, or name one vhost in the target",
    )


def queue_alerts(shown: list[ShownQueue]) -> Iterator[Alert]:
    for each in shown:
        if (own := each.work or each.dead) and own.trouble:
            state = "without a quorum" if own.trouble == "minority" else own.trouble
            where = _named([own.row.get("node")])
            yield Alert("store", "critical", each.queue.name, f"{each.queue.name}: {state} on {where}")


def _named(names: Collection[object]) -> str:
    first = sorted(cut(parsing.text(name) or "?", 100) for name in names)[:_MOST_NAMED]
    return ", ".join(first) + (f" and {len(names) - len(first):,} more" if len(names) > len(first) else "")

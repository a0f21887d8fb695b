"""Any queue on RabbitMQ, through its management API."""

import re
import threading
import time
from copy import deepcopy
from urllib.parse import quote

from qtop.config import Settings
from qtop.errors import Unavailable
from qtop.model import Ability, Alert, Capabilities, Queue, Snapshot, Summary
from qtop.sources.base import Source
from qtop.sources.support.http import HttpClient
from qtop.sources.systems.rabbitmq import alerts
from qtop.sources.systems.rabbitmq.api import Api, Row, split_address
from qtop.sources.systems.rabbitmq.consumers import read_connections, worker_rows
from qtop.sources.systems.rabbitmq.listing import BrokerQueue, Place, listed_queues, place_of
from qtop.sources.systems.rabbitmq.queues import ShownQueue, shown_queues
from qtop.sources.systems.rabbitmq.samples import DONE, Samples, add_rates, add_samples, doubt_celery_workers
from qtop.targets import Target
from qtop.text import timestamp

_QUICK_S = 0.2
_KEPT_TIMES_AS_LONG = 10
_SAMPLED_QUEUES = 30
_LONGEST_FILTER = 5000  # The broker takes request lines of up to 8,000 bytes.
_LONGEST_SAMPLED_S = 600  # By default, it keeps fine samples no longer.


class RabbitSource(Source):
    name = "RabbitMQ"
    default_interval_ms = 5000  # As often as the broker gathers its statistics.

    def __init__(self, api: Api, settings: Settings) -> None:
        self._api = api
        limits = self._limits = settings.alerts
        self._longest_limit_s = max(limits.not_consuming, limits.stuck, limits.wait)
        self._overview: Row = {}
        self._polling = threading.Lock()
        self._kept: Snapshot | None = None
        self._kept_until = 0.0
        self._stalled_at: dict[str, float] = {}

    def detect(self) -> bool:
        return self._api.is_rabbitmq()

    def capabilities(self) -> Capabilities:
        abilities: frozenset[Ability] = frozenset({"workers"} if self._has_statistics else ())
        return Capabilities(abilities)

    def poll(self) -> Snapshot:
        """Where that is slow, the broker spends at most a tenth of its time answering."""
        with self._polling:
            if self._kept and time.monotonic() < self._kept_until:
                return deepcopy(self._kept)
            began = time.monotonic()
            snapshot = self._read()
            took_s = time.monotonic() - began
            self._kept = deepcopy(snapshot) if took_s > _QUICK_S else None
            self._kept_until = began + _KEPT_TIMES_AS_LONG * took_s
            return snapshot

    def close(self) -> None:
        self._api.client.close()

    @property
    def _has_statistics(self) -> bool:
        return self._overview.get("disable_stats") is not True

    def _read(self) -> Snapshot:
        api = self._api
        self._overview = self._overview or api.overview()
        has_statistics = self._has_statistics
        has_totals = has_statistics and self._overview.get("rates_mode") != "none"
        rows, now = api.queues(has_statistics=has_statistics)
        listed = listed_queues(rows)
        unseen = self._unseen(listed)
        connections = read_connections(api.consumers()) if has_statistics else []
        shown = shown_queues(listed, connections, api.vhost, has_totals=has_totals)
        if has_totals:
            self._add_activity(shown, now)
        names = {each.work.place: each.queue.name for each in shown if each.work}
        workers = worker_rows(connections, names, listed) if has_statistics else None
        return Snapshot(
            timestamp=timestamp(now),
            kind="rabbitmq",
            summary=Summary() if workers is None else Summary.of(workers),
            workers=workers,
            queues=[each.queue for each in shown],
            alerts=[*alerts.node_alerts(api), *alerts.queue_alerts(shown), *unseen],
            workers_name_queues=False,  # Queues count their own consumers, and sooner than rows appear.
        )

    def _unseen(self, listed: dict[Place, BrokerQueue]) -> list[Alert]:
        """The broker silently leaves out the queues of a vhost where the user has no permissions."""
        api = self._api
        vhosts = api.vhosts() if api.vhost is None else []
        if not listed:
            names = [place_of(each)[1] for each in vhosts]
            if api.vhost is None and not (names and all(map(api.may_see, names))):
                raise api.sees_no_queues()
            raise Unavailable(f"{api.client.target.label} has no queues. Check the vhost, or start a worker.")
        waiting = alerts.unseen_backlogs(vhosts, {vhost for vhost, _ in listed})
        hidden = [name for name in waiting if not api.may_see(name)]
        return [alerts.unseen_alert(hidden)] if hidden else []

    def _add_activity(self, shown: list[ShownQueue], now: float) -> None:
        age_s = int(min(self._longest_limit_s + 60, _LONGEST_SAMPLED_S))
        names = _names_to_sample(shown)
        rows = self._api.samples(names, age_s) if names else []
        samples = {place_of(row): Samples(row, now) for row in rows}
        for each in shown:
            dead = samples.get(each.dead.place) if each.dead else None
            if dead and each.queue.dead:
                each.queue.newest_dead_s = dead.ready.last_rise_s()
            if each.work is None or each.queue.pending is None:
                continue
            own = samples.get(each.work.place)
            if own and each.work.role == "possible delay" and own.is_draining:
                each.queue.pending, each.queue.scheduled = 0, each.queue.pending
            elif own and own.span_s:
                add_samples(each.queue, own, dead, self._longest_limit_s)
                if each.is_celery:
                    doubt_celery_workers(each.queue, own, self._limits)
            elif each.queue.workers and each.work.rate(*DONE):
                add_rates(each.queue, each.work)
        self._time_long_stalls([each.queue for each in shown], now)

    def _time_long_stalls(self, queues: list[Queue], now: float) -> None:
        """Those that began before the oldest sample go on from when they were first seen."""
        stalled_at = {}
        for queue in queues:
            if queue.unchanged_s and queue.unchanged_s == queue.watched_s:
                stalled_at[queue.name] = self._stalled_at.get(queue.name, now - queue.unchanged_s)
                queue.unchanged_s = queue.watched_s = now - stalled_at[queue.name]
        self._stalled_at = stalled_at


def _names_to_sample(shown: list[ShownQueue]) -> list[str]:
    """First those that hold messages and finish none, then the busiest."""

    def urgency(each: ShownQueue) -> tuple[bool, float]:
        if each.work is None:
            return False, min(each.queue.dead or 0, 1)
        held, rate = (each.work.ready or 0) + (each.work.unacknowledged or 0), each.work.rate(*DONE)
        is_stalled = bool(held and each.queue.workers and not rate)
        return is_stalled, held + rate + bool(each.queue.dead or each.queue.processed_total)

    names, length = [], 0
    for each in sorted(shown, key=urgency, reverse=True)[:_SAMPLED_QUEUES]:
        for own in filter(None, (each.work, each.dead)):
            length += len(quote(re.escape(own.name), safe="")) + 3
            if urgency(each)[1] and length < _LONGEST_FILTER:
                names.append(own.name)
    return names


def open_source(target: Target, settings: Settings) -> RabbitSource:
    base_url, vhost = split_address(target.address)
    return RabbitSource(Api(HttpClient(target, base_url, auth="basic"), vhost), settings)

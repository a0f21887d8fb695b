"""RabbitMQ. The real broker is costly to start, so one test walks through all that needs it."""

import json
import signal
import time
from functools import partial

import httpx
import pytest
from hypothesis import given, settings

from qtop.config import AlertSettings, Settings
from qtop.errors import BadInput, Refused, Unavailable
from qtop.monitor import Monitor
from qtop.sources.support.http import HttpClient
from qtop.sources.systems.rabbitmq import RabbitSource
from qtop.sources.systems.rabbitmq.api import Api, split_address
from qtop.targets import resolve_target
from tests.sources.systems import fields, named, rules
from tests.sources.test_fuzzing import assert_shows_or_explains, damaged, fuzz
from tests.support import eventually
from tests.support.rabbitmq_server import RabbitServer, kill_tree
from tests.support.rabbitmq_stand_in import RabbitStandIn, queue_row, replies_with, reply_to

APPS = "tests.support.rabbitmq_apps"
FORWARDS = {"x-dead-letter-exchange": ""}
BREAK_IT = """
vm_memory_monitor:set_vm_memory_high_watermark(0.000001),
rabbit_disk_monitor:set_disk_free_limit(1000000000000000),
rabbit_vhost_sup_sup:stop_and_delete_vhost(<<"shop">>).
"""


def once(target, **limits):
    """What a one-shot command sees, with no earlier poll."""
    chosen = Settings(alerts=AlertSettings(**limits))
    with Monitor(resolve_target(target, chosen), chosen) as monitor:
        return monitor.poll()


def until(target, name, limits=None, **wanted):
    seen = []

    def check():
        seen[:] = [named(once(target, **limits or {})).get(name)]
        return seen[0] and fields(seen[0], *wanted) == tuple(wanted.values())

    eventually(check, timeout=90, what=(wanted, seen), pause_s=0.5)
    return seen[0]


def until_alerted(target, *troubles):
    seen = []

    def check():
        seen[:] = [alert.message for alert in once(target).alerts if alert.rule == "store"]
        return all(trouble in str(seen) for trouble in troubles)

    eventually(check, timeout=60, what=(troubles, seen), pause_s=0.5)


def test_a_real_broker_with_celery_and_dramatiq(tmp_path, stack, qtop):
    broker = stack.enter_context(RabbitServer(tmp_path))
    assert {"127.0.0.1"} <= broker.listeners() <= {"127.0.0.1", "::1"}
    broker.put("/vhosts/shop")
    target = broker.target("watcher", vhosts=["%2F", "shop"])
    with pytest.raises(Unavailable, match="has no queues"):
        once(target)

    celery = broker.python(
        *("-m", "celery", "-q", "-A", APPS, "worker", "-P", "threads", "-n", "w1@box.example"),
        "--without-mingle",
    )
    dramatiq = broker.python("-m", "dramatiq", APPS, "-p", "1", "-t", "2")
    broker.put("/queues/shop/orders", durable=True, arguments={"x-queue-type": "classic"})
    broker.put(
        "/queues/%2F/limited", durable=True, arguments={"x-queue-type": "quorum", "x-delivery-limit": 1}
    )
    broker.publish("orders", 3, "shop")
    broker.publish("limited", 2)
    until(target, "mail", workers=1)
    until(target, "celery", workers=1)
    senders = [
        broker.python("-m", APPS, "celery", *["ok"] * 50, "later"),
        broker.python("-m", APPS, "dramatiq", *["ok"] * 50, "later", "later"),
    ]
    assert [sender.wait() for sender in senders] == [0, 0]

    # Healthy.
    queue = until(target, "celery", enqueued_total=51, processed_total=50, other_states={"reserved": 1})
    assert queue.verdict == "ok"
    until(target, "mail", processed_total=50, pending=0, processing=0, scheduled=2, dead=0, verdict="ok")
    eventually(lambda: named(once(target))["mail"].recent.processed, timeout=60, pause_s=0.5)
    snapshot = once(target)
    assert named(snapshot).keys() == {"celery", "mail", "limited", "shop/orders"}
    workers = {worker.queues: worker.id for worker in snapshot.workers}
    assert (len(snapshot.workers), workers["celery",]) == (2, "w1@box.example")
    assert workers["mail",].startswith("guest@127.0.0.1:")

    # Unserved, an error storm, a hung job, and a frozen worker.
    until(target, "shop/orders", pending=3, verdict="no_workers")
    assert named(once(f"{target}/shop")).keys() == {"orders"}
    celery.send_signal(signal.SIGSTOP)
    broker.publish("celery", 100)
    assert broker.python("-m", APPS, "dramatiq", *["fail"] * 10, "hang").wait() == 0
    assert until(target, "mail", dead=10, processing=1, verdict="failing").newest_dead_s < 60
    assert "failure_rate" in rules(once(target))
    hasty = {"stuck": 1, "not_consuming": 1, "wait": 1}
    until(target, "mail", hasty, verdict="stuck")
    until(target, "celery", hasty, verdict="unknown", workers=1)

    # Killed workers. What they held goes back.
    kill_tree(celery)
    kill_tree(dramatiq)
    until(target, "celery", pending=101, verdict="no_workers")
    until(target, "mail", pending=1, scheduled=2, verdict="no_workers")
    until(target, "limited", pending=2)
    assert "get" not in broker.http.get("/queues/%2F/limited").json().get("message_stats", {})

    # Addresses and permissions.
    printed = json.loads(qtop(target.removeprefix("rabbitmq+"), "--json").stdout)
    assert (printed["kind"], len(printed["queues"])) == ("rabbitmq", 4)
    blind = broker.target("blind", vhosts=[])
    for wrong, fault, cause in [
        (blind, Refused, "'blind' may see no queues"),
        (f"{blind}/shop", Refused, "set_permissions -p shop blind"),
        (broker.target("untagged", tags=""), Refused, "set_user_tags untagged monitoring"),
        (target.replace("hunter2", "wrong"), Refused, "refused the password"),
        (f"http://127.0.0.1:{broker.port}", Refused, "RabbitMQ at .* needs a login"),
        (f"{target}/typo", Unavailable, "no vhost 'typo'"),
        (f"{target}/typo/", Unavailable, "does not answer as RabbitMQ"),
    ]:
        with pytest.raises(fault, match=cause):
            once(wrong)
    assert "vhost shop, whose queues this user may not see" in str(once(broker.target("partial")).alerts)

    # The broker's own trouble.
    manager = broker.target("manager", tags="management")
    broker.evaluate(BREAK_IT)
    until_alerted(target, "memory alarm", "disk space alarm", "shop/orders: stopped")
    until_alerted(manager, "memory alarm", "disk space alarm")


@pytest.mark.parametrize(
    ("row", "verdict", "raised"),
    [
        (partial(queue_row, "q", 900, 10, 2, 999, {"publish": 9, "deliver": 9, "ack": 9}), "ok", []),
        (partial(queue_row, "q", 5, 0, 2, 100), "not_consuming", ["not_consuming"]),
        (partial(queue_row, "q", 5, 0, 2, 10), "ok", []),
        (partial(queue_row, "q", 5, 2, 2, 100), "unknown", []),
        (partial(queue_row, "q", 5, 2, 2, 999), "stuck", ["stuck", "wait"]),
        (partial(queue_row, "q", 5, 0, 0, 100, {"deliver": 1, "ack": 1}), "no_workers", ["no_workers"]),
        (partial(queue_row, "q", 5, 0, 0, 100, {"get": 1, "ack": 1}), "ok", []),
        (partial(queue_row, "q", 0, 1, 1, 999, {"deliver": 9, "redeliver": 9}), "failing", ["failure_rate"]),
        (
            partial(queue_row, "q", messages_ready=None, messages_unacknowledged=None, consumers=None),
            "unknown",
            [],
        ),
        (partial(queue_row, "q", state="down"), "unknown", ["store"]),
        (partial(queue_row, "celery", 0, 40, 1, 999), "unknown", []),
        (partial(queue_row, "celery", 0, 40, 1, 100), "ok", []),
        (partial(queue_row, "celery", 0, 40, 1, 999, {"deliver": 1, "ack": 1}), "ok", []),
        (partial(queue_row, "celery", 90, 40, 1, 45, {"publish": 2}), "unknown", []),
        (partial(queue_row, "payment.failed", 50, per_second={"deliver": 1}), "no_workers", ["no_workers"]),
        (partial(queue_row, "celery", 5, 40, 1, 999), "unknown", ["wait"]),
        (partial(queue_row, "orders.dlq", 5), "failing", ["dead_jobs"]),
        (partial(queue_row, "orders.retry", 5, arguments=FORWARDS | {"x-message-ttl": 9000}), "ok", []),
        (partial(queue_row, "orders.retry", 5, 0, 0, 999, {"publish": 1}, arguments=FORWARDS), "ok", []),
        (partial(queue_row, "orders.retry", 5000, 0, 0, 999, arguments=FORWARDS), "unknown", ["wait"]),
        (partial(queue_row, "orders.retry", 5), "no_workers", ["no_workers"]),
        (partial(queue_row, "celeryev.1", 5000, auto_delete=True), "no_workers", ["no_workers"]),
    ],
)
def test_one_poll_judges_by_the_brokers_samples(stack, row, verdict, raised):
    snapshot = once(stack.enter_context(RabbitStandIn(row())).target)
    assert (snapshot.queues[0].verdict, rules(snapshot)) == (verdict, raised)
    if snapshot.queues[0].name == "payment.failed":  # Unknown would keep an earlier `dead_jobs` going.
        assert snapshot.queues[0].dead == 0


def test_a_stall_is_timed_beyond_the_brokers_samples(stack, watch, monkeypatch):
    monkeypatch.setattr("qtop.sources.systems.rabbitmq._KEPT_TIMES_AS_LONG", 0)
    broker = stack.enter_context(RabbitStandIn(queue_row("q", 0, 1, 1, 999)))
    monitor = watch(broker.target)
    assert 360 <= monitor.poll().queues[0].unchanged_s < 420
    later = time.time() + 3600
    monkeypatch.setattr("time.time", lambda: later)
    broker.replies = replies_with(queue_row("q", 0, 1, 1, 999))
    assert monitor.poll().queues[0].unchanged_s > 3900


def test_an_error_in_place_of_samples_is_reported(stack):
    broker = stack.enter_context(RabbitStandIn(queue_row("q", 5, 2, 2, 999)))
    del broker.replies["samples"]
    with pytest.raises(Unavailable, match="404"):
        once(broker.target)


def test_private_queues_streams_and_celerys_delay_levels(stack):
    rows = [
        *(queue_row(f"celery_delayed_{level}", 2) for level in range(28)),
        queue_row("w@h.celery.pidbox", auto_delete=True),
        queue_row("amq.gen-x", 3, exclusive=True),
        queue_row("audit", 10**6, type="stream"),
    ]
    snapshot = once(stack.enter_context(RabbitStandIn(*rows)).target)
    assert [fields(queue, "name", "scheduled") for queue in snapshot.queues] == [("celery_delayed", 56)]


def test_many_queues_take_no_more_requests_and_a_slow_answer_is_kept(stack, watch, monkeypatch):
    broker = stack.enter_context(RabbitStandIn())
    row = queue_row("q", 1, 1, 1, per_second={"ack": 2})
    broker.replies["queues"] = [row | {"name": f"queue-{number}"} for number in range(200)]
    monkeypatch.setattr("qtop.sources.systems.rabbitmq._QUICK_S", 0)
    monkeypatch.setattr("qtop.sources.systems.rabbitmq._KEPT_TIMES_AS_LONG", 10**6)
    monitor = watch(broker.target)
    for _ in range(2):
        assert {fields(queue, "verdict", "rate_out") for queue in monitor.poll().queues} == {("ok", 2)}
    assert len(broker.requests) == 6


def test_without_statistics_workers_are_unknown(stack, watch):
    broker = stack.enter_context(
        RabbitStandIn({"name": "q", "messages_ready": 4, "messages_unacknowledged": 0})
    )
    broker.replies["overview"]["disable_stats"] = True
    snapshot = watch(broker.target).poll()
    assert (snapshot.workers, snapshot.alerts) == (None, [])
    assert fields(snapshot.queues[0], "pending", "workers", "processed_total") == (4, None, None)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("amqp://ann:hunter2@mq:5672//", "rabbitmq+http://ann@mq:15672/%2F,"),
        ("amqps://ann:hunter2@/hunter2@[::1]/shop?heartbeat=5", "rabbitmq+https://ann@[::1]:15671/shop,"),
        ("pyamqp://mq?password=a@hunter2", "rabbitmq+http://guest@mq:15672,"),
        ("celery+amqp://ann:hunter2@a;amqp://ann:hunter2@b/", "rabbitmq+http://ann@b:15672,"),
    ],
)
def test_an_amqp_url_names_the_management_url(given, meant):
    with pytest.raises(BadInput) as raised:
        resolve_target(given, Settings())
    assert meant in str(raised.value)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("path", "folder", "vhost"),
    [
        ("", "", None),
        ("/#/queues", "", None),
        ("/%2F", "", "/"),
        ("//", "/", "/"),
        ("/mq/", "/mq", None),
        ("/mq/my%20shop", "/mq", "my shop"),
    ],
)
def test_the_path_is_a_prefix_and_a_vhost(path, folder, vhost):
    assert split_address(f"rabbitmq+https://u@h:1{path}") == (f"https://u@h:1{folder}", vhost)


def _briefly(value):
    """With two items of each list, so that damage reaches every kind of field."""
    if isinstance(value, dict):
        return {key: _briefly(child) for key, child in value.items()}
    return [_briefly(child) for child in value[:2]] if isinstance(value, list) else value


TRIPLE = [
    queue_row("a", 1, 1, 1, 9, {"ack": 1}, arguments={"x-dead-letter-routing-key": "a.XQ"}),
    queue_row("a.XQ", 1),
]
CONSUMER = {
    "queue": {"name": "a", "vhost": "/"},
    "ack_required": True,
    "channel_details": {"connection_name": "c", "user": "u", "peer_host": "h", "peer_port": 1},
}
REPLIES = _briefly(replies_with(*TRIPLE) | {"consumers": [CONSUMER]})


def monitor_with(replies):
    def answer(request):
        return httpx.Response(
            200, stream=httpx.ByteStream(json.dumps(reply_to(replies, str(request.url))).encode())
        )

    target = resolve_target("http://127.0.0.1", Settings())
    api = Api(HttpClient(target, transport=httpx.MockTransport(answer)), None)
    return Monitor(target, Settings(), RabbitSource(api, Settings()))


def test_undamaged_replies_are_shown_in_full():
    with monitor_with(REPLIES) as monitor:
        snapshot = monitor.poll()
    assert (snapshot.workers[0].active_jobs, *fields(snapshot.queues[0], "pending", "dead")) == (1, 1, 1)


@settings(fuzz)
@given(replies=damaged(REPLIES))
def test_damaged_replies(replies):
    assert_shows_or_explains(monitor_with(replies))

from prometheus_client.parser import text_string_to_metric_families

from qtop.errors import Unavailable
from qtop.model import AckRequest, Queue


def scrape(server):
    reply = server.call("GET", "/metrics", "read")
    assert reply.status_code == 200
    samples = [each for family in text_string_to_metric_families(reply.text) for each in family.samples]
    return {(each.name, *(each.labels[key] for key in sorted(each.labels))): each.value for each in samples}


def test_known_values_are_exported_and_unknown_ones_left_out(server):
    odd = 'a"b\\c\nd'
    server.source.queues.append(Queue(odd, dead=3, oldest_wait_s=12.5, other_states={"deferred": 4}))
    found = scrape(server)
    assert {key: value for key, value in found.items() if key[0] == "qtop_jobs"} == {
        ("qtop_jobs", "mail", "pending"): 7,
        ("qtop_jobs", "mail", "scheduled"): 1,
        ("qtop_jobs", odd, "dead"): 3,
        ("qtop_jobs", odd, "deferred"): 4,
    }
    assert (
        found.items()
        >= {
            ("qtop_up",): 1,
            ("qtop_workers", "active"): 1,
            ("qtop_workers", "stale"): 0,
            ("qtop_queue_paused", "mail"): 0,
            ("qtop_jobs_processed_total", "mail"): 300,
            ("qtop_oldest_wait_seconds", odd): 12.5,
            ("qtop_alerts", "critical"): 1,
            ("qtop_alert", odd, "dead_jobs", "critical"): 1,
        }.items()
    )
    assert not {("qtop_oldest_wait_seconds", "mail"), ("qtop_max_workers",)} & set(found)


def test_a_source_that_is_down_gives_only_up_0(server):
    server.source.fault = Unavailable("Down.")
    assert scrape(server) == {("qtop_up",): 0}


def test_an_alert_that_the_full_token_acknowledges_moves_to_its_own_metric(server):
    server.source.queues.append(Queue("bulk", dead=3))
    assert server.call("POST", "/api/v1/ack", "read", json={"rule": "dead_jobs"}).status_code == 403
    with server.attach() as remote:
        remote.acknowledge(AckRequest("dead_jobs", "bulk", 60, "ana"))
        assert remote.poll().alerts[-1].acknowledged_by.startswith("ana (")
    found = scrape(server)
    assert found["qtop_alert_acknowledged", "bulk", "dead_jobs", "critical"] == 1
    assert ("qtop_alert", "bulk", "dead_jobs", "critical") not in found

"""One target that holds several systems, which fail together or apart."""

from qtop.config import Receiver
from qtop.model import Alert
from qtop.notify.reachability import Reachability
from qtop.notify.tracking import Tracker


def messages(*phases):
    """Each phase names the systems that fail, and lasts ten minutes."""
    reachability, tracker = Reachability(["rq", "celery"]), Tracker()
    assert reachability.after_poll(None, Alert("unreachable", "critical", None, "slow")) is None
    for number, failing in enumerate(phases):
        for second in range(600):
            system = ("rq", "celery")[(second + number) % 2]
            fault = Alert("unreachable", "critical", None, system) if system in failing else None
            if seen := reachability.after_poll(system, fault):
                tracker.observe(seen, Receiver(command=["true"]), 1e9 + 600 * number + second)
    return [(each.event, *(alert.subject for alert in each.alerts)) for each in tracker.outbox]


def test_an_outage_of_all_is_one_alert():
    assert messages("", "rq celery", "") == [("firing", None), ("resolved", None)]


def test_a_system_that_stays_away_hides_no_later_outage():
    assert messages("", "rq", "rq celery", "rq") == [("firing", "rq"), ("firing", None), ("resolved", None)]

"""What a receiver is told, and when. Time is passed in, at a poll every 3 s unless a test says otherwise."""

import json
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from qtop.config import Receiver
from qtop.model import Alert, JudgedQueue, JudgedSnapshot, Summary
from qtop.notify.delivery import deliverer
from qtop.notify.messages import message_for
from qtop.notify.tracking import Notification, Tracker
from qtop.targets import Target

DOWN = Alert("unreachable", "critical", None, "Cannot reach it.")


def alert(queue="mail", severity="critical", **fields):
    return Alert("no_workers", severity, queue, f"{queue}: no workers", **fields)


def polled(*alerts, unknown=()):
    queues = [JudgedQueue(name, verdict="unknown") for name in unknown]
    return JudgedSnapshot(
        timestamp="", kind="test", summary=Summary(), workers=None, queues=queues, alerts=list(alerts)
    )


def told(outcome_at, until_s, *, every_s=3, is_down=lambda second: False, **settings):
    """Each message's second, event and queues. The tracker is stored and read again at every poll."""
    tracker, receiver, messages = Tracker(), Receiver(**settings), []
    for second in range(0, until_s, every_s):
        tracker.observe(outcome_at(second), receiver, 1e9 + second)
        if tracker.is_ready(1e9 + second):
            sent = [] if is_down(second) else list(tracker.outbox)
            tracker.note_attempt(sent, not sent, 1e9 + second)
            messages += [(second, each.event, [a.queue or a.rule for a in each.alerts]) for each in sent]
        tracker = msgspec.msgpack.decode(msgspec.msgpack.encode(tracker), type=Tracker)
    return messages


def during(start, stop, *alerts):
    return lambda second: polled(*(alerts or [alert()]) * (start <= second < stop))


def test_an_alert_is_told_once_after_a_minute_and_its_end_likewise():
    assert told(during(30, 300), 900) == [(87, "firing", ["mail"]), (357, "resolved", ["mail"])]


def test_a_blip_tells_nobody_though_its_trouble_is_older():
    assert told(during(30, 60, alert(firing_s=600)), 900) == []


def test_a_first_poll_tells_at_once_of_an_old_alert():
    assert told(during(0, 9, alert(firing_s=600)), 3) == [(0, "firing", ["mail"])]


def test_cron_need_not_wait_for_a_third_run():
    assert told(during(59, 999), 200, every_s=59) == [(118, "firing", ["mail"])]


@pytest.mark.parametrize(("after", "most"), [(60, 1), (0, 3)])
def test_200_queues_that_fail_over_ten_seconds_make_few_messages(after, most):
    def outcome(second):
        return polled(*(alert(f"q{n}") for n in range(200) if 30 <= second - n / 20 < 300))

    messages = told(outcome, 900, after=after)
    for event in ("firing", "resolved"):
        lists = [queues for _, each, queues in messages if each == event]
        assert len(lists) <= most and sum(map(len, lists)) == 200


@pytest.mark.parametrize("after", [0, 60])
@pytest.mark.parametrize(("on_s", "off_s"), [(3, 3), (40, 20), (90, 90), (70, 200)])
def test_a_flapping_alert_is_told_and_does_not_flood(after, on_s, off_s):
    messages = told(
        lambda s: polled(*[alert()] * (s < 3600 and s % (on_s + off_s) < on_s)), 7200, after=after
    )
    events = [event for _, event, _ in messages]
    assert 2 <= len(events) <= 8 and events == ["firing", "resolved"] * (len(events) // 2)


@pytest.mark.parametrize("blind", [DOWN, polled(unknown=["mail"]), replace(polled(), store_exists=False)])
def test_an_alert_is_not_over_while_it_cannot_be_seen(blind):
    messages = told(lambda s: polled(alert()) if s < 90 else blind if s < 600 else polled(), 900)
    assert [second for second, event, queues in messages if "mail" in queues] == [57, 657]
    assert any("unreachable" in queues for *_, queues in messages) == (blind is DOWN)


def test_what_began_and_ended_while_the_receiver_was_down_is_told_afterwards():
    def outcome(second):
        return polled(*[alert()] * (second < 900), *[alert("bulk")] * (200 < second < 300))

    messages = told(outcome, 900, is_down=lambda second: second < 600)
    assert [each[1:] for each in messages] == [("firing", ["mail", "bulk"]), ("resolved", ["bulk"])]


def test_a_receiver_is_tried_often_for_two_minutes_and_then_ever_less():
    assert told(during(0, 999), 200, is_down=lambda second: second < 120) == [(120, "firing", ["mail"])]
    tries = []
    told(during(0, 86400), 86400, every_s=20, is_down=lambda second: not tries.append(second))
    assert len(tries) < 70


def test_an_alert_that_swings_between_severities_is_told_twice():
    def outcome(second):
        return polled(alert(severity="critical" if second > 90 and second // 30 % 2 else "warning"))

    assert len(told(outcome, 7200)) == 2


def test_each_fault_of_a_store_is_told_though_their_figures_change():
    def outcome(second):
        faults = [f"Redis is at {90 + second % 9}% of maxmemory", *["network partition"] * (second > 300)]
        return polled(*(Alert("store", "critical", None, each) for each in faults))

    assert [event for _, event, _ in told(outcome, 900)] == ["firing", "firing"]


@pytest.mark.parametrize(("severity", "seconds"), [("warning", [57, 300]), ("critical", [357])])
def test_severity_chooses_and_a_warning_that_turns_critical_is_told_again(severity, seconds):
    def outcome(second):
        return polled(alert(severity="critical" if 300 <= second < 600 else "warning"))

    assert [each[0] for each in told(outcome, 900, severity=severity)] == seconds


def test_repeats_stop_while_it_is_acknowledged_and_it_is_told_when_that_lapses():
    def outcome(second):
        return polled(alert(acknowledged_by="ana" if 400 <= second < 1500 else None))

    assert [each[0] for each in told(outcome, 1600, repeat=300)] == [57, 354, 1500]


def test_a_clock_that_is_stepped_back_puts_nothing_off():
    tracker, receiver = Tracker(), Receiver()
    for now in (1e9, 1e9 + 30, 1e9 - 3600, 1e9 - 3570):
        tracker.observe(polled(alert()), receiver, now)
    assert [each.event for each in tracker.outbox] == ["firing"]


SPELLS = st.tuples(
    st.sampled_from("abc"), st.sampled_from(["warning", "critical"]), st.integers(0, 900), st.integers(3, 400)
)


@given(st.lists(SPELLS, max_size=12), st.integers(0, 900), st.integers(0, 600))
def test_every_lasting_alert_is_told_and_resolved_in_few_messages(spells, outage_at, outage_s):
    def outcome(second):
        firing = {q: alert(q, level) for q, level, start, length in spells if 0 <= second - start < length}
        return polled(*firing.values())

    messages = told(outcome, 3600, every_s=10, is_down=lambda second: 0 <= second - outage_at < outage_s)
    last = {queue: event for _, event, queues in messages for queue in queues}
    assert last.keys() >= {queue for queue, _, _, length in spells if length >= 80}
    assert set(last.values()) <= {"resolved"} and len(messages) <= 16


def test_a_message_holds_no_secret_and_can_mention_nobody():
    text = "<!channel> <@U1> @everyone \x1b[2J\nBcc: x password=hunter22"
    target = Target(kind="redis", address="redis://:hunter22@cache/0", label="redis://:***@cache/0")
    message = message_for(Notification("firing", [Alert("stuck", "warning", "q", text)] * 12, 0), target, "x")
    shown = f"{message.title} {message.body} {message.alerts[0].message}"
    assert not any(each in shown for each in ("<", "@U1", "@everyone", "\x1b", "hunter22"))
    assert "\n" not in message.title and "And 2 more" in message.body
    assert "@\u200beveryone" in message.title


@pytest.mark.parametrize(
    "text", ["mail: no workers", "mail: 4 dead jobs; send: no route", "long " * 40 + "end"]
)
def test_a_message_says_all_of_an_alert_and_repeats_only_what_its_title_cuts(text):
    target = Target(kind="sqlite", address="/jobs.db", label="jobs.db")
    message = message_for(Notification("firing", [Alert("stuck", "warning", "q", text)], 0), target, "x")
    assert all(f"{message.title}\n{message.body}".count(part) == 1 for part in text.split("; "))


def test_pagerduty_has_one_incident_which_is_resolved_with_the_last_alert(monkeypatch):
    posted, reply = [], SimpleNamespace(status_code=202, content=b"")
    monkeypatch.setattr("requests.post", lambda url, data, **_: posted.append(json.loads(data)) or reply)
    deliver = deliverer("oncall", Receiver(url="pagerduty://integration@key"))
    target = Target(kind="sqlite", address="/jobs.db", label="jobs.db")
    for event, still_firing in (("firing", 0), ("resolved", 1), ("resolved", 0)):
        deliver(message_for(Notification(event, [alert()], still_firing), target, "x"))
    assert [each["event_action"] for each in posted] == ["trigger", "trigger", "resolve"]
    assert len({each["dedup_key"] for each in posted}) == 1


def test_a_title_that_the_service_would_cut_is_also_in_the_body(monkeypatch):
    posted, reply = [], SimpleNamespace(status_code=200, content=b"")
    monkeypatch.setattr("requests.post", lambda url, data, **_: posted.append(data) or reply)
    deliver = deliverer("chat", Receiver(url=f"zulip://bot@shop/{'a' * 32}/ops"))
    target = Target(kind="sqlite", address="/jobs.db", label=f"/{'long/' * 12}jobs.db")
    deliver(message_for(Notification("firing", [Alert("wait", "warning", "q", "long wait")], 0), target, "x"))
    assert "long wait" in posted[0]["content"]

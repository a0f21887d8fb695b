"""What one qtop passes on to the next about Celery: lost tasks, waits, failures and masked errors."""

import json
import time

import pytest

from qtop.config import Settings
from qtop.memory import Memory
from qtop.model import Activity, FailureGroup, Queue
from qtop.monitor import Monitor
from qtop.sources.systems.celery import heard
from qtop.sources.systems.celery.cluster import Cluster
from qtop.sources.systems.celery.control import Replies
from qtop.sources.systems.celery.failures import Failure
from qtop.sources.systems.celery.keys import Bindings
from qtop.sources.systems.celery.lost import LostTasks
from qtop.sources.systems.celery.messages import Task
from qtop.sources.systems.celery.notes import Notes
from qtop.targets import resolve_target
from tests.sources.systems import monitor_of, rules
from tests.support import eventually
from tests.support.celery_app import bind, envelope, hold, message, push
from tests.support.server import MemorySource

ONLINE = {"type": "worker-online", "active": 0, "processed": 0}
IDLE, BUSY = ({"type": "worker-heartbeat", "active": jobs, "processed": jobs} for jobs in (0, 1))
STARTED = ({"type": "task-received"}, {"type": "task-started"})


class Qtop:
    """It hears of the worker "w" and the task "e", and then polls."""

    with_results = results = ()

    def __init__(self, earlier=None):
        self.cluster, self.lost = Cluster(Bindings("", workers={"w"})), LostTasks()
        self.memory = earlier.memory if earlier else Memory()
        self.cluster.clock_offset_s = earlier.cluster.clock_offset_s if earlier else 0

    def poll(self, after_s=0, held=()):
        self.cluster.clock_offset_s += after_s
        self.lost.update(self.cluster, self.memory, set(held), self.with_results)
        self.lost.save(self.memory, lambda ids: set(self.results))
        return self.lost.ids

    def hear(self, *events):
        usual = {"hostname": "w", "pid": 1, "uuid": "e", "name": "shop.charge"}
        self.cluster.hear(envelope([usual | each for each in events]).encode())
        return self.poll()

    def ask(self, **running):
        answers = {"stats": {"total": {}, "pid": 1}, "active": [{"id": "e", **running}], "active_queues": []}
        self.cluster.take_answers(Replies(1, {method: {"w": each} for method, each in answers.items()}))
        return self.poll()

    def find_it_killed(self, after_s=0, held=()):
        self.cluster.clock_offset_s += after_s
        self.cluster.workers.asked(0, [], {"w"}, self.cluster.now())
        return self.poll(held=held)


@pytest.mark.parametrize(("says_goodbye", "new_pid"), [(False, 2), (False, 1), (True, 2)])
def test_a_restart_loses_a_task_unless_it_was_announced(says_goodbye, new_pid):
    qtop = Qtop()
    qtop.hear(ONLINE, *STARTED, BUSY)
    qtop.hear(*[{"type": "worker-offline"}] * says_goodbye, ONLINE | {"pid": new_pid})
    qtop.hear(IDLE | {"pid": new_pid})
    assert qtop.poll(after_s=7) == qtop.poll() == ([] if says_goodbye else ["e"])
    now = time.time()
    assert (qtop.lost.alerts(now + 3610), bool(qtop.lost.job("e", now))) == ([], not says_goodbye)


@pytest.mark.parametrize("others", [[2], [2, 3]], ids=str)
def test_live_workers_that_share_a_name_lose_nothing(others):
    qtop = Qtop()
    qtop.hear(ONLINE, *STARTED, BUSY)
    for _ in range(40):
        for event in [*(IDLE | {"pid": pid} for pid in others), BUSY]:
            assert qtop.hear(event) == []
        assert qtop.poll(after_s=2) == []
    assert qtop.poll(after_s=10) == []


@pytest.mark.parametrize(("unseen_s", "lost"), [(60, ["e"]), (600, [])])
def test_a_task_is_lost_only_if_it_was_seen_shortly_before_its_worker_died(unseen_s, lost):
    latest = None
    for _ in range(5):  # It runs for longer than a sighting lasts.
        latest = Qtop(latest)
        latest.poll(after_s=60)
        assert latest.ask(acknowledged=True) == []
    assert Qtop(latest).find_it_killed(after_s=unseen_s) == lost


def test_a_qtop_that_listened_knows_of_a_lost_task_however_late_it_polls():
    qtop = Qtop()
    qtop.hear(ONLINE, *STARTED, BUSY)
    assert qtop.find_it_killed(after_s=500) == ["e"]


@pytest.mark.parametrize("with_results", [(), ["shop.charge"]], ids=["no result", "a result"])
def test_a_stopping_worker_has_time_to_end_a_task_whose_result_would_show_that(with_results):
    qtop = Qtop()
    qtop.with_results = with_results
    qtop.hear(ONLINE, *STARTED, BUSY)
    qtop.cluster.bindings.workers.clear()
    assert qtop.hear({"type": "worker-offline"}) == ["e"] * len(with_results)
    assert qtop.lost.alerts(time.time() + 290) == []
    assert len(qtop.lost.alerts(time.time() + 310)) == len(with_results)


@pytest.mark.parametrize(("results", "followed"), [(["e"], ["next"]), ([], [])], ids=["stored", "missing"])
def test_a_task_that_has_once_left_no_result_is_not_missed_later(results, followed):
    qtop = Qtop()
    qtop.with_results, qtop.results = ["shop.charge"], results
    qtop.hear(ONLINE, *STARTED, BUSY)
    qtop.hear({"type": "task-succeeded"}, IDLE | {"processed": 1})
    qtop.hear(*(each | {"uuid": "next"} for each in STARTED))
    qtop.cluster.bindings.workers.clear()
    assert qtop.hear({"type": "worker-offline"}) == followed


def test_a_late_task_runs_on_a_stopping_worker_until_it_is_acknowledged_or_overdue():
    for after_s, held in [(10, []), (301, ["e"])]:
        qtop = Qtop()
        qtop.ask(acknowledged=False)
        qtop.cluster.bindings.workers.clear()
        qtop.cluster.workers.by_name.clear()
        assert qtop.poll(held=["e"]) == qtop.poll(held=["e"]) == ["e"]
        assert qtop.poll(after_s, held) == []


def test_a_worker_that_is_late_to_remove_its_binding_was_not_killed():
    qtop = Qtop()
    qtop.ask(acknowledged=True)
    qtop.find_it_killed()
    qtop.cluster.bindings.workers.clear()
    assert qtop.find_it_killed(after_s=1) == []


def test_a_task_that_is_acknowledged_late_is_never_lost():
    asking, listening = Qtop(), Qtop()
    asking.ask(acknowledged=False)
    assert Qtop(asking).find_it_killed() == asking.find_it_killed() == []
    listening.hear(ONLINE, *STARTED, BUSY)
    assert listening.find_it_killed(held=["e"]) == []
    assert listening.poll(after_s=5) == []  # It is back in its queue.


@pytest.mark.parametrize(
    ("error", "shown"),
    [
        ("PermissionError: refused Kq7vB2xx", "PermissionError: ***"),
        ("PermissionError(13, 'refused Kq7vB2xx')", "PermissionError: ***"),
        ("... refused Kq7vB2xx: try again", "***"),
    ],
)
def test_the_error_of_another_attempt_keeps_only_its_type(error, shown):
    def failure(task, *, is_final):
        return Failure(task=task, is_final=is_final, error=error, traceback=None, ended_at=1.0)

    memory, earlier, later = Memory(), Notes(), Notes()
    earlier.load(memory)
    earlier.save(
        memory, [failure(Task("1", "t", args="()", kwargs="{'token': 'Kq7vB2xx'}"), is_final=False)], 2
    )
    later.load(memory)
    later.apply(last := failure(Task("1"), is_final=True))
    assert last.error == shown


@pytest.mark.parametrize(
    ("code", "is_hidden"),
    [
        ("f'refused {user} using {password}'", True),
        ('"refused %s" % self.api_token', True),
        ('\n        "refused {}".format(secret)\n    ', True),
        ("f'wrong password for {user}'", False),
        ("f'expired: {token.id}'", False),
        ("f'used {tokens} of {max_tokens}'", False),
    ],
)
def test_without_arguments_an_error_that_is_made_from_a_secret_is_hidden(code, is_hidden):
    error = "OSError: Kq7vB2xx was refused by redis://bob:other@cache"
    traceback = f'  File "shop.py", line 3, in log_in\n    raise OSError({code})\n{error}\n'
    failure = Failure(task=Task("1"), is_final=True, error=error, traceback=traceback, ended_at=1.0)
    job = failure.as_job(2)
    assert (job.error, "Kq7" in job.output) == (("OSError: ***", False) if is_hidden else (error, True))
    assert "in log_in" in job.output and failure.as_job(2, reveal=True).error == error


def test_a_wait_goes_on_from_one_qtop_to_the_next_and_through_a_fetch(redis_server, monkeypatch, home):
    client, began = redis_server.client, time.time()

    def wait_at(after_s, joining=0, fetched=0):
        for number in range(joining):
            push(client, "mail", message(f"{after_s}-{number}", kwargsrepr="{'password': 'Kq7vB2xx'}"))
        if fetched:
            client.delete("unacked", "unacked_index")
            hold(client, [json.loads(client.rpop("mail", fetched)[-1])], began + after_s)
        monkeypatch.setattr(Cluster, "now", lambda _: began + after_s)
        with monitor_of(f"celery+{redis_server.url}") as monitor:
            return monitor.poll().queues[0].oldest_wait_s

    assert wait_at(0, joining=300) is None
    assert wait_at(100, joining=150) == 100
    assert wait_at(200, joining=150, fetched=250) == 200
    assert wait_at(300, fetched=200) == 200
    assert wait_at(400, fetched=150) == 200
    hold(client, [message("200-149")], began + 499)  # Its id is used again.
    assert wait_at(500) == 1
    assert not any(b"Kq7vB2xx" in file.read_bytes() for file in (home / "state").glob("**/*.db*"))


def test_a_new_qtop_learns_of_the_failures_that_a_running_one_has_heard(redis_server, watch, monkeypatch):
    monkeypatch.setattr(heard, "_SAVE_EVERY_S", 0.5)
    client, target = redis_server.client, f"celery+{redis_server.url}"
    bind(client, "mail")
    running = watch(target)
    running.poll()
    call = {"hostname": "w", "name": "shop.charge", "kwargs": "{'token': 'Kq7vB2xx'}"}
    events = [
        {"type": kind, "uuid": str(number), "exception": "OSError('no Kq7vB2xx')", **call}
        for number in range(9)
        for kind in ("task-received", "task-started", "task-failed")
    ]
    client.publish("/0.celeryev/task.multi", envelope(events))
    snapshot = eventually(
        lambda: running.poll() and (new := watch(target).poll()).alerts and new, pause_s=0.3
    )
    assert rules(snapshot) == ["failure_rate"] and "shop.charge: OSError: no ***" in snapshot.message


def test_what_another_has_heard_hides_no_newer_failure():
    memory, quiet, storm = (
        Memory(),
        Activity(60, processed=100, failed=0),
        Activity(2, processed=0, failed=50),
    )
    for now, recent, expected in [(0, quiet, quiet), (1, None, quiet), (2, storm, storm), (40, None, None)]:
        failures, queue = heard.HeardFailures(memory, now), Queue("mail", recent=recent)
        failures.exchange(queue)
        failures.save()
        assert queue.recent == expected


def test_the_search_for_where_an_earlier_qtop_left_off_is_bounded(redis_server):
    client, target = redis_server.client, f"celery+{redis_server.url}"
    queues = [f"q{number}" for number in range(20)]
    for turn in "ab":
        for queue in queues:
            client.delete(queue)
            push(client, queue, *(message(f"{turn}{n}", queue, padding="x" * 1000) for n in range(500)))
        client.config_resetstat()
        with monitor_of(target) as monitor:
            monitor.poll()
    assert client.info("stats")["total_net_output_bytes"] < 3_500_000


@pytest.mark.parametrize(
    ("heard_by_poll", "verdict"),
    [([(1, 0), (2, 0), (3, 0)], "failing"), ([(1, 0), (1, 2), (1, 5)], "ok"), ([(0, 0)], "ok")],
    ids=["a storm", "a stray one", "none"],
)
def test_a_single_look_listens_until_it_can_tell_what_a_failure_means(monkeypatch, heard_by_poll, verdict):
    monkeypatch.setattr("qtop.monitor._SECOND_POLL_AFTER_S", 0.01)
    source, left = MemorySource(), list(heard_by_poll)

    def poll():
        failed, quiet_s = left.pop(0)
        top = FailureGroup(
            cause="1", task="t", error="no", queues=[], count=failed, dead=0, last_seen_s=quiet_s
        )
        recent = Activity(6, processed=0, failed=failed)
        source.queues = [Queue("mail", pending=0, recent=recent, top_failure=top, hides_failures=True)]
        return MemorySource.poll(source)

    source.poll = poll
    with Monitor(resolve_target("celery+redis://127.0.0.1:1", Settings()), Settings(), source) as monitor:
        assert (monitor.settled_poll(600).queues[0].verdict, left) == (verdict, [])

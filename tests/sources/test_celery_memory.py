"""What qtop remembers of Celery's tasks: which were lost, and which errors hold secrets."""

import time

import pytest

from qtop.memory import Memory
from qtop.sources.systems.celery.cluster import Cluster
from qtop.sources.systems.celery.control import Replies
from qtop.sources.systems.celery.failures import Failure
from qtop.sources.systems.celery.keys import Bindings
from qtop.sources.systems.celery.lost import LostTasks
from qtop.sources.systems.celery.messages import Task
from qtop.sources.systems.celery.notes import Notes
from tests.support.celery_app import envelope

ONLINE = {"type": "worker-online", "active": 0, "processed": 0}
IDLE, BUSY = ({"type": "worker-heartbeat", "active": jobs, "processed": jobs} for jobs in (0, 1))
STARTED = ({"type": "task-received"}, {"type": "task-started"})


class Qtop:
    """It hears of the worker "w" and the task "e", and then polls."""

    def __init__(self, earlier=None):
        self.cluster, self.lost = Cluster(Bindings("", workers={"w"})), LostTasks()
        self.memory = earlier.memory if earlier else Memory()
        self.cluster.clock_offset_s = earlier.cluster.clock_offset_s if earlier else 0

    def poll(self, after_s=0, held=()):
        self.cluster.clock_offset_s += after_s
        self.lost.update(self.cluster, self.memory, set(held))
        self.lost.save(self.memory, set(held))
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

import pytest

from qtop.errors import BadInput, Refused, Unavailable, Unsupported
from qtop.model import JobFilter, QueueStatus, Summary
from tests.sources.systems import fields, monitor_of, rules
from tests.support.swarm import Swarm


def test_status_fills_the_cards_without_worker_rows(swarm, watch):
    swarm.add_task("commit", 12)
    swarm.add_task("ping", None, due_in_s=600)
    snapshot = watch(swarm.target).poll()
    assert (snapshot.workers, snapshot.summary) == (None, Summary(total=2, active=2))
    assert QueueStatus.of(snapshot) == QueueStatus(1, 1, 2, 3, "595s")
    assert fields(snapshot.queues[0], "processing", "failed", "dead") == (None, None, None)
    assert swarm.requests == ["/queue/status"]


@pytest.mark.parametrize("tasks", [0, 2])
def test_zero_workers_is_one_critical_alert(swarm, watch, tasks):
    swarm.status["workers"] = 0
    for number in range(tasks):
        swarm.add_task("commit", number)
    snapshot = watch(swarm.target).poll()
    assert (snapshot.status, rules(snapshot)) == ("critical", ["no_workers"])


@pytest.mark.parametrize(
    ("error", "ending"), [(True, "fails"), ("Trigger missing", "fails: Trigger missing")]
)
def test_a_ping_error_is_an_alert(swarm, watch, error, ending):
    swarm.status["pingError"] = error
    assert watch(swarm.target).poll().message.endswith(ending)


def test_a_backlog_that_never_moves_raises_wait_until_it_does(swarm, qtop, home):
    (home / "config.toml").write_text("[alerts]\nwait = 0.05")
    swarm.add_task("commit", 1)
    first = qtop("check", "--target", swarm.target)
    swarm.add_task("commit", 2)
    second = qtop("check", "--target", swarm.target)
    swarm.tasks.popitem()
    third = qtop("check", "--target", swarm.target)
    assert [each.returncode for each in (first, second, third)] == [1, 1, 0]
    assert "no job seen to start" in second.stdout


def test_tasks_are_aged_by_the_servers_clock(swarm, watch):
    monitor = watch(swarm.target)
    assert monitor.jobs(JobFilter()).jobs == []
    swarm.clock_offset_s = -7200
    later = swarm.add_task("review", 3, due_in_s=600, data={"user": "ann"})
    due = swarm.add_task("commit", "12", due_in_s=-90)
    swarm.tasks["taken"] = False
    first, second = monitor.jobs(JobFilter()).jobs
    assert fields(first, "id", "task", "args", "state") == (due, "commit", ["12"], "pending")
    assert fields(second, "id", "kwargs", "state") == (later, {"user": "ann"}, "scheduled")
    assert (first.age_s, second.age_s) == pytest.approx((90, -600), abs=10)


def test_an_old_release_cannot_list_tasks(swarm, watch):
    swarm.lists_tasks = False
    with pytest.raises(Unsupported, match="This release"):
        watch(swarm.target).jobs(JobFilter())


@pytest.mark.parametrize(
    ("action", "path"),
    [("start_worker", "/queue/worker"), ("start_temporary_worker", "/queue/worker?retire=1")],
)
def test_a_worker_starts_only_when_confirmed_and_below_the_maximum(swarm, watch, action, path):
    monitor = watch(swarm.target)
    plan = monitor.plan(action)
    assert swarm.status["workers"] == 2
    assert monitor.perform(plan).done == 1
    assert "maximum" in monitor.perform(plan).message
    assert [request for request in swarm.requests if "worker" in request] == [path]


def test_a_missing_label_is_explained_and_not_followed(swarm, stack, watch):
    labelled = stack.enter_context(Swarm("main"))
    with pytest.raises(Unavailable, match="several Perforce servers"):
        watch(labelled.origin).poll()
    assert watch(labelled.target).poll().summary.active == 2
    assert labelled.requests == ["/queue/status", "/main/queue/status"]


def test_a_wrong_or_missing_login_is_named(swarm, watch, monkeypatch):
    monkeypatch.setenv("QTOP_TOKEN", "expired")
    with pytest.raises(Refused, match="refused the password or ticket"):
        watch(swarm.target).poll()
    with pytest.raises(BadInput, match="names no user"):
        monitor_of(swarm.target.replace("admin@", ""))

"""A job runs the function and the arguments that it was given, and "processed" means that its body ran."""

import subprocess
import sys

import pytest

from qtop import QtopError
from tests.support import eventually

MARK = "from tests.support.tasks import mark\n"


def refund(parameters):
    body = "mark('ran', 'refund', sorted(locals().items()))"
    return f"{MARK}@engine.task(retries=0)\ndef refund({parameters}): {body}"


@pytest.mark.parametrize(
    ("deployed", "by_keyword", "by_position"),
    [
        ("cents, order_id", "[('cents', 5000), ('order_id', 7)]", "[('cents', 5000), ('order_id', 7)]"),
        ("order_id, note='', cents=0", *["[('cents', 5000), ('note', ''), ('order_id', 7)]"] * 2),
        ("order, amount", None, "[('amount', 5000), ('order', 7)]"),
        ("cents, order", None, None),
    ],
)
def test_arguments_reach_their_own_parameters_after_a_deploy(local, qtop, deployed, by_keyword, by_position):
    local.deploy(refund("order_id, cents"))
    task = local.import_shop().refund
    jobs = [task.enqueue(order_id=7, cents=5000), task.enqueue(7, 5000)]
    local.deploy(refund(deployed))
    qtop("run", "shop")
    assert [ran for _, ran in local.journal("ran")] == [each for each in (by_keyword, by_position) if each]
    assert [local.job(job).state for job in jobs] == [
        "processed" if each else "dead" for each in (by_keyword, by_position)
    ]


DECORATED = f"""{MARK}import functools
def with_db(function):
    return functools.wraps(function)(lambda *args, **kwargs: function("db", *args, **kwargs))
@engine.task(retries=0)
@with_db
def refund(db, PARAMETERS): mark("ran", "refund", [order_id, cents])
"""


@pytest.mark.parametrize(
    ("deployed", "runs"), [("cents, order_id, token=None", 1), ("order_id, cents, token=None, more=0", 2)]
)
def test_a_decorated_task_fails_rather_than_guess(local, qtop, deployed, runs):
    local.deploy(DECORATED.replace("PARAMETERS", "order_id, cents, token=None"))
    task = local.import_shop().refund
    task.enqueue(order_id=7, cents=5000), task.enqueue(7, 5000)
    local.deploy(DECORATED.replace("PARAMETERS", deployed))
    assert ("parameters have moved" in qtop("run", "shop").stderr) == (runs == 1)
    assert local.journal("ran") == [("refund", "[7, 5000]")] * runs


def test_equal_requests_still_merge_after_a_parameter_is_added(local):
    jobs = set()
    for parameters in ("site", "site, force=False"):
        local.deploy(f"@engine.task(coalesce=True)\ndef rebuild({parameters}): pass")
        jobs.add(local.import_shop().rebuild.enqueue(site="a"))
    assert len(jobs) == 1


def test_a_module_is_not_mistaken_for_one_of_its_name_in_a_package(local, qtop):
    for path in ("tasks.py", "billing/tasks.py"):
        local.deploy("@engine.task\ndef sync(): pass", path)
    local.import_shop("tasks").sync.enqueue()
    assert "No known processor for 'tasks.sync'" in qtop("run", "billing.tasks").stderr


@pytest.mark.parametrize("options", ["", "coalesce=True"])
def test_a_job_never_runs_another_function_of_its_name(fleet, qtop, options):
    for app in ("billing", "crm"):
        fleet.deploy(
            f"{MARK}@engine.task({options})\ndef sync():\n    mark('ran', '{app}', '-')", f"{app}/tasks.py"
        )
    theirs, ours = (fleet.import_shop(f"{app}.tasks").sync.enqueue() for app in ("crm", "billing"))
    assert "1 job not run: No known processor for 'crm.tasks.sync'" in qtop("run", "billing.tasks").stderr
    fleet.work("billing.tasks", name="billing")
    assert (fleet.job(ours).state, fleet.journal("ran")) == ("processed", [("billing", "-")])
    eventually(lambda: "no worker knows task 'crm.tasks.sync'" in fleet.poll().message)
    fleet.work("crm.tasks", name="crm")
    fleet.until(theirs, "processed")
    assert "in billing.tasks and crm.tasks" in qtop("queue", "sync").stderr
    with pytest.raises(QtopError, match="different functions named 'sync'"):
        fleet.engine.enqueue("sync")


def test_a_command_and_a_function_of_one_name_are_different_tasks(local):
    local.engine.task(name="backup")(print).enqueue()
    local.configure({"backup": {"command": ["true"]}})
    local.work()
    local.until(local.engine.enqueue("backup"), "processed")
    assert local.job(1).state == "pending"


@pytest.mark.parametrize("start", [["shop/tasks.py"], ["-m", "shop.tasks"]])
@pytest.mark.parametrize("app", ["shop.tasks", "shop/tasks.py"])
@pytest.mark.parametrize("is_regular_package", [True, False])
def test_a_script_enqueues_for_its_own_module(local, qtop, start, app, is_regular_package):
    local.deploy("@engine.task\ndef send(): pass\nif __name__ == '__main__': send.enqueue()", "shop/tasks.py")
    if is_regular_package:
        (local.folder / "shop/__init__.py").touch()
    subprocess.run([sys.executable, *start], cwd=local.folder, check=True)
    assert qtop("run", app).returncode == 0 and local.counts() == {"processed": 1}


def test_a_name_given_by_hand_follows_a_function_that_has_moved(local, qtop):
    local.deploy("@engine.task\ndef send(): pass", "old.py")
    local.deploy("@engine.task(name='send')\ndef send(): pass", "new.py")
    local.import_shop("old").send.enqueue()
    assert qtop("run", "new").returncode == 0 and local.counts() == {"processed": 1}


@pytest.mark.parametrize(
    "wrapper",
    [
        "def wrapper(): return function()",
        "async def wrapper(): return function()",
        "def wrapper(): return ThreadPoolExecutor().submit(function)",
    ],
)
def test_a_decorator_cannot_leave_the_body_unrun(local, qtop, wrapper):
    bodies = {
        "plain": "def plain(): time.sleep(0.05); mark('ran', 'plain', '-')",
        "generator": "def generator(): yield; mark('ran', 'generator', '-')",
        "coroutine": "async def coroutine(): mark('ran', 'coroutine', '-')",
        "both": "async def both(): yield; mark('ran', 'both', '-')",
        "failing": "def failing(): yield; raise ValueError('late')",
    }
    head = f"""{MARK}import functools, time
from concurrent.futures import ThreadPoolExecutor
def traced(function):
    @functools.wraps(function)
    {wrapper}
    return wrapper
"""
    local.deploy(head + "".join(f"@engine.task(retries=0)\n@traced\n{body}\n" for body in bodies.values()))
    shop = local.import_shop()
    jobs = [getattr(shop, name).enqueue() for name in bodies]
    qtop("run", "shop")
    assert [name for name, _ in local.journal("ran")] == list(bodies)[:-1]
    assert local.job(jobs[-1]).error == "ValueError: late"

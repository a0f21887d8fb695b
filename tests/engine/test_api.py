"""What a producer's mistakes cost: a clear error at enqueue, and nothing stored."""

import collections
import datetime
import enum
import subprocess
import sys

import pytest

from qtop import Engine, QtopError
from qtop.config.task_options import TaskKeywords, TaskOptions


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    "value",
    [
        datetime.date(2027, 1, 1),
        {1, 2},
        b"bytes",
        float("nan"),
        {1: "key"},
        object(),
        "\ud800",
        nested(100_000),
        enum.StrEnum("Plan", "PRO").PRO,
        enum.IntEnum("Level", "HIGH").HIGH,
        {enum.StrEnum("Key", "A").A: 1},
        collections.namedtuple("Point", "x y")(1, 2),
        collections.defaultdict(list),
        collections.Counter("aab"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_arguments_that_are_not_json_fail_at_enqueue(local, value):
    for attempt in (
        lambda: local.tasks.job.enqueue([value]),
        lambda: local.tasks.job.enqueue_many([(1,), (value,)]),
    ):
        with pytest.raises(QtopError, match="arguments of 'job' are not JSON"):
            attempt()
    assert not local.counts()


def test_json_arguments_arrive_as_sent(fleet):
    value = {"text": 'é\n"\\\0', "big": 2**70, "tiny": 1e-300, "none": None, "pair": (1, True)}
    jobs = [fleet.tasks.job.enqueue(value), *fleet.tasks.job.enqueue_many([[value], [value]])]
    assert [fleet.job(job).args for job in jobs] == [[value | {"pair": [1, True]}]] * 3


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda tasks: tasks.job.enqueue("x" * 5_000_000), "the limit is 4 MiB"),
        (lambda tasks: tasks.job.enqueue_many([("a",), ("x" * 5_000_000,)]), "the limit is 4 MiB"),
        (lambda tasks: tasks.job.enqueue(), "at least 1 argument, not 0"),
        (lambda tasks: tasks.add.enqueue(1, c=2), "Wrong arguments for 'add'"),
        (lambda tasks: tasks.job.enqueue_many(["ab", "cd"]), "a tuple of arguments for each job"),
        (lambda tasks: tasks.add.enqueue_many([(1, 2), (1,)]), "takes 2 arguments, not 1"),
        (lambda tasks: tasks.job.schedule("soon", "a"), "not a duration"),
        (lambda tasks: tasks.job.schedule(float("nan"), "a"), "not a duration"),
        (lambda tasks: tasks.job.schedule("0230", "a"), "could be a time of day"),
        (lambda tasks: tasks.job.schedule(1798941006, "a"), "looks like a point in time"),
        (lambda tasks: tasks.job.schedule("1798941006000", "a"), "looks like a point in time"),
        (lambda tasks: tasks.job.schedule(-1798941006.5, "a"), "looks like a point in time"),
        (
            lambda tasks: tasks.job.engine.enqueue("jbo"),
            r"No known processor for 'jbo'\. Did you mean 'job'\?",
        ),
    ],
)
def test_a_bad_call_names_its_cause(local, attempt, cause):
    with pytest.raises(QtopError, match=cause):
        attempt(local.tasks)
    assert not local.counts()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"queue": "q" * 256}, "longer than 255"),
        ({"queue": ""}, "not a queue name"),
        ({"retries": -1}, "whole number"),
        ({"timeout": "soon"}, "timeout: 'soon' is not a duration"),
        ({"retry": 1}, "Did you mean 'retries'"),
        ({"debounce": 5, "coalesce": False}, "coalesce cannot be off"),
    ],
)
def test_a_bad_option_fails_where_the_task_is_defined(options, cause):
    with pytest.raises(QtopError, match=cause):
        Engine().task(**options)(lambda: None)


def test_a_moment_that_has_passed_is_due_now(local):
    for delay in (-0.01, datetime.timedelta(minutes=-5)):
        assert local.job(local.tasks.noop.schedule(delay)).state == "pending"


def test_type_checkers_know_every_option():
    assert set(TaskKeywords.__annotations__) == set(TaskOptions.__struct_fields__)


def test_equal_calls_coalesce_however_they_are_spelled(local):
    enqueue = local.tasks.coalescing.enqueue
    assert enqueue({"a": 1, "b": 2}) == enqueue(name={"b": 2, "a": 1}) != enqueue({"a": 1})


def test_a_task_can_still_be_called_and_nothing_connects_until_needed(tmp_path):
    double = Engine(tmp_path / "jobs.db").task(lambda number: 2 * number)
    assert double(4) == 8 and not (tmp_path / "jobs.db").exists()
    assert double.enqueue_many([]) == []


def test_mypy_checks_the_arguments(tmp_path):
    (tmp_path / "shop.py").write_text(
        "from qtop import Engine\n@Engine().task(queue='mail')\ndef send(to: str) -> None: ...\n"
        "send.enqueue('a')\nsend.enqueue(1)\nsend.schedule(5, too='a')\n"
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--no-error-summary", "shop.py"]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.splitlines()
    assert [line.split(":")[1] for line in lines if ": error:" in line] == ["5", "6"]

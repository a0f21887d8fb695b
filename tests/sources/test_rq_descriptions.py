"""RQ describes a call as text. Its plain arguments are read back as values, and the rest stays legible."""

import pytest
from rq.utils import get_call_string

from qtop.model import Job
from qtop.sources.systems.rq.descriptions import parse_call
from qtop_tui.format import arguments


@pytest.mark.parametrize(
    "value",
    [
        "",
        "it's",
        'a "b", c',
        "x" * 73,
        -2.5,
        None,
        [],
        {"n": 1, "to": ["it's", "None"], "ok": True},
        [[1], [2]],
    ],
)
def test_a_plain_argument_is_read_back(value):
    call = parse_call(get_call_string("mail.send", [value, 1], {"body": value}, max_length=75))
    assert (call.task, call.args, call.kwargs) == ("mail.send", [value, 1], {"body": value})


@pytest.mark.parametrize(
    "rest",
    ["{1: 'a'}, 2", "[<User 1>]", "{'a': 'b...", r"['a\n']", r'"\ud800"', "[" * 5000, "1 + 1", "9" * 99],
)
def test_any_other_argument_stays_text(rest):
    assert parse_call(f"f(1, {rest})").args == [1, rest]


def test_listed_arguments_are_quoted_without_escapes():
    call = parse_call("f({'n': 1}, 'a b', {'at': date(2027, 1, 1)})")
    job = Job(id=1, task=call.task, args=call.args, queue="q", state="pending")
    assert arguments(job) == """{"n":1} 'a b' "{'at': date(2027, 1, 1)}\""""

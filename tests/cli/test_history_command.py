"""`qtop history`, on real stores."""

import json

import pytest

from tests.support import eventually
from tests.support.swarm import TICKET, Swarm


def test_it_gives_rows_and_charts_of_what_workers_did(fleet, qtop):
    fleet.work()
    qtop("queue", "noop", "noop", "sleep 0")
    fleet.until_counts(processed=3)
    fleet.act("pause", "default")

    def rows(*options):
        return json.loads(qtop("history", "--json", *options).stdout)

    assert sum(row["processed"] or 0 for row in rows()) == 3
    assert sum(row["processed"] or 0 for row in rows("--task", "noop", "--since", "10m")) == 2
    assert rows("--until", "2h") == []

    eventually(lambda: any(row["run_p50_s"] for row in rows()))
    drawn = qtop("history", "--queue", "default", env={"LC_ALL": "C", "COLUMNS": "80"}).stdout
    assert all(word in drawn for word in ("History of queue default", "Backlog", "p95", "pause")), drawn
    assert drawn.isascii() and "\x1b" not in drawn and "?" not in drawn


@pytest.mark.parametrize(
    ("options", "error"),
    [
        (["--since", "lunch"], "'lunch' is not a time"),
        (["--since", "1h", "--until", "2h"], "is after the end"),
        (["--queue", "defualt"], "Did you mean 'default'?"),
    ],
)
def test_bad_input_is_named(local, qtop, options, error):
    local.tasks.noop.enqueue()
    result = qtop("history", *options)
    assert result.returncode == 1 and error in result.stderr


def test_with_nothing_recorded_it_says_who_records(local, qtop):
    assert "The engine records while `qtop work` runs" in qtop("history").stdout


def test_an_attached_system_that_is_down_still_has_its_history(qtop):
    options = {"env": {"QTOP_TOKEN": TICKET}}
    with Swarm() as swarm:
        swarm.add_task("commit", "1")
        (queue,) = json.loads(qtop("queues", "--json", "--target", swarm.target, **options).stdout)
        asking = ("history", "--json", "--queue", queue["name"], "--target", swarm.target)
        assert json.loads(qtop(*asking, **options).stdout)[0]["pending"] == 1
    down = qtop(*asking, **options)
    assert json.loads(down.stdout)[0]["pending"] == 1 and "Note: " in down.stderr

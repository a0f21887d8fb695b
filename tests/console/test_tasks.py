"""The Tasks screen."""

import pytest

from qtop.model import JobRequest
from qtop.text import timestamp
from tests.console.scripted_past import SourceWithPast, at, task
from tests.support import QTOP
from tests.support.terminal import ENTER, Terminal

pytestmark = pytest.mark.anyio


@pytest.fixture
def source():
    return SourceWithPast()


async def test_troubled_tasks_come_first_and_are_marked(console):
    async with console() as user:
        await user.press("6")
        await user.sees("✖ 1 failing", "▲ 1 slow", "✖ charge", "▲ render", " 1h")
        assert user.text.index("✖ charge") < user.text.index("▲ render") < user.text.index("send")
        assert "300ms→7.0s" in user.line("▲ render")
        assert all(part in user.line("send") for part in ("2m ago", "in 29m", "1.2M"))
        await user.press("/", *"slow", "enter")
        await user.sees("Showing 1 of 3 tasks", "Its latest runs took 7.0s")


async def test_a_task_that_failed_in_the_night_comes_before_the_healthy(console, source):
    times = {"last_success_at": timestamp(at("15:58:00")), "next_run_at": timestamp(at("15:59:59"))}
    source.known_tasks = [
        task("fine", **times),
        task("hit", last_failure_at=timestamp(at("09:00:00")), **times),
    ]
    async with console() as user:
        await user.press("6")
        await user.sees("▌  hit")
        assert " due " in user.line("fine")


@pytest.mark.parametrize(
    ("key", "text"), [("h", "History  task charge"), ("enter", "task charge"), ("l", "gateway timed out")]
)
async def test_a_task_leads_to_its_history_its_jobs_and_its_output(console, key, text):
    async with console() as user:
        await user.press("6")
        await user.sees("3 tasks")
        await user.press(key)
        await user.sees(text)


async def test_a_refused_request_keeps_the_dialog_open_to_be_put_right(console, source):
    async with console() as user:
        await user.press("6")
        await user.sees("n queue it")
        await user.press("n", *"q 'b $c", "enter")
        await user.sees("no closing quotation")
        await user.press(*"' d", "enter")
        await user.sees("It takes at most 2 arguments.")
        await user.press("backspace", "enter", "enter")
        await user.sees("Queued charge as job 17.")
        assert source.requests == [JobRequest("charge", ["q", "b $c"])]


async def test_read_only_queues_nothing(console, source):
    async with console(read_only=True) as user:
        await user.press("6")
        await user.sees("3 tasks")
        assert "queue it" not in user.text
        await user.press("n")
        await user.sees("Cannot add jobs: jobs.db is open read-only.")


async def test_trends_are_read_only_for_the_tasks_in_view(console, source):
    source.known_tasks = [task(f"task{number:04}", run_p50_s=1) for number in range(5000)]
    async with console() as user:
        await user.press("6")
        await user.sees("5,000 tasks")
        await user.press("G")
        await user.until(lambda: source.trends_asked and "task4999" in source.trends_asked[-1])
        assert max(map(len, source.trends_asked)) < 24


def test_a_real_task_is_queued_run_and_charted_in_ascii(local):
    local.configure({"idle": {"command": ["true"]}})
    local.work()
    with Terminal(QTOP, "--interval", 500, env={"LANG": "C"}) as terminal:
        terminal.wait_for("Live")
        terminal.send("6")
        terminal.wait_for("1 from your settings, unused here")
        terminal.send(f"/sleep{ENTER}")
        terminal.wait_for("Showing 1 of")
        terminal.send(f"n0.01{ENTER}")
        terminal.wait_for("Queued sleep as job 1.", "1 done")
        terminal.send("h")
        terminal.wait_for("task sleep", "Backlog", "Workers")
        assert terminal.output.isascii() and "??" not in terminal.text

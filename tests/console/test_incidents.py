"""The Queues, Failures and Alerts screens, and the way from the headline to the fix."""

import pytest
from msgspec.structs import replace

from qtop.model import Activity, Queue
from tests.console.driving import User, console_app
from tests.console.scripted import pending_job, worker

pytestmark = pytest.mark.anyio


async def test_the_headline_leads_to_the_queue_and_on_to_its_jobs(console):
    async with console() as user:
        await user.sees("✖ reports: no workers, 12 pending, oldest 4m", "+2 more")
        await user.press("!")
        await user.sees("▌reports", "Top tasks   render 12", "3 of 4")
        await user.press("enter")
        await user.sees("queue reports", "12 jobs")


async def test_dead_jobs_lead_to_their_group_which_is_retried_whole(console, source):
    source.stored = source.stored[3::-1]
    async with console() as user:
        await user.press("!")
        await user.sees("╭─ charge")
        await user.press("t")
        await user.sees("Retry 3 jobs?")
        await user.press("y")
        await user.sees("Retried 3 jobs.", "1 failure group")
        assert source.performed == [("retry", ["3", "2", "1"])]


async def test_a_stale_worker_is_brought_to_the_top(console, source):
    source.stored = []
    async with console() as user:
        await user.press("4", "!")
        await user.sees("▲ 1 stale worker", "▌reports-2")


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        (["2", "enter", "enter"], "Job 5 · render"),
        (["4", "enter"], "3 jobs"),
        (["5", "j", "enter", "enter"], "3 jobs"),
        (["3", "f", *"dead", "enter", "enter"], "Job 1 · charge"),
        (["3", "f", *"running", "enter"], "No jobs match"),
    ],
)
async def test_an_enter_typed_straight_after_a_switch_of_screen_is_not_lost(console, keys, text):
    async with console() as user:
        await user.press(*keys)
        await user.sees(text)


async def test_a_search_on_alerts_covers_the_whole_log(console, source):
    failure = replace(source.log[0], action="command", message="backup failed: disk full")
    source.log = [replace(source.log[0], message=f"run {n} was fine") for n in range(210)] + [failure]
    async with console() as user:
        await user.press("5")
        await user.sees("200 recent events")
        await user.press("/", *"disk")
        await user.sees("backup failed: disk full", "1 found")
        await user.press("x")
        await user.sees("No alert or log entry matches 'diskx'")
        await user.press("escape")
        await user.sees("200 recent events", "run 0 was fine")


async def test_a_missing_store_is_not_live_and_the_console_says_how_to_make_one():
    async with console_app(None, target=None).run_test(size=(80, 24)) as pilot:
        user = User(pilot)
        for tab in "1234":
            await user.press(tab)
            await user.sees("✖ No store", "There is no store yet", "qtop work")
            assert "Live" not in user.text and "Total" not in user.text


async def test_one_key_clears_every_stale_worker(console, source):
    source.workers.append(worker("reports-3", "stale"))
    async with console(ready="U clear stale") as user:
        await user.press("U")
        await user.sees("Unregister 2 workers?", "reports-2, reports-3")
        await user.press("y")
        await user.sees("Unregistered 2 workers.", "3 workers")
        await user.press("U")
        await user.sees("No worker is stale.")


async def test_a_group_opens_its_jobs(console):
    async with console() as user:
        await user.press("4")
        await user.sees("550 no such user")
        await user.press("j", "enter")
        await user.sees("send: 550 no such user", "1 job ")


async def test_a_pause_stands_out_from_all_clear_and_says_who(console, source):
    source.workers, source.stored = [worker("one")], [pending_job(1, "mail")]
    source.workers[0].active_jobs = None
    source.paused = {"mail"}
    async with console() as user:
        await user.sees("◆ mail: paused by ana@ops1 2m ago")
        await user.press("!")
        await user.sees("by ana@ops1 at 2027-01-02 16:00:00 UTC", "R resume queue")
        await user.press("R")
        await user.sees("Resumed queue mail.", "P pause queue")
        await user.press("P")
        await user.sees("Pause queue mail?")


@pytest.mark.parametrize(("key", "action"), [("w", "start_worker"), ("W", "start_temporary_worker")])
async def test_starting_a_worker_is_confirmed(console, source, key, action):
    async with console() as user:
        await user.press("2", key)
        await user.sees(f"This is what {action} does here.")
        assert source.performed == []
        await user.press("y")
        await user.sees("Started a")
        assert source.performed == [(action, [])]


async def test_alerts_come_before_the_log_and_lead_to_their_subject(console):
    async with console() as user:
        await user.press("5")
        await user.sees("3 alerts firing", "Retried 12 jobs.")
        assert user.text.index("1 stale worker") < user.text.index("Retried 12 jobs.")
        await user.press("j", "j", "enter")
        await user.sees("▌reports-2")


async def test_what_a_source_cannot_do_is_said_and_not_hinted(console, source):
    source.abilities, source.actions = {"workers"}, {}
    async with console() as user:
        assert "nregister" not in user.text
        await user.press("u")
        await user.sees("Unregister is not available on The scripted system.")
        for key, text in (
            ("3", "does not list jobs"),
            ("4", "does not list failure"),
            ("6", "does not list tasks"),
        ):
            await user.press(key)
            await user.sees(text)


async def test_with_no_workers_the_first_screen_starts_one(console, source):
    source.workers = []
    async with console(ready="Or press w") as user:
        await user.press("w")
        await user.sees("Start a worker?")
        await user.press("y")
        await user.sees("Started a")
        assert source.performed == [("start_worker", [])]


async def test_a_failure_rate_whose_jobs_are_gone_leads_to_the_queue(console, source):
    calm = Queue("mail", pending=0, failed=0, dead=0, recent=Activity(60, 60, 0, 60, 0))
    source.workers, source.stored, poll = [worker("one")], [], source.poll
    source.poll = lambda: replace(poll(), queues=[calm])
    async with console() as user:
        await user.press("!")
        await user.sees("Due Tasks", "▌mail")


async def test_the_two_answers_to_a_cancel_differ(console, source):
    source.stored = [pending_job(1)]
    async with console() as user:
        await user.press("3")
        await user.sees("1 job ")
        await user.press("c")
        await user.sees("n Go back", "y Cancel")

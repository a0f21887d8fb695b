"""The Queues, Failures and Alerts screens, and the way from the headline to the fix."""

import pytest
from msgspec.structs import replace

from qtop.model import Activity, Queue
from tests.console.scripted import pending_job, worker

pytestmark = pytest.mark.anyio


async def test_the_headline_leads_to_the_queue_and_on_to_its_jobs(console):
    async with console() as user:
        await user.sees("✖ reports: no workers, 12 pending, oldest 4m", "+2 more")
        await user.press("!")
        await user.sees("▌reports", "Top tasks   render 12", "3 of 4", "595s")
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
        for key, text in (("3", "does not list jobs"), ("4", "does not list failure"), ("5", "keeps no log")):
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

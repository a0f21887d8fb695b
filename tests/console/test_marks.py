import pytest

from tests.console.scripted import dead_job, pending_job

pytestmark = pytest.mark.anyio


async def open_jobs(user):
    await user.press("3")
    await user.sees("16 jobs")


async def test_an_action_takes_the_marked_rows_and_always_names_them_first(console, source):
    async with console() as user:
        await open_jobs(user)
        await user.press(" ", " ", " ", "k", "k", " ", "G", "t")
        await user.sees("Retry 2 jobs?", "2 marked jobs:", "1  dead  charge", "3  dead  charge")
        await user.press("n")
        await user.sees("2 marked", "✔1 ", "✔3 ")
        await user.press("t")
        await user.sees("Retry 2 jobs?")
        await user.press("y")
        await user.sees("Retried 2 jobs.")
        assert source.performed == [("retry", ["1", "3"])]
        assert "marked" not in user.text


async def test_every_marked_row_can_be_seen_in_the_question(console):
    async with console() as user:
        await open_jobs(user)
        await user.press(*" " * 16, "d")
        await user.sees("Discard 16 jobs?", "scroll the list", "y Discard")
        await user.press("j", "j")
        await user.sees("16  pending  render report-16")


async def test_a_row_that_leaves_the_list_loses_its_mark(console, source):
    async with console(ready="mailer-2") as user:
        await user.press(" ", " ", "/", *"mailer", "enter")
        await user.sees("Unmarked 1 worker that left the list.", "1 marked")
        await user.press("u")
        await user.sees("1 marked worker:", "mailer-1  active")
        await user.press("y")
        await user.sees("Unregistered")
        assert source.performed == [("unregister", ["app1:4242:mailer-1"])]


async def test_marks_hold_the_list_of_jobs_until_esc_clears_them(console, source):
    async with console() as user:
        await open_jobs(user)
        await user.press(" ")
        source.stored = [*map(pending_job, range(100, 400)), dead_job(1)]
        polls = source.polls
        user.app.main.poller.refresh()
        await user.until(lambda: source.polls > polls)
        await user.press("D")
        await user.sees("Discard 301 jobs?", "Not just the marked rows.")
        await user.press("n")
        await user.sees("✔1 ", "list held")
        await user.press("escape")
        await user.stops_seeing("marked")


async def test_marked_failure_groups_stand_for_their_jobs(console, source):
    async with console() as user:
        await user.press("4")
        await user.sees("2 failure groups")
        await user.press(" ", " ", "d")
        await user.sees("Discard 4 jobs?", "2 marked failure groups:", "3 × charge", "1 × send")
        await user.press("y")
        await user.sees("Discarded 4 jobs.")


async def test_y_copies_the_id_or_those_of_the_marked_rows(console):
    async with console(ready="mailer-2") as user:
        await user.press("y")
        await user.sees("Copied app1:4242:billing-1")
        assert user.app.clipboard == "app1:4242:billing-1"
        await open_jobs(user)
        await user.press(" ", "j", " ", "y")
        await user.sees("Copied 2 ids")
        assert user.app.clipboard == "1 3"

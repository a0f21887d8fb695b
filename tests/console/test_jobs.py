import threading

import pytest
from msgspec.structs import replace

from qtop.errors import Unavailable
from qtop.model import Run
from qtop_tui.console.views import acting
from tests.console.scripted import NOW, dead_job, pending_job

pytestmark = pytest.mark.anyio


async def test_state_queue_and_search_narrow_the_list(console):
    async with console() as user:
        await user.press("3", "f")
        await user.sees("any state")
        await user.press(*"pend", "enter")
        await user.sees("12 jobs")
        await user.press("/", *"report-1", "enter")
        await user.sees("7 jobs")
        await user.press("F", *"bill", "enter")
        await user.sees("No jobs match")
        await user.press("escape", "escape")
        await user.sees("16 jobs")


async def test_a_search_typed_in_one_burst_triggers_no_action(console, source):
    async with console() as user:
        await user.press("3")
        await user.sees("16 jobs")
        await user.press("/", *"tdyq", "enter")
        await user.sees("/ tdyq")
        assert source.performed == []


async def test_pages_are_fetched_as_the_cursor_nears_them(console, source):
    source.stored = [pending_job(number) for number in range(1, 1001)]
    async with console() as user:
        await user.press("3")
        await user.sees("200 of 1,000 jobs")
        for loaded in ("400 of", "600 of", "800 of", " 1,000 jobs"):
            await user.press("G")
            await user.until(lambda loaded=loaded: user.line("1,000 jobs").strip().startswith(loaded.strip()))
        await user.press("G")
        await user.sees("▌1000")
        assert source.pages_read == 5
        source.stored[-1] = dead_job(1000)
        await user.press("r")
        await user.sees("▌1000 dead")
        assert source.pages_read <= 7


async def test_the_top_of_the_list_keeps_up_with_new_jobs_until_the_cursor_moves(console, source):
    async with console() as user:
        await user.press("3")
        await user.sees("16 jobs")
        source.stored.insert(0, pending_job(98))
        await user.press("r")
        await user.sees("▌98")
        await user.press("j")
        await user.sees("▌1 ")
        source.stored.insert(0, pending_job(99))
        await user.press("r")
        await user.sees("18 jobs", "▌1 ")


async def test_secrets_show_only_on_request_and_only_for_that_job(console):
    async with console() as user:
        await user.press("3")
        await user.sees("16 jobs")
        await user.press("enter")
        await user.sees('api_token="***"', "Traceback (most recent call last):")
        await user.press("v")
        await user.sees('api_token="hunter2-secret"', "secrets shown")
        await user.press("j")
        await user.sees('order=2, api_token="***"', "Traceback")
        assert "hunter2" not in user.text


async def test_the_job_being_read_stays_while_the_list_moves_on(console, source):
    async with console(interval_ms=500) as user:
        await user.press("3")
        await user.sees("16 jobs")
        await user.press("enter")
        await user.sees("Traceback")
        del source.stored[0]
        await user.sees("Job 1 · charge", "No job 1.")


async def test_a_long_traceback_scrolls(console, source):
    source.stored = [dead_job(1, output="\n".join(f"frame {number}" for number in range(20)))]
    async with console() as user:
        await user.press("3")
        await user.sees("1 job ")
        await user.press("enter")
        await user.sees("frame 0", "J/K scroll")
        await user.press(*"JJJJ")
        await user.sees("frame 19")


async def test_retrying_one_job_does_not_ask_but_discarding_does(console, source):
    async with console() as user:
        await user.press("3")
        await user.sees("16 jobs")
        await user.press("t")
        await user.sees("Retried job 1 (charge).")
        await user.press("j", "d")
        await user.sees("Discard job 2 (charge)?")
        assert source.performed == [("retry", ["1"])]


async def test_a_bulk_action_shows_progress(console, source):
    source.stored = [dead_job(number, queue="bulk", state="cancelled") for number in range(2500)]
    perform, go_on = source.perform, threading.Event()
    source.perform = lambda *step: (not source.performed or go_on.wait()) and perform(*step)
    async with console() as user:
        await user.press("3", "D")
        await user.sees("Discard 2,500 jobs?", "No filter is set")
        await user.press("y")
        await user.sees("2,000 of 2,500")
        go_on.set()
        await user.sees("Discarded 2,500 jobs.", "No jobs")


async def test_a_yes_before_the_count_is_known_is_not_taken(console, source):
    job_ids, counted = source.job_ids, threading.Event()
    source.job_ids = lambda wanted: counted.wait() and job_ids(wanted)
    async with console() as user:
        await user.press("3", "D", "y")
        await user.sees("Working out")
        counted.set()
        await user.sees("Discard 16 jobs?")
        assert source.performed == []


async def test_a_bulk_action_with_nothing_to_do_says_so(console, source):
    source.stored = [pending_job(1)]
    async with console() as user:
        await user.press("3", "T")
        await user.sees("No matching job is in a state to retry.")


async def test_faults_in_listing_and_acting_are_shown(console, source):
    def fail(*arguments):
        raise Unavailable("The store is locked.")

    source.jobs = source.perform = fail
    async with console() as user:
        await user.press("3")
        await user.sees("The store is locked.", "Press r to retry.")
        await user.press("1", "u", "y")
        await user.sees("✖ The store is locked.")


async def test_a_term_is_hinted_at_and_is_an_error_only_once_it_is_finished(console):
    async with console() as user:
        await user.press("3", "/")
        await user.sees("state:dead queue:mail task:send* worker:NAME since:02:30")
        await user.press(*"report-1 state:pe")
        await user.sees("esc clear pending", "7 jobs")
        await user.press("enter")
        await user.sees("'pe' is not a state.", "terms such as")
        await user.press("/", *"nding", "enter")
        await user.sees("7 jobs", "/ report-1 state:pending")


async def test_a_scheduled_job_can_be_run_now(console, source):
    source.stored = [replace(pending_job(1), state="scheduled")]
    async with console() as user:
        await user.press("3")
        await user.sees("n run now")
        await user.press("n")
        await user.sees("Brought forward job 1 (render).")
        assert source.performed == [("run_now", ["1"])]


async def test_details_show_how_each_attempt_ended(console, source):
    ran = {"worker_name": "billing-1", "started_at": NOW, "ended_at": NOW, "running_s": 2}
    runs = [Run(attempt=1, exit_code=23, error="partial transfer", **ran), Run(attempt=2, exit_code=0, **ran)]
    source.stored = [dead_job(1, state="processed", error=None, runs=runs)]
    async with console() as user:
        await user.press("3")
        await user.sees("1 job ", "30.0s")
        await user.press("enter")
        await user.sees("2.0s  billing-1  exit 23  partial transfer", "exit 0   succeeded")


async def test_a_repeated_no_does_not_run_the_job(console, source, monkeypatch):
    monkeypatch.setattr(acting, "_STRAY_ANSWER_S", 60)
    source.stored = [replace(pending_job(1), state="scheduled")]
    async with console() as user:
        await user.press("3")
        await user.sees("1 job ")
        await user.press("c", "n", "n", "c", "y", "y")
        await user.sees("Cancelled job 1")
        assert (source.performed, user.app.clipboard) == ([("cancel", ["1"])], "")


async def test_a_running_job_shows_its_progress(console, source):
    progress = {"done": 3, "total": 10, "message": "orders"}
    source.stored = [replace(pending_job(1), state="processing", progress=progress)]
    async with console() as user:
        await user.press("3")
        await user.sees("███░░░░░░░░░ 30%")
        await user.sees("Progress or error")
        await user.press("enter")
        await user.sees("30% · 3 of 10, orders")

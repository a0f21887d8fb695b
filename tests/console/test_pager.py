import base64
import threading

import pytest
from msgspec.structs import replace

from qtop.errors import Unavailable
from qtop.model import Job, Output, Run, RunningJob
from qtop.output import Chunk, Cursor, chosen_attempt, output_of
from qtop_tui.cli.job_output import _print_whole
from qtop_tui.console import job_output
from qtop_tui.console.job_output import JobOutput
from qtop_tui.console.screens import pager, pager_bars
from qtop_tui.console.wrapped_text import WrappedText
from tests.console.scripted import NOW, dead_job, pending_job, worker

pytestmark = pytest.mark.anyio

LATER = "2027-01-02T16:00:30.000Z"
FAILED = Run(attempt=1, worker_name="billing-1", started_at=NOW, ended_at=LATER, running_s=30, exit_code=3)
RUNNING = Run(attempt=2, worker_name="mailer-2", started_at=LATER, running_s=4)


@pytest.fixture
def printed(source, monkeypatch):
    """What each attempt of job 1 has printed. The second is running."""
    texts = {1: "first try\n", 2: ""}
    source.stored = [dead_job(1, state="processing", error=None, output=None, runs=[FAILED, RUNNING])]

    def output(job_id, attempt, cursor, *, reveal):
        if source.fault:
            raise source.fault
        job = source.job(job_id)
        text = texts.get(attempt := chosen_attempt(job, attempt), "")
        chunks = [Chunk(0, len(text), text)]
        return output_of(job, attempt, chunks, cursor and Cursor.parse(cursor), reveal=reveal)

    source.output = output
    monkeypatch.setattr(pager, "_FOLLOW_S", 0.02)
    monkeypatch.setattr(pager, "_WAIT_S", 0.02)
    return texts


def numbered(start, stop):
    return "".join(f"line {number}.\n" for number in range(start, stop))


async def open_first_job(user, *texts):
    await user.press("3")
    await user.sees("▌1 ")
    await user.press("l")
    await user.sees("q close", *texts)


async def test_it_opens_at_the_end_and_follows_until_scrolled_back(console, printed):
    printed[2] = numbered(1, 101) + "50%"
    async with console() as user:
        await open_first_job(user, "line 100.", "50%", "Following", "Attempt 2 of 2 · running", "mailer-2")
        assert "line 1." not in user.text
        assert not set(user.text) & set("│─╭")
        printed[2] = numbered(1, 103)
        await user.sees("line 102.", "of 102")
        assert "50%" not in user.text
        await user.press("g")
        printed[2] = numbered(1, 200)
        await user.sees("line 1.", "1-21 of 199", "G follow")
        await user.press("G")
        await user.sees("line 199.", "Following")


async def test_attempts_are_stepped_through_and_say_how_they_ended(console, source, printed):
    async with console() as user:
        await open_first_job(user, "This job has printed nothing yet")
        await user.press("[")
        await user.sees("first try", "Attempt 1 of 2 · exit 3", "16:00:00-16:00:30 · 30.0s · billing-1")
        await user.press("left")
        await user.sees("There is no earlier attempt.")
        await user.press("]")
        await user.sees("printed nothing yet")
        ended = replace(RUNNING, ended_at=LATER, exit_code=0)
        source.stored = [replace(source.stored[0], state="processed", runs=[FAILED, ended])]
        await user.sees("Attempt 2 of 2 · exit 0", "This attempt printed nothing", "processed")
        await user.press("q")
        await user.sees("1 job ")


async def test_a_job_that_waits_is_followed_into_its_first_attempt(console, source, printed):
    source.stored = [replace(pending_job(1), runs=[])]
    async with console() as user:
        await open_first_job(user, "This job has not started")
        source.stored = [replace(source.stored[0], state="processing", runs=[replace(RUNNING, attempt=1)])]
        await user.sees("first try", "Attempt 1 · running")


async def test_search_goes_both_ways_and_round_the_end(console, printed):
    printed[2] = f"Needle one\n{numbered(1, 50)}needle two\n{numbered(50, 100)}needle three\n"
    async with console() as user:
        await open_first_job(user, "line 99.")
        await user.press("/", *"NEEDLE", "enter", "N")
        await user.sees("needle two", "match 2 of 3")
        await user.press("n", "n")
        await user.sees("Needle one", "match 1 of 3")
        await user.press("/", *"qy [", "enter")
        await user.sees("no match")
        await user.press("escape")
        await user.sees("1-21 of 102")
        assert user.app.clipboard == ""


async def test_a_lost_connection_keeps_the_text_and_is_retried(console, source, printed):
    printed[2] = "before\n"
    async with console() as user:
        await open_first_job(user, "before")
        source.fault = Unavailable("The connection was reset.")
        await user.sees("before", "The connection was reset. Trying again.")
        assert "Following" not in user.text
        printed[2], source.fault = "before\nafter\n", None
        await user.sees("after", "Following")
        assert user.text.count("before") == 1
        source.stored = []
        await user.sees("after", "No job 1.")


async def test_a_source_that_hangs_does_not_hold_up_the_keys(console, source, printed, monkeypatch):
    monkeypatch.setattr(pager, "OFFLINE_AFTER_S", 0)
    answer = threading.Event()
    source.output = lambda *asked, **options: answer.wait()
    async with console() as user:
        await open_first_job(user, "No reply from jobs.db")
        await user.press("q")
        await user.sees("1 job ")
    answer.set()


async def test_nothing_is_read_while_polling_is_paused(console, printed):
    async with console() as user:
        await open_first_job(user, "Following")
        await user.press("p")
        await user.sees("Paused")
        printed[2] = "later\n"
        await user.press("p")
        await user.sees("later", "Following")


async def test_a_flood_is_read_afresh_rather_than_added_up(console, source, printed, monkeypatch):
    monkeypatch.setattr(job_output, "_MOST_CHARACTERS", 100)
    output, cursors = source.output, []
    source.output = lambda *asked, reveal: cursors.append(asked[2]) or output(*asked, reveal=reveal)
    async with console() as user:
        await open_first_job(user, "Following")
        await user.until(lambda: cursors[-1] is not None)
        printed[2] = numbered(1, 100)
        await user.until(lambda: cursors[-1] is None)


async def test_text_is_masked_and_copied_as_shown(console, printed):
    printed[2] = "a\tb [bold]\nusing hunter2-secret\n"
    async with console() as user:
        await open_first_job(user, "a       b [bold]", "using ***")
        await user.press("y")
        await user.sees("Copied 2 lines.")
        assert user.app.clipboard == "a\tb [bold]\nusing ***"
        await user.press("v")
        await user.sees("using hunter2-secret", "secrets shown")
        await user.press("v")
        await user.stops_seeing("hunter2")


async def test_one_very_long_line_can_be_read_searched_and_copied(console, printed):
    printed[2] = f"START{'郵便 x' * 100_000}MIDDLE{'é y' * 100_000}END"
    async with console() as user:
        await open_first_job(user, "END")
        await user.press("/", *"middle", "enter")
        await user.sees("match 1 of 1", "郵便")
        assert {strip.cell_length for strip in user.strips} == {80}
        await user.press("g", "y")
        await user.sees("START", "Copied only the last", "qtop output 1")
        assert user.app.clipboard.endswith("END")
        assert len(base64.b64encode(user.app.clipboard.encode())) < 1 << 20


async def test_a_failure_group_shows_the_traceback_of_a_system_that_keeps_no_attempts(console, capsys):
    async with console() as user:
        await user.press("4")
        await user.sees("Will retry")
        await user.press("l")
        await user.sees("Job 1 charge", "Attempt 4 of 4 · failed", "gateway.charge(order, api_token)")
        await user.press("[")
        await user.sees("Nothing was kept of this attempt")
    monitor = user.app.main.poller.monitor
    _print_whole(monitor, "1", monitor.output("1", 3), is_chosen=True)
    assert capsys.readouterr().err == "No output was kept for this attempt of job 1.\n"


async def test_a_worker_leads_to_its_running_job(console, source, printed):
    jobs = RunningJob(1, "charge", 250), RunningJob(2, "render", 3)
    source.workers = [worker("a", jobs=jobs[:1]), worker("b", jobs=jobs), worker("c", jobs=(), active_jobs=0)]
    async with console(ready="charge #1 for 4m +1") as user:
        await user.press("l")
        await user.sees("Job 1 charge")
        await user.press("q", "j", "l")
        await user.sees("render #2")
        await user.press("enter")
        await user.sees("Job 1 charge")
        await user.press("q", "j", "l")
        await user.sees("c is running no job.")


@pytest.mark.parametrize("width", [1, 2, 7, 80])
def test_rows_cover_the_text_once_in_both_directions(width):
    text = "\n".join(["", "x" * 700, "", "郵a" * 400, "e\u0301📬\x07" * 90, "y" * 80, ""])
    wrapped = WrappedText(text, width)
    rows = list(wrapped.rows_from(0))
    assert "".join(text[row.start : row.stop] for row in rows) == text.replace("\n", "")
    assert [wrapped.moved(row.start, -1) for row in rows[1:]] == [row.start for row in rows[:-1]]


def test_a_match_is_found_where_it_is_whatever_case_does_to_lengths():
    assert WrappedText("İİİ Straße").find("STRAßE", 0, 1) == 4


@pytest.mark.parametrize(("attempts", "shown"), [(2, "Attempt 2 of 4"), (1, "Attempt 2 of 5")])
def test_an_attempt_is_counted_against_those_allowed_even_after_a_retry_by_hand(attempts, shown):
    job = Job(id=1, task="t", queue="q", state="failed", attempts=attempts, max_attempts=4)
    output = Output(lines=[], attempt=2, attempts=2, is_running=False, state="failed")
    (line,) = pager_bars.attempt(JobOutput(job, output, "", False, 0, 0))
    assert shown in [span.text for span in line]

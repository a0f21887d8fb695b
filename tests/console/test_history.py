"""The History screen, and the past as Queues and Alerts show it."""

import pytest
from msgspec.structs import replace
from textual._styles_cache import StylesCache

from qtop.errors import Unavailable
from qtop.model import Output, Run, SlowTask
from qtop.text import timestamp
from qtop.times import epoch_s
from tests.console.scripted import NOW, dead_job
from tests.console.scripted_past import SLOW, STORM, SourceWithPast, at, span

pytestmark = pytest.mark.anyio


@pytest.fixture
def source(stopped_clock):
    return SourceWithPast()


def has_dots(text):
    return any("\u2801" <= character <= "\u28ff" for character in text)


@pytest.mark.parametrize("size", [(80, 24), (160, 48)])
async def test_one_key_says_when_each_incident_began_and_ended_and_which_task_it_hit(console, size):
    async with console(size) as user:
        await user.press("h")
        await user.sees(
            "all queues",
            "Backlog",
            "Flow",
            "Failures",
            "Wait",
            "Run time",
            "Workers",
            "not recorded",
            "┴15:30",
        )
        listed = " ".join(user.text.split())
        assert "failure rate 15:10:00 15:16:00 6m charge" in listed
        assert "slow task 15:22:00 15:28:00 6m render" in listed
        assert "supervisor down 15:34:00 15:40:00 6m" in listed
        assert "15:45:00" in user.line("ana@ops1")


async def test_the_cursor_reads_out_the_figures_and_a_gap_is_not_zero(console):
    async with console() as user:
        await user.press("h")
        await user.sees("charge")
        await user.press("down")
        await user.sees("15:34–15:35")
        assert all("—" in user.line(title) for title in ("Backlog", "Flow", "Failures", "Workers"))
        await user.press("down", "right", "right")
        await user.sees("15:24–15:25", "p50 7.0s", "out 1.0/s")
        assert "120" in user.line("Backlog")
        await user.press("n")
        await user.sees("p50 300ms")


async def test_zoom_reaches_30_days_and_comes_back_about_the_cursor(console, source):
    async with console() as user:
        await user.press("h")
        await user.sees("charge")
        await user.press(*"jjj", *"------")
        await user.sees("┴Dec ")
        assert source.asked[-1].since == epoch_s(NOW) - 30 * 86400
        await user.press(*"+++++")
        await user.sees("15:10:00–15:10:10")
        assert source.asked[-1].until - source.asked[-1].since == pytest.approx(900, abs=1)
        await user.press(*"[[[")
        await user.until(lambda: source.asked[-1].until < at("15:20:00"))


async def test_an_alert_leads_to_its_task_and_its_jobs(console, source):
    async with console() as user:
        await user.press("2", "h")
        await user.sees("queue reports", "charge")
        await user.press(*"jjj", "t")
        await user.sees("task charge", "Backlog")
        assert (source.asked[-1].queue, source.asked[-1].task) == (None, "charge")
        await user.press("enter")
        await user.sees("3 Jobs", "task charge", "since 15:09:59")


async def test_it_refreshes_while_open_and_keeps_the_charts_through_an_outage(console, source):
    async with console() as user:
        await user.press("h")
        await user.sees("charge")
        source.spans.append(span("stuck", "warning", "mail", "send", "mail: stuck", (at("15:55:00"), None)))
        await user.sees("ongoing")
        source.fault = Unavailable("The connection was refused.")
        await user.press("r")
        await user.sees("The connection was refused.", "Backlog")
        await user.press("escape")
        await user.sees("1 Workers")


async def test_the_screen_under_it_fits_a_terminal_that_was_resized_meanwhile(console):
    async with console() as user:
        await user.press("2", "h")
        await user.sees("charge")
        await user.pilot.resize_terminal(160, 48)
        await user.sees("peak")
        await user.press("q")
        await user.sees("Scheduled", "╭ Due Tasks", "pending jobs")


async def test_a_young_history_opens_zoomed_in_and_an_empty_one_says_who_records(console, source):
    source.spans, source.log, source.recorded_from = [], [], at("15:59:00")
    async with console() as user:
        await user.press("h")
        await user.sees("┴15:58", "No alerts or actions")
        source.recorded_from = at("16:00:00")
        await user.press("r")
        await user.sees("Nothing was recorded from 15:55 to now", "qtop work")


async def test_an_ended_alert_stays_with_its_span_and_opens_history_there(console, source):
    async with console() as user:
        await user.press("5")
        await user.sees("3 alerts firing", "3 ended")
        assert all(part in user.line("15:10–15:16") for part in ("ended", "failure rate", "charge"))
        await user.press(*"jjjjj")
        await user.sees("15:10:00", "15:16:00")
        await user.press("h")
        await user.sees("queue billing", "15:10:00–15:10:10", "▌▲ failure rate")
        assert source.asked[-1].since < STORM[0] and STORM[1] < source.asked[-1].until < SLOW[1]


async def test_a_quiet_headline_points_to_the_alerts_that_ended(console, source):
    source.stored, source.workers = [], source.workers[:1]
    source.spans.append(span("stuck", "warning", None, None, "long ago", (at("01:00:00"), at("01:01:40"))))
    async with console() as user:
        await user.sees("3 alerts ended, the last 20m ago")
        await user.click("5 show")
        await user.sees("0 alerts firing", "long ago")
        assert "1m40s" in user.line("long ago") and "5 show" not in user.text


async def test_an_alert_opens_the_output_of_an_attempt_that_it_was_about(console, source):
    def job(number, start, running_s, runs=()):
        times = dict.fromkeys(("created_at", "started_at"), timestamp(start))
        ran = dead_job(number, state="processed", error=None, attempts=len(runs), runs=list(runs))
        return replace(ran, running_s=running_s, **times)

    def failed(attempt, end):
        return Run(attempt=attempt, ended_at=timestamp(end), error="refused")

    runs = failed(1, STORM[0] + 5), failed(2, STORM[0] + 9), failed(3, STORM[1] + 99), Run(attempt=4)
    source.stored = [
        job(1, SLOW[1] + 9, 60),
        job(2, SLOW[0], 1),
        job(3, SLOW[0], 7),
        job(4, STORM[0], 1, runs),
    ]
    source.stored = [replace(each, queue="billing" if each.runs else "reports") for each in source.stored]
    source.output = lambda job_id, attempt, *_, **__: Output(
        lines=[f"job {job_id}, try {attempt}"],
        attempt=attempt or 1,
        attempts=4,
        is_running=False,
        state="dead",
    )
    async with console() as user:
        await user.press("5", "/", *"render", "enter")
        await user.sees("1 found", "l output")
        await user.press("l")
        await user.sees("job 3, try None")
        await user.press("q", "1", "h")
        await user.sees("charge")
        await user.press(*"jjj", "l")
        await user.sees("job 4, try 2")
        source.stored = []
        await user.press("q", "l")
        await user.sees("Found no such job of charge")


async def test_workers_has_charts_in_the_room_that_its_rows_leave(console, source):
    async with console((160, 48)) as user:
        await user.sees("reports-2", "Backlog", "Flow", "┴15:30")
        source.workers = [replace(source.workers[0], id=f"id{n}", name=f"w{n:02}") for n in range(18)]
        await user.refresh()
        await user.sees("w00", "w17")
        assert "Backlog" not in user.text


async def test_a_server_with_no_history_still_shows_its_log_and_says_why_it_has_no_charts(console, source):
    def refuse(*_):
        raise source.lacks("show history")

    source.abilities -= {"history"}
    source.history = source.trends = source.alert_spans = refuse
    async with console() as user:
        await user.press("2", "5")
        await user.sees("ana@ops1", "3 alerts firing")
        await user.press("h")
        await user.sees("cannot show history")


async def test_a_slow_task_that_goes_on_is_listed_as_firing(console, source):
    source.spans[1] = replace(source.spans[1], ended_at=None)
    async with console() as user:
        await user.press("5")
        await user.sees("4 alerts firing", "15:22–now")


async def test_a_failed_log_line_looks_failed_and_opens_its_output(console, source):
    source.log = [replace(source.log[0], action="run", message="backup failed", level="critical", job=3)]
    source.output = lambda job_id, *_, **__: Output(
        lines=[f"printed by job {job_id}"], attempt=1, attempts=1, is_running=False, state="dead"
    )
    async with console() as user:
        await user.press("5")
        await user.sees("backup failed")
        assert "✖" in user.line("backup failed") and "15:45:00" in user.line("backup failed")
        assert user.color_of("backup failed") == "#ff7178"
        await user.press("G", "l")
        await user.sees("printed by job 3")


async def test_queues_have_sparklines_on_a_cold_start_and_name_slow_tasks(console, source):
    poll = source.poll
    source.poll = lambda: replace(
        poll(), queues=[replace(poll().queues[0], slow_tasks=[SlowTask("charge", 7, 0.3)])]
    )
    async with console() as user:
        await user.press("2")
        await user.sees("▲ slow", "charge takes 7.0s, usually 300ms")
        await user.until(lambda: has_dots(user.line("▌billing")) and has_dots(user.line("Flow")))
        assert "Lifetime" not in user.text


@pytest.mark.parametrize("size", [(20, 5), (45, 12), (121, 37)])
async def test_no_size_of_terminal_breaks_it(console, source, size):
    async with console(size, ready="") as user:
        await user.until(lambda: user.app.main.poller.latest)
        await user.press("2", "6", "h")
        await user.sees("Backlog" if size[1] > 5 else "")
        await user.press("left", "j", *"ccccccc", "-", "q")
        await user.until(lambda: user.app.screen is user.app.main)


async def test_textuals_cache_does_not_keep_closed_screens(console):
    async with console() as user:
        for _ in range(3):
            await user.press("h")
            await user.sees("Backlog")
            await user.press("escape")
            await user.sees("2 Queues")
        assert StylesCache.get_inner_outer.cache_info().currsize < 20

import pytest

from qtop.model import RunningJob, Summary
from tests.console.scripted import worker

pytestmark = pytest.mark.anyio

GREEN, AMBER = "#5fd38d", "#f5b942"


async def test_a_row_has_every_column_and_the_full_id_below(console):
    async with console() as user:
        await user.sees("app1:4242:mailer-1")
        cells = "mailer-1 mail, bulk active 1 1,204 2 1m ago u Unregister"
        assert user.line("mail, bulk").split() == cells.split()
        assert user.line("reports-2 ").split()[:3] == ["reports-2", "—", "stale"]
        assert (user.color_of(" active "), user.color_of("╭ Stale")) == (GREEN, AMBER)


async def test_last_seen_ticks_between_polls(console, source):
    source.workers = [worker("one", last_seen_s=4)]
    async with console() as user:
        await user.until(lambda: any(f"{seconds}s ago" in user.text for seconds in range(5, 30)))
        assert source.polls == 1


async def test_details_show_every_field(console):
    async with console() as user:
        await user.press("enter")
        await user.sees("Concurrency 1", "4242", "Uptime      5m", "2027-01-02 16:00:00 UTC")
        await user.press("escape")
        await user.stops_seeing("Concurrency")


async def test_filter_counts_and_leaves_the_cards_alone(console, source):
    source.workers = [worker(f"w-{number:05}") for number in range(10_000)]
    async with console() as user:
        await user.press("/", *"w-0012", "enter")
        await user.sees("Showing 10 of 10,000 workers", "w-00120", "│ 10,000")
        await user.press("escape", "G")
        await user.sees("▌w-09999")
        await user.press("pageup")
        await user.sees("▌w-09991")
        await user.press("/", *"query")
        await user.sees("No workers match 'query'")


async def test_sorting_puts_unknown_values_last_both_ways(console, source):
    source.workers = [worker("a", processed=None), worker("b", processed=1), worker("c", processed=2)]
    async with console() as user:
        await user.click("Processed")
        await user.sees("▌c ", "Processed▼")
        assert [each.name for each in user.app.main.view.table.rows] == ["c", "b", "a"]
        await user.press("S")
        await user.sees("▌b ", "Processed▲")
        assert [each.name for each in user.app.main.view.table.rows] == ["b", "c", "a"]
        await user.press("s")
        await user.sees("by failed")


async def test_the_cursor_follows_its_worker(console, source):
    async with console() as user:
        await user.press("j")
        await user.sees("▌mailer-1")
        source.workers += [worker(f"early-{number}") for number in range(100)]
        await user.refresh()
        await user.sees("104 workers", "▌mailer-1")


@pytest.mark.parametrize("refusal", ["n", "escape", "enter"])
async def test_unregister_asks_and_cancel_has_the_focus(console, source, refusal):
    async with console() as user:
        await user.press("u")
        await user.sees("Unregister worker billing-1?", "This is what unregister does here.")
        await user.press(refusal)
        await user.stops_seeing("Cancel")
        await user.refresh()
        assert source.performed == []


async def test_unregister_says_so_in_green_and_refreshes(console, source):
    async with console() as user:
        await user.press("G", "u", "y")
        await user.sees("Unregistered worker reports-2.", "3 workers")
        assert user.color_of("Unregistered") == GREEN
        assert source.performed == [("unregister", ["app1:4242:reports-2"])]


async def test_no_workers_says_how_to_start_one(console, source):
    source.workers = []
    async with console() as user:
        await user.sees("No workers", "qtop work --target jobs.db")
        await user.press("u")
        await user.sees("No worker is selected.")


async def test_a_source_with_counts_but_no_rows_still_fills_the_cards(console, source):
    source.workers, source.summary = None, Summary(total=7, active=7)
    async with console() as user:
        await user.sees("does not list its workers")
        assert user.line("│ 7").replace("│", "").split() == ["7", "7", "—", "—"]


async def test_wide_characters_keep_the_columns_straight(console, source):
    source.workers = [worker("郵便配達" * 20, queues=("📬" * 30,)), worker("plain")]
    async with console() as user:
        await user.sees("郵便", "plain")
        assert {strip.cell_length for strip in user.strips} == {80}
        assert sum("u Unregister" in strip.crop(66, 80).text for strip in user.strips) == 2


@pytest.mark.parametrize("size", [(1, 1), (20, 6), (50, 15)])
async def test_a_small_terminal_breaks_no_screen(console, size):
    async with console() as user:
        await user.pilot.resize_terminal(*size)
        await user.press("enter", "2", "3", "enter", "4", "5", "?", "q", ",", "q", "1", "u", "n")
        await user.pilot.resize_terminal(80, 24)
        await user.sees("▌billing-1", "u Unregister", "q quit")


async def test_the_running_job_shows_in_every_layout(console, source):
    source.workers = [worker("one", jobs=(RunningJob(23, "rsync", 250),))]
    async with console(ready="rsync #23 for 4m") as user:
        await user.pilot.resize_terminal(160, 48)
        await user.until(lambda: "active rsync #23 4m" in " ".join(user.text.split()))
        assert "u Unregister" in user.line("rsync")
        user.app.change_setting("compact", True)
        await user.pilot.resize_terminal(80, 24)
        await user.stops_seeing("u Unregister")
        await user.sees("rsync #23", "4m", "u unregister")

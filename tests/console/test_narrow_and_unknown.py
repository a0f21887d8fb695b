"""What must survive at 80 columns, and what is left out where a source does not know it."""

import pytest
from msgspec.structs import replace

from qtop.model import JudgedQueue, Queue, Summary, TaskShare
from qtop_tui import format
from qtop_tui.console.views import TABS
from tests.console.scripted import pending_job, worker

pytestmark = pytest.mark.anyio


def report_queues(source, *queues):
    poll = source.poll
    source.poll = lambda: replace(poll(), queues=list(queues), worker_lifetime_s=None)


async def test_a_worker_named_by_its_id_is_named_once(console, source):
    source.workers = [worker("rq-one", id="rq-one"), worker("rq-two", id="rq-two")]
    async with console(ready="rq-two") as user:
        assert user.text.count("rq-one") == 1
        source.workers.append(worker("other"))
        await user.refresh()
        await user.sees("app1:4242:other")
        assert user.text.count("rq-one") == 1


async def test_long_job_ids_keep_the_end_that_differs(console, source):
    source.stored = [pending_job(f"019b7f3e-55aa-7000-8000-00000000{end}") for end in ("beef", "cafe")]
    async with console() as user:
        await user.press("3")
        await user.sees("beef ", "cafe ")


@pytest.mark.parametrize(
    ("label", "shown"),
    [
        ("ssh://deploy@app1.eu-west.example.com:2222/var/lib/qtop/jobs.db", ["app1", "…/jobs.db"]),
        ("ssh://deploy@app1/var/lib/qtop/jobs.db", ["app1…/jobs.db"]),
        ("https://queue.eu-west.example.com:6780", ["queue.eu-wes"]),
        ("postgresql://db1:52202/shop", ["db1…/shop"]),
    ],
)
async def test_a_long_target_keeps_its_host_and_file(console, label, shown):
    async with console(target=label) as user:
        assert all(part in user.line("Live") for part in shown)


async def test_the_log_says_who_acted(console):
    async with console() as user:
        await user.press("5")
        await user.sees("Retried 12 jobs.")
        assert "ana@ops1" in user.line("Retried 12 jobs.")


async def test_a_source_without_worker_figures_opens_on_queues_and_shows_what_it_knows(console, source):
    source.workers, source.summary = None, Summary(active_jobs=0)
    report_queues(source, Queue("tasks", pending=2))
    async with console(ready="Evidence") as user:
        await user.sees("Max Workers", "2 pending")
        assert not any(text in user.text for text in ("— of", "live", "Flow", "Lifetime"))
        await user.press("1")
        await user.refresh()
        await user.sees("does not list its workers")


@pytest.mark.parametrize("workers", [0, 1])
async def test_a_task_is_called_unknown_only_to_live_workers(console, source, workers):
    report_queues(source, Queue("mail", pending=2, workers=workers, tasks=[TaskShare("send", 2, False)]))
    async with console() as user:
        await user.press("2")
        await user.sees("send 2", "never")
        assert ("(no worker knows it)" in user.text) == bool(workers)


@pytest.mark.parametrize("verdict", ["no_workers", "not_consuming", "paused"])
def test_a_backlog_that_nothing_takes_from_never_drains(verdict):
    assert format.drain(JudgedQueue("q", pending=3, verdict=verdict, trend="draining", drain_s=9)) == "never"
    assert format.drain(JudgedQueue("q", pending=0, verdict=verdict)) == "clear"


async def test_every_tab_is_named_beside_a_long_target(console):
    async with console(target="https://queue.eu-west.example.com:6780") as user:
        assert all(f" {number} {tab.title()}" in user.line("Live") for number, tab in enumerate(TABS, 1))

"""The real command, on a real terminal and a real store."""

import textwrap

import pytest

from qtop import Engine
from qtop.config import load_settings
from qtop.model import JobFilter, JobRequest, WorkerReport
from qtop.monitor import Monitor
from qtop.targets import resolve_target
from tests.support import QTOP
from tests.support.terminal import ENTER, ESCAPE, Terminal

HOSTILE = "\x1b]0;owned\x07\x1b[2J\x9b31m\u202e[/oops][bold]\nnext"
TASKS = """
    import qtop

    engine = qtop.Engine("jobs.db")

    @engine.task(retries=0)
    def fail(why):
        raise ValueError(why)
"""
COPY = r"""
printf '\033]0;owned\007\033[32m50%% done'
until [ -e "$1" ]; do sleep 0.05; done
printf '\r99%% done\ndisk full\n'
exit 23
"""


@pytest.fixture
def store(tmp_path, home):
    (home / "config.toml").write_text('[engine]\nsync = "normal"\nstale_after = 600')
    (tmp_path / "failing.py").write_text(textwrap.dedent(TASKS))
    settings = load_settings()
    with Monitor(resolve_target(str(tmp_path / "jobs.db"), settings), settings) as monitor:
        monitor.enqueue([JobRequest("sleep", ["0"], delay_s=3600, queue="later")])
        yield monitor


@pytest.fixture
def let_jobs_die(store, qtop):
    @Engine(store.target.address).task(name="fail", retries=0)
    def fail(why): ...

    def run(reasons):
        fail.enqueue_many([(why,) for why in reasons])
        assert qtop("run", "failing:engine").returncode == 1

    return run


def console_on(store, *options):
    return Terminal(QTOP, store.target.address, "--interval", 500, *options)


def register(store, *names):
    for name in names:
        store.report_worker(WorkerReport(id=f"id-{name}", name=name), register=True)


def test_hostile_text_is_shown_as_data_on_every_screen(store, let_jobs_die):
    worker = WorkerReport(id="w[/oops]", name=HOSTILE, hostname=HOSTILE, queues=["later"], active_jobs=0)
    store.report_worker(worker, register=True)
    let_jobs_die([HOSTILE + "x" * 100_000])
    with console_on(store) as terminal:
        terminal.wait_for("w[/oops]")
        for keys, text in (
            (ENTER, "Concurrency"),
            ("u", "Unregister worker"),
            ("n2", "Top error"),
            ("3", "2 jobs"),
            ("/oops" + ENTER, "1 job "),
            (ENTER, "Arguments"),
            ("4", "1 failure group"),
            ("t", "Retry job"),
            ("n5", "alert firing"),
        ):
            terminal.send(keys)
            terminal.wait_for(text, "[/oops]")
        for sequence in ("\x1b]0;", "owned\x07", "\x1b[2J", "\x9b", "\u202e"):
            assert sequence.encode() not in terminal.output


def test_read_only_refuses_every_key_that_writes(store, let_jobs_die):
    register(store, "one")
    let_jobs_die(["no"])

    def contents():
        jobs = [(job.id, job.state) for job in store.jobs(JobFilter()).jobs]
        snapshot = store.poll()
        return jobs, snapshot.summary, [queue.paused for queue in snapshot.queues], len(store.past.events())

    before = contents()
    deeds = {
        "1": {"u": "unregister"},
        "2": {"P": "pause", "R": "resume", "w": "start a worker", "W": "start a temporary worker"},
        "3": {"t": "retry", "c": "cancel", "d": "discard", "T": "retry", "C": "cancel", "D": "discard"},
        "4": {"t": "retry", "d": "discard"},
    }
    with console_on(store, "--read-only") as terminal:
        terminal.wait_for("read-only", "id-one")
        assert "nregister" not in terminal.text
        for tab, keys in deeds.items():
            terminal.send(tab)
            for key, deed in keys.items():
                terminal.send(key + "y")
                terminal.wait_for(f"Cannot {deed}:")
    assert contents() == before


def test_a_bulk_action_touches_only_the_jobs_it_asked_about(store, let_jobs_die):
    let_jobs_die(["early"] * 210)  # More than the list's first page.
    with console_on(store) as terminal:
        terminal.wait_for("210 dead jobs")
        terminal.send("3fdead" + ENTER)
        terminal.wait_for("210 jobs")
        terminal.send("D")
        terminal.wait_for("Discard 210 jobs?")
        let_jobs_die(["late"] * 5)
        terminal.wait_for("215 dead jobs")
        terminal.send("y")
        terminal.wait_for("Discarded 210 jobs.")
    assert [job.args for job in store.jobs(JobFilter(states=("dead",))).jobs] == [["late"]] * 5
    assert ["210" in event.message for event in store.past.events() if event.action == "discard"] == [True]


def test_unregister_acts_on_the_id_it_named_or_says_that_it_has_gone(store):
    register(store, "m", "n")
    with console_on(store) as terminal:
        terminal.wait_for("▌id-m")
        terminal.send("u")
        terminal.wait_for("Unregister worker m?")
        register(store, "a", "b", "c")
        terminal.wait_for("│ 5")
        terminal.send("y")
        terminal.wait_for("Unregistered worker m.", "4 workers")
        assert sorted(worker.name for worker in store.poll().workers) == ["a", "b", "c", "n"]

        terminal.send("gu")
        terminal.wait_for("Unregister worker a?")
        store.perform(store.plan("unregister", ["id-a"]))
        terminal.wait_for("│ 3")
        terminal.send("y")
        terminal.wait_for("worker a is gone")
        assert sorted(worker.name for worker in store.poll().workers) == ["b", "c", "n"]


def test_a_lone_escape_key_closes_a_dialog(store):
    with console_on(store) as terminal:
        terminal.wait_for("Live")
        terminal.send("?")
        terminal.wait_for("Everywhere")
        terminal.send(ESCAPE)
        terminal.until(lambda: "No workers" in terminal.text and "Everywhere" not in terminal.text)


def test_a_running_command_is_followed_from_its_worker_to_its_end(store, home, tmp_path, qtop):
    script = tmp_path / "copy.sh"
    script.write_text(COPY)
    with (home / "config.toml").open("a") as settings:
        settings.write(f'\n[tasks.copy]\ncommand = ["sh", "{script}", "{tmp_path / "go"}"]\nretries = 0')
    qtop("queue", "copy", "--target", store.target.address)
    with (
        Terminal(QTOP, "work", "--workers", 1, "--target", store.target.address),
        console_on(store) as terminal,
    ):
        terminal.wait_for("copy #2 for")
        terminal.send("l")
        terminal.wait_for("Attempt 1 of 1 · running", "50% done")
        (tmp_path / "go").touch()
        terminal.wait_for("exit 23", "99% done", "disk full")
        assert "50%" not in terminal.text
        assert b"owned" not in terminal.output

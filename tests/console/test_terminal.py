"""What real terminals do to the console: signals, job control, odd input and few colours."""

import base64
import re
import signal
import sys
from contextlib import closing

import psutil
import pytest

from qtop import Engine
from tests.support import QTOP, ROOT
from tests.support.terminal import CTRL_C, CTRL_Z, FOCUS_IN, FOCUS_OUT, Terminal

SCRIPTED = """
from qtop.config import load_settings
from qtop.monitor import Monitor
from qtop.targets import resolve_target
from qtop_tui.console.launch import run_console
from tests.console.scripted import ScriptedSource, worker

source, settings = ScriptedSource(), load_settings()
{}
run_console([Monitor(resolve_target("jobs.db", settings), settings, source)], interval_ms=500)
"""


@pytest.fixture(autouse=True)
def default_store():
    with closing(Engine()) as engine:
        engine.task(name="noop")(print).enqueue()


def scripted(change="", **options):
    return Terminal(sys.executable, "-c", SCRIPTED.format(change), cwd=ROOT, **options)


@pytest.mark.parametrize("ignore_hangup", [False, True])
def test_it_exits_when_the_terminal_closes(ignore_hangup):
    with Terminal(QTOP, ignore_hangup=ignore_hangup) as terminal:
        terminal.wait_for("Live")
        terminal.hang_up()
        assert terminal.process.wait(2) == 0


def test_it_exits_when_the_terminal_closes_and_no_signal_comes():
    with Terminal("sh", "-c", f"{QTOP}; exit $?", ignore_hangup=True) as terminal:
        terminal.wait_for("Live")
        terminal.hang_up()
        assert terminal.process.wait(2) == 0


@pytest.mark.parametrize("how", ["q", CTRL_C, signal.SIGTERM])
def test_quitting_restores_the_terminal_even_while_the_source_hangs(how):
    with scripted("source.answering.clear()") as terminal:
        terminal.wait_for("Loading workers…")
        assert not terminal.is_restored
        terminal.send(how) if isinstance(how, str) else terminal.process.send_signal(how)
        assert terminal.wait_for_exit() == 0
        assert terminal.is_restored


def test_ctrl_z_gives_the_shell_back_and_fg_repaints_everything():
    with Terminal("bash", "--norc", "--noediting", "-i") as terminal:
        terminal.send(f"sh -c '{QTOP}; echo ended with $?'\n")
        terminal.wait_for("Live")
        terminal.send(CTRL_Z)
        terminal.wait_for("Stopped")
        assert terminal.is_restored
        terminal.send("printf '\\033[2J'\n")
        terminal.until(lambda: "Total" not in terminal.text)
        terminal.send("fg\n")
        terminal.wait_for("Total", "No workers", "q quit")
        terminal.send("q")
        terminal.wait_for("ended with 0")
        assert terminal.is_restored


def test_a_stop_and_continue_from_outside_does_not_spoil_the_exit():
    with scripted() as terminal:
        terminal.wait_for("Live")
        terminal.process.send_signal(signal.SIGSTOP)
        terminal.until(lambda: psutil.Process(terminal.process.pid).status() == psutil.STATUS_STOPPED)
        terminal.process.send_signal(signal.SIGCONT)
        terminal.send("q")
        assert terminal.wait_for_exit() == 0
        assert terminal.is_restored


def test_bytes_that_are_not_utf8_cost_no_key():
    with scripted() as terminal:
        terminal.wait_for("Live")
        terminal.send(b"\xff\xfe/\xe9bill\xe9")
        terminal.wait_for("Showing 1 of 4 workers")


def test_shifted_keys_work_under_the_kitty_keyboard_protocol():
    with scripted() as terminal:
        terminal.wait_for("Live")
        terminal.send("\x1b[57441;2u\x1b[49;2;33u")
        terminal.wait_for("▌reports", "Evidence")
        terminal.send("\x1b[112;2;80u")
        terminal.wait_for("Pause queue reports?")


def test_polling_stops_while_the_terminal_is_unfocused():
    with scripted() as terminal:
        terminal.wait_for("Live")
        terminal.send(FOCUS_OUT)
        terminal.wait_for("Paused 2s")
        terminal.send(FOCUS_IN)
        terminal.wait_for("Live 0s")


def test_a_poll_repaints_only_what_changed():
    count_polls = """
poll = source.poll
def counting():
    source.workers[0] = worker("mailer-1", processed=7000 + source.polls)
    return poll()
source.poll = counting
"""
    with scripted(count_polls) as terminal:
        terminal.wait_for("7,001")
        already = len(terminal.output)
        terminal.wait_for("7,003")
        assert b"mailer" not in terminal.output[already:]
        assert len(terminal.output) - already < 500


def test_polls_do_not_repaint_a_screen_that_covers_the_main_one():
    with scripted("from tests.console.scripted_past import *; source = SourceWithPast()") as terminal:
        terminal.wait_for("Live")
        terminal.send("h")
        terminal.wait_for("supervisor down")
        terminal.send("p")
        terminal.wait_for("Paused 1s")
        already = len(terminal.output)
        terminal.wait_for("Paused 3s")
        assert b"Backlog" not in terminal.output[already:]


def test_a_crash_restores_the_terminal_and_shows_no_locals():
    with scripted('source.workers = [worker("the-" + "canary", processed="many")]') as terminal:
        assert terminal.wait_for_exit() == 1
        assert terminal.is_restored
        assert b"ValueError" in terminal.output
        assert b"the-canary" not in terminal.output


def test_an_unknown_theme_is_refused_before_the_screen_is_taken():
    with Terminal(QTOP, "--theme", "ligth") as terminal:
        assert terminal.wait_for_exit() != 0
        assert "No theme named 'ligth'. Did you mean 'light'?" in terminal.text
        assert b"\x1b[?1049h" not in terminal.output


@pytest.mark.parametrize(
    ("env", "unwanted"),
    [
        ({"NO_COLOR": "1"}, rb"\x1b\[(?:\d+;)*(?:[349][0-8]|10[0-7])[;m]"),
        ({"TERM": "linux", "COLORTERM": ""}, rb"[34]8;[25];"),
        ({"TERM": "tmux-256color", "COLORTERM": ""}, rb"[34]8;2;|48;5;(23|52)[;m]"),  # Nor teal or dark red.
        ({"LANG": "C"}, rb"[\x80-\xff]"),
    ],
)
def test_a_plain_terminal_gets_only_what_it_can_show(env, unwanted):
    with scripted(env=env) as terminal:
        terminal.wait_for("Live", "mailer-1", "stale")
        terminal.send("2P")
        terminal.wait_for("Pause queue reports?")
        assert not re.search(unwanted, terminal.output)


def test_the_mouse_is_left_to_the_terminal_until_it_is_asked_for():
    with scripted() as terminal:
        terminal.wait_for("Live")
        assert b"\x1b[?1000h" not in terminal.output
        terminal.send(",k q")
        terminal.until(lambda: b"\x1b[?1000h" in terminal.output and "Poll every" not in terminal.text)
        column = terminal.text.index("Queues") + 1
        terminal.send(f"\x1b[<0;{column};1M\x1b[<0;{column};1m")
        terminal.wait_for("Due Tasks")


def test_a_key_typed_while_it_starts_is_not_lost():
    with scripted() as terminal:
        terminal.send("3")
        terminal.wait_for("16 jobs")


def test_copying_asks_the_terminal_and_passes_on_no_control_character():
    with scripted(r'source.workers = [worker("one", id="a\x1b[201~\nb")]') as terminal:
        terminal.wait_for("1 worker")
        terminal.send("y")
        terminal.wait_for("Copied")
        copied = re.search(rb"\x1b\]52;c;(.*?)\x07", terminal.output)[1]
        assert base64.b64decode(copied).decode() == "a\ufffd[201~ b"

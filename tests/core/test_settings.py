"""Settings as people write them: the same result, or a message that names the cause."""

import json
import pwd

import pytest

from qtop.config import load_settings, save_preference
from qtop.engine.command_checks import command_problems
from qtop.errors import BadInput
from qtop.targets import resolve_target


@pytest.fixture
def load(home):
    def write_and_load(text, encoding="utf-8"):
        (home / "config.toml").write_bytes(text.encode(encoding))
        return load_settings()

    return write_and_load


@pytest.mark.parametrize(
    "spelling", ["300", "300.0", '"300"', '"5m"', '"5 min"', '" 5M "', '"4m60s"', '"5 minutes"']
)
def test_spellings_of_a_duration(load, spelling):
    assert load(f"[engine]\ntimeout = {spelling}").engine.timeout == 300


def test_loose_spellings_and_a_windows_file(load):
    text = '[engine]\nworkers = "4"\nsync = "NORMAL"\nqueues = "a, b"\n'
    text += '[console]\nmouse = "yes"\ninterval_ms = 10\n'
    settings = load(f"{text}[tasks.x]\ncommand = \"echo 'a b'\"".replace("\n", "\r\n"), "utf-8-sig")
    assert (settings.engine.workers, settings.engine.sync, settings.engine.queues) == (
        4,
        "normal",
        ["a", "b"],
    )
    assert (settings.console.mouse, settings.console.interval_ms) == (True, 500)
    assert settings.tasks["x"].command == ["echo", "a b"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[engine]\nwrokers = 3", "unknown setting 'engine.wrokers'. Did you mean 'workers'"),
        ("workers = 3", r"It belongs under \[engine\]"),
        ('[engine]\ntarget = "a.db"', "at the top of the file"),
        ('[tasks.x]\ncommand = ["a"]\nretry-delay = 1', "Did you mean 'retry_delay'"),
        ("[engine]\nworkers = 0", "engine.workers: 0 will not do"),
        ('[engine]\ntimeout = "5 fortnights"', "engine.timeout: '5 fortnights' is not a duration"),
        ("[engine]\ntimeout = 5m", "not valid TOML.*line 2"),
        ("[engine]\nworkers\u00a0= 5", "has a no-break space"),
        ("[engine]\ntimeout = “5m”", "has a left double quotation mark"),
        ('[engine]\nsync = "off"', "not one of full, normal"),
        ('[tasks.x]\ncommand = "a && b"', "never meets a shell"),
        ('[tasks.x]\nlock = "a"', r"\[tasks.x\] needs a 'command'"),
        ('[tasks]\nx = "ls"', "tasks.x must be a table"),
    ],
)
def test_a_fault_names_the_file_and_the_key(load, text, cause):
    with pytest.raises(BadInput, match=f"config.toml.*{cause}"):
        load(text)


def test_locks_that_differ_only_in_case_are_refused(load, qtop):
    load('[tasks.a]\ncommand = "true"\nlock = "httpd"\n[tasks.b]\ncommand = "true"\nlock = "HTTPD"')
    assert "locks 'httpd' and 'HTTPD'" in qtop("queue", "a").stderr


def test_paths_are_relative_to_the_file(load, home):
    settings = load('target = "jobs.db"\n[contexts.prod]\ntarget = "https://q.example"\ntoken_file = "token"')
    assert resolve_target(None, settings).address == str(home / "jobs.db")
    assert resolve_target("@prod", settings).token_file == str(home / "token")


def test_the_argument_beats_the_environment_which_beats_the_settings(load, monkeypatch):
    settings = load('target = "/c.db"')
    monkeypatch.setenv("QTOP_TARGET", "/b.db")
    assert [resolve_target(given, settings).address for given in ("/a.db", None)] == ["/a.db", "/b.db"]


def test_preferences_win_and_never_touch_the_written_file(load, home, qtop):
    load("# mine\n[console]\ncompact = false")
    assert qtop("config", "set", "console.compact", "true").returncode == 0
    assert qtop("config", "set", "console.interval_ms", "100").returncode == 0
    assert json.loads(qtop("config", "--json").stdout)["console"]["compact"] is True
    assert qtop("config", "get", "console.interval_ms").stdout == "500\n"
    assert (home / "config.toml").read_text() == "# mine\n[console]\ncompact = false"
    qtop("config", "unset", "console.compact")
    assert not load_settings().console.compact


def test_a_bad_preference_is_not_saved(qtop):
    assert "dark" in qtop("config", "set", "console.theme", "drak").stderr
    for key, value in (("console.them", "dark"), ("engine.heartbeat", "1h"), ("engine.workers", "many")):
        with pytest.raises(BadInput):
            save_preference(key, value)
    assert load_settings().engine.heartbeat == 5


def test_config_shows_no_password(load, qtop):
    load('target = "postgresql://a:hunter2@db/x"\n[tasks.x]\ncommand = ["mysql", "--password", "hunter2"]')
    shown = qtop("config").stdout
    assert "mysql" in shown and "hunter2" not in shown


@pytest.mark.parametrize("user", [None, "daemon"])
def test_a_tilde_is_the_home_of_whoever_runs_the_task(load, home, monkeypatch, user):
    monkeypatch.setenv("HOME", str(home))
    text = '[tasks.y]\ncommand = "./run"\n[tasks.x]\ncommand = ["~/run", "~/a"]\ncwd = "~"\n'
    tasks = load(text + (f'user = "{user}"' if user else "")).tasks
    own = pwd.getpwnam(user).pw_dir if user else str(home)
    assert (tasks["x"].command, tasks["x"].cwd, tasks["y"].command) == ([f"{own}/run", "~/a"], own, ["./run"])


@pytest.mark.parametrize(
    ("command", "warning"),
    [
        (["sh", "-c", 'date "+\\%F"'], "write '%'"),
        (["/bin/sh", "-c", "dump 'a' | gzip > f"], "pipefail"),
        (["cat", "~/config.toml"], "out in full"),
        (["bash", "-o", "pipefail", "-c", "dump | gzip > ~/f"], None),
        (["sh", "-c", "grep 'a|b' \"c|d\" e\\|f || date +%F"], None),
        (["grep", "a|b", "~/elsewhere"], None),
    ],
)
def test_what_a_crontab_line_would_do_differently_is_warned_of(load, home, monkeypatch, command, warning):
    monkeypatch.setenv("HOME", str(home))
    settings = load(f"[tasks.x]\ncommand = {json.dumps(command)}")
    problems = command_problems(settings, resolve_target(None, settings), ["x"])
    assert [warning in each for each in problems] == ([True] if warning else [])

import contextlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import psutil
import pytest

from qtop.errors import BadInput, QtopError, Refused, Unavailable
from qtop.model import JobFilter, JobRequest
from qtop.sources.remote import ssh
from qtop.sources.remote.frames import ResponseFrame, decode_frame
from tests.support import QTOP, eventually
from tests.support.fleet import shell
from tests.support.server import attach
from tests.support.sshd import Sshd


@pytest.fixture
def sshd(tmp_path, monkeypatch):
    with Sshd(tmp_path) as server:
        monkeypatch.setenv("PATH", server.path)
        yield server


def have_ended(processes):
    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(is_alive, processes))


def test_a_noisy_login_an_odd_path_and_calls_at_once(sshd, qtop):
    sshd.rc.write_text("echo Welcome; echo 'qtop/1 {}'; echo warning >&2; printf 'no line break'")
    name = "-a b'$(touch pwned);%41?#.db"
    assert qtop("queue", "--target", sshd.home / name, "sleep 1").returncode == 0
    with attach(f"ssh://box/~/{quote(name)}") as remote, ThreadPoolExecutor(8) as pool:
        receipts = list(pool.map(lambda n: remote.enqueue([JobRequest("sleep", [str(n)])])[0], range(10, 26)))
        args = {job.id: job.args for job in remote.jobs(JobFilter()).jobs}
        assert [args[receipt.id] for receipt in receipts] == [[str(n)] for n in range(10, 26)]
        assert remote.poll().kind == "sqlite"
        far_end = sshd.descendants()
        assert sum("--stdio" in each.cmdline() for each in far_end) == 1
    eventually(lambda: have_ended(far_end))
    assert not (sshd.home / "pwned").exists()


def test_looking_creates_nothing(sshd):
    before = set(sshd.home.rglob("*"))
    with attach(f"{sshd.url}/~/typo.db") as remote, pytest.raises(QtopError, match=r"typo\.db"):
        remote.poll()
    with attach(sshd.url) as remote:
        assert remote.poll().workers == []
    assert set(sshd.home.rglob("*")) == before


def test_a_forced_command_holds_a_key_to_reading_one_store(sshd, qtop):
    assert qtop("queue", "--target", sshd.home / "jobs.db", "sleep 1").returncode == 0
    sshd.rc.write_text("exec qtop serve --stdio --read-only --target jobs.db")
    with attach(sshd.url) as remote:
        assert remote.poll().queues[0].pending == 1
        with pytest.raises(Refused, match="read-only"):
            remote.enqueue([JobRequest("sleep", ["2"])])
    with attach(f"{sshd.url}/~/other.db") as remote, pytest.raises(Unavailable, match="limited to one"):
        remote.poll()


def test_a_dropped_connection_is_reported_and_made_again(sshd):
    with attach(sshd.url) as remote:
        remote.poll()
        far_end = sshd.descendants()
        sshd.stop()
        with pytest.raises(Unavailable, match=r"connection to 127\.0\.0\.1 dropped"):
            remote.poll()
        with pytest.raises(Unavailable, match=r"Cannot reach .* Connection refused"):
            remote.poll()
        eventually(lambda: have_ended(far_end))
        sshd.start()
        assert remote.poll().kind == "sqlite"


def test_a_far_end_that_hangs_is_replaced(sshd, monkeypatch):
    sshd.rc.write_text("cat > /dev/null; exit")
    monkeypatch.setattr(ssh, "_TIMEOUT_S", 2)
    with attach(sshd.url) as remote:
        with pytest.raises(Unavailable, match="did not answer within 2s"):
            remote.poll()
        sshd.rc.write_text("")
        eventually(lambda: not sshd.descendants())
        assert remote.jobs(JobFilter()).jobs == []


def test_a_far_end_that_stops_reading_a_large_request_is_replaced(sshd, monkeypatch):
    sshd.rc.write_text("while echo; do sleep 0.1; done; exit")
    monkeypatch.setattr("qtop.sources.remote.client._LONG_TIMEOUT_S", 0.5)
    with attach(sshd.url) as remote:
        with pytest.raises(Unavailable, match="did not answer"):
            remote.enqueue([JobRequest("sleep", ["1" * 2**22])])
        sshd.rc.write_text("")

        def poll():
            with contextlib.suppress(Unavailable):
                return remote.poll()

        assert eventually(poll).kind == "sqlite"


def test_a_far_end_that_hears_nothing_leaves_and_is_replaced_unnoticed(sshd):
    impatient = "from qtop.server import stdio; stdio.IDLE_S = 2; stdio.serve_stdio()"
    sshd.rc.write_text(f"exec {sys.executable} -c '{impatient}'")
    with attach(sshd.url) as remote:
        remote.poll()
        eventually(lambda: "qtop-ssh" not in [thread.name for thread in threading.enumerate()])
        eventually(lambda: not sshd.descendants())
        assert remote.poll().kind == "sqlite"


def test_nothing_outlives_a_killed_client(sshd):
    with subprocess.Popen([QTOP, sshd.url, "--json", "--watch"], stdout=subprocess.PIPE) as client:
        assert b'"kind":"sqlite"' in client.stdout.readline().replace(b" ", b"")
        processes = sshd.descendants() + psutil.Process(client.pid).children()
        client.kill()
    assert len(processes) >= 3
    eventually(lambda: have_ended(processes))


def test_a_shared_connection_is_joined_and_left_standing(sshd):
    with (sshd.folder / "ssh_config").open("a") as config:
        config.write("ControlMaster auto\nControlPath shared\n")
    with (
        contextlib.chdir(sshd.folder),
        subprocess.Popen(["ssh", "-qNM", "-oRemoteCommand=none", "box"]) as master,
    ):
        try:
            eventually((sshd.folder / "shared").exists)
            sshd.authorized_keys.write_text("")
            with attach("ssh://box") as remote:
                remote.poll()
                (far_end,) = [each for each in sshd.descendants() if "--stdio" in each.cmdline()]
            eventually(lambda: have_ended([far_end]))
            assert master.poll() is None
        finally:
            master.terminate()


def test_a_worker_started_over_ssh_outlives_the_session_without_holding_it(sshd, qtop):
    store = sshd.home / "jobs.db"
    qtop("queue", "--target", store, "sleep 2")
    assert qtop("start-worker", "--temporary", "--target", f"{sshd.url}{store}").returncode == 0
    eventually(lambda: not sshd.descendants())
    with attach(str(store)) as local:
        eventually(lambda: local.job("1").state == "processed" and local.poll().workers == [])
        assert local.job("1").attempts == 1


def configure(sshd, lines):
    """ssh takes the first value that it reads for each option."""
    config = sshd.folder / "ssh_config"
    config.write_text(f"{lines}\n{config.read_text()}")


@pytest.mark.parametrize("setting", ["LogLevel QUIET", "LogLevel DEBUG3\nLogVerbose *"])
def test_each_failed_login_names_its_cause_whatever_ssh_is_told_to_log(sshd, setting):
    configure(sshd, setting)
    other_key = (sshd.folder / "user_key.pub").read_text()
    for file, spoilt, words in (
        (sshd.known_hosts, "", "host key of 127.0.0.1 is not known"),
        (sshd.known_hosts, f"[127.0.0.1]:{sshd.port} {other_key}", "host key of 127.0.0.1 has changed"),
        (sshd.authorized_keys, "", "refused your ssh key"),
        (sshd.folder / "user_key", "not a key", "Load key .*user_key"),
        (sshd.folder / "ssh_config", "Port eleven", "cannot use its configuration: .* line 1"),
        (sshd.rc, "PATH=/nowhere", "qtop is not on the PATH"),
        (sshd.rc, "echo This account is not available.; exit 1", "did not start .* account is not available"),
        (sshd.rc, "export QTOP_CONFIG=/none.toml", "did not start on 127.0.0.1: .*Cannot read /none.toml"),
    ):
        sound = file.read_text()
        file.write_text(spoilt)
        with attach(sshd.url) as remote, pytest.raises(QtopError, match=words):
            remote.poll()
        file.write_text(sound)


@pytest.mark.parametrize(
    ("setting", "words", "rest_s", "logins"),
    [
        ("LogLevel QUIET", "box refused your ssh key", 60, 1),
        ("LogLevel QUIET", "box refused your ssh key", 0, 3),
        ("Host box\nProxyJump gate", "the jump host for box refused your ssh key", 60, 1),
        (
            "LogLevel QUIET\nHost box\nProxyJump gate",
            "jump host .* perhaps refusing your key",
            60,
            1,
        ),
    ],
)
def test_a_refused_login_is_not_repeated_at_every_poll(sshd, monkeypatch, setting, words, rest_s, logins):
    configure(sshd, f"{setting}\nHost gate\nHostName 127.0.0.1\nPort {sshd.port}")
    monkeypatch.setattr(ssh, "REST_AFTER_REFUSAL_S", rest_s)
    sshd.authorized_keys.write_text("")
    with attach("ssh://box") as remote:
        for _ in range(3):
            with pytest.raises(Refused, match=words):
                remote.poll()
    eventually(lambda: (sshd.folder / "sshd.log").read_text().count("authenticating user") == logins)


def test_a_host_that_is_configured_for_tunnels_still_runs_qtop(sshd):
    configure(sshd, "SessionType none\nStdinNull yes\nForkAfterAuthentication yes")
    with attach("ssh://box") as remote:
        assert remote.poll().kind == "sqlite"


def test_a_missing_ssh_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with attach("ssh://box") as remote, pytest.raises(Unavailable, match="Install the OpenSSH client"):
        remote.poll()


@pytest.mark.parametrize(
    "place",
    ["", "-oProxyCommand=x", "-l@box", "a@-V", "a`id`@box", "box;id", "$(id)", "a:pw@box", "box:0", "a b"],
)
def test_a_host_or_user_can_never_be_an_option_or_a_command(place):
    with pytest.raises(BadInput, match="is not of the form"):
        attach(f"ssh://{place}/jobs.db")


def test_waiting_for_a_job_outlasts_a_dropped_connection(sshd, local):
    script = "echo begun; until [ -e go ]; do sleep 0.05; done; echo ended; exit 5"
    local.configure({"deploy": shell(script, retries=0)}, app="")
    local.work()
    command = [QTOP, "queue", "--wait", "--timeout=60", "deploy", "--target", f"{sshd.url}{local.target}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as waiting:
        assert waiting.stdout.readline() == "begun\n"
        sshd.stop()
        assert any(line.endswith("Trying again.\n") for line in waiting.stderr)
        local.open("go")
        local.until(1, "dead")
        sshd.start()
        assert (waiting.stdout.read(), waiting.wait()) == ("ended\n", 5)


def test_a_line_that_is_nested_too_deeply_is_no_frame():
    assert decode_frame(b'qtop/1 {"new":' + b"[" * 100_000, ResponseFrame) is None

"""What real jobs print: read as they run, through each attempt, and within bounds."""

import subprocess
from random import Random

import psutil
import pytest

from qtop.engine.chunking import chunks_of, without_unfinished_word
from qtop.engine.shared_memory import SharedMemory, Stretch, new_shared_file
from qtop.errors import BadInput, NotFound
from tests.support import QTOP, eventually
from tests.support.fleet import shell

GATE = "until [ -e {0} ]; do sleep 0.02; done"


def text(fleet, job_id, attempt=None, **options):
    return "\n".join(fleet.monitor.output(str(job_id), attempt, **options).lines)


def shows(fleet, job_id, wanted):
    eventually(lambda: wanted in text(fleet, job_id), what=repr(wanted))
    return text(fleet, job_id)


def test_a_running_command_reads_as_on_a_terminal_and_a_cursor_gives_only_the_changes(fleet):
    script = rf"""printf 'one\n\033[31mtwo\033[0m\033]0;title\a\n 10%%\r 50%%'; {GATE.format("a")}
        printf '\r100%%\nlast'; {GATE.format("b")}"""
    fleet.configure(tasks={"copy": shell(script)})
    fleet.work()
    job_id = fleet.engine.enqueue("copy")
    assert shows(fleet, job_id, "50%") == "one\ntwo\n 50%"
    first = fleet.monitor.output(str(job_id))
    assert first.is_running and fleet.workers()[0].jobs[0].id == job_id
    assert fleet.monitor.output(str(job_id), cursor=first.cursor).lines == []
    fleet.open("a")
    shows(fleet, job_id, "last")
    change = fleet.monitor.output(str(job_id), cursor=first.cursor)
    assert (change.replaces, change.lines) == (1, ["100%", "last"])
    fleet.open("b")
    assert fleet.until(job_id, "processed").exit_code == 0
    assert text(fleet, job_id) == "one\ntwo\n100%\nlast" and fleet.workers()[0].jobs == ()


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("pushing with ghp_Q7Z9JQ7Z9J", "Q7Z9JQ7Z9JQ7Z9JQ7Z9JQ7Z9JQ"),
        ("pushing to postgres://app:Q7Z9", "JQ7Z9@db/shop"),
        ("pushing password=Q7Z9", "JQ7Z9"),
        ("pushing Q7Z9J ZZ77", "99JJ"),
    ],
)
def test_a_secret_that_spans_two_reads_never_shows(local, start, end):
    (local.folder / "script").write_text(f"printf %s '{start}'; {GATE.format('a')}; echo '{end}' done")
    local.configure(tasks={"push": {"command": ["sh", "script"]}})
    local.work(env={"API_TOKEN": "Q7Z9J ZZ7799JJ"})
    job_id = local.engine.enqueue("push")
    seen = shows(local, job_id, "pushing")
    local.open("a")
    assert not set("Q7Z9J") & set(seen + shows(local, job_id, "done"))


def test_each_attempt_keeps_its_exit_code_error_and_output_after_a_success(fleet, qtop):
    script = """echo x >> tries; n=$(wc -l < tries); echo "try $n"
        [ $n = 1 ] && { echo 'disk full' >&2; exit 23; }; [ $n = 2 ] && kill -9 $$; exit 0"""
    fleet.configure(tasks={"sync": shell(script, retries=3)})
    job_id = fleet.engine.enqueue("sync")
    command = [QTOP, "output", str(job_id), "--follow"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as follower:
        assert "Waiting" in follower.stderr.readline()
        fleet.work()
        assert sorted(follower.stdout.read().splitlines()) == ["disk full", "try 1", "try 2", "try 3"]
    job = fleet.job(job_id)
    assert [(run.attempt, run.exit_code, run.error) for run in job.runs] == [
        (1, 23, "exit status 23: disk full"),
        (2, 137, "killed by SIGKILL: try 2"),
        (3, 0, None),
    ]
    assert all(run.worker_name == "worker-1" and run.started_at <= run.ended_at for run in job.runs)
    assert qtop("output", job_id, "--attempt", 2).stdout == "try 2\n"
    assert "exit status 23" in qtop("job", job_id).stdout
    with pytest.raises(NotFound, match="has had 3 attempts"):
        text(fleet, job_id, 4)
    with pytest.raises(BadInput, match="cursor"):
        fleet.monitor.output(str(job_id), cursor="x")


def test_a_flood_keeps_its_start_and_end_in_bounded_space_and_can_be_followed(fleet):
    fleet.configure(tasks={"flood": shell(f"seq 12000000; {GATE.format('a')}; echo the end")})
    supervisor = fleet.work()
    job_id = fleet.engine.enqueue("flood")
    shows(fleet, job_id, "\n12000000\n")
    cursor = fleet.monitor.output(str(job_id)).cursor
    fleet.open("a")
    fleet.until(job_id, "processed")
    assert fleet.monitor.output(str(job_id), cursor=cursor).lines == ["the end", ""]
    lines = text(fleet, job_id).splitlines()
    [gap] = [place for place, line in enumerate(lines) if "left out about 95." in line]
    assert lines[:gap] == [str(number + 1) for number in range(gap)]
    assert lines[gap + 1 : -1] == [str(number) for number in range(int(lines[gap + 1]), 12000001)]
    assert 900_000 < sum(map(len, lines)) + len(lines) < 1_200_000
    assert max(psutil.Process(pid).memory_info().rss for pid in fleet.family(supervisor)) < 150e6


def test_the_error_after_a_long_progress_bar_is_kept_and_escapes_hide_no_secret(local):
    script = r"""printf 'Q7w8Zk\033(B\033[m9Lm3Np\033(B\033[m5Rs1Tv\n'
        seq 400000 | tr '\n' '\r'; echo; echo No space left on device"""
    (local.folder / "script").write_text(script)
    local.configure(tasks={"copy": {"command": ["sh", "script"]}})
    local.work(env={"API_TOKEN": "Q7w8Zk9Lm3Np5Rs1Tv"})
    job_id = local.engine.enqueue("copy")
    local.until(job_id, "processed")
    lines = text(local, job_id).splitlines()
    assert (lines[0], lines[-2:]) == ("***", ["400000", "No space left on device"])


def test_a_cancelled_attempt_has_its_own_error(local):
    script = f"[ -e a ] || {{ touch a; echo disk full; exit 3; }}; echo again; {GATE.format('b')}"
    local.configure(tasks={"sync": shell(script, retries=1)})
    local.work()
    job_id = local.engine.enqueue("sync")
    shows(local, job_id, "again")
    local.act("cancel", job_id)
    eventually(lambda: local.job(job_id).runs[-1].ended_at)
    assert [run.error for run in local.job(job_id).runs] == ["exit status 3: disk full", "Cancelled"]


def test_what_a_jobs_daemon_prints_later_goes_masked_to_the_log_and_to_no_other_job(local):
    local.deploy(f"""
import subprocess
@engine.task
def start(password):
    subprocess.Popen("{GATE.format("a")}; echo connected with " + password,
        shell=True, start_new_session=True)
@engine.task
def other():
    print("token=", end="", flush=True)
    print("Zq81hunterXX")
    subprocess.run("touch a; {GATE.format("b")}", shell=True)
""")
    local.configure(app="shop:engine", workers=1)
    local.work()
    shop = local.import_shop()
    local.until(shop.start.enqueue("Hx7secretPw99"), "processed")
    job_id = shop.other.enqueue()
    eventually(lambda: "connected with ***" in local.log())
    local.open("b")
    local.until(job_id, "processed")
    assert text(local, job_id) == "token=***\n" and "token=***\n" in local.log()


@pytest.mark.parametrize(
    "setup",
    ["", "logging.basicConfig(level='INFO')", "logging.basicConfig(level='INFO', filename='app.log')"],
)
def test_a_python_jobs_prints_records_and_programs_are_its_output_once_each_and_in_order(local, setup):
    local.deploy(f"""
import logging, subprocess
{setup}
@engine.task
def report():
    print("first")
    logging.getLogger("shop").info("second %s", 2)
    subprocess.run("echo third; echo password=hunter22", shell=True)
    print("fourth", subprocess.check_output(["echo", "own"]))
""")
    local.configure(app="shop:engine")
    local.work()
    job_id = local.import_shop().report.enqueue()
    local.until(job_id, "processed")
    first, record, *rest = text(local, job_id).splitlines()
    assert (first, rest) == ("first", ["third", "password=***", "fourth b'own\\n'"])
    assert record.endswith("second 2") and "hunter22" in text(local, job_id, reveal=True)
    log = local.log() + ((local.folder / "app.log").read_text() if "app.log" in setup else "")
    assert log.count("second 2") == log.count("third") == 1 and "hunter22" not in log


def test_a_daemon_that_a_python_job_started_can_still_print_when_its_worker_is_gone(local):
    local.deploy(f"""
import subprocess
@engine.task
def start():
    subprocess.Popen("{GATE.format("a")}; seq 100000 && touch alive", shell=True, start_new_session=True)
""")
    local.configure(app="shop:engine")
    supervisor = local.work()
    local.until(local.import_shop().start.enqueue(), "processed")
    supervisor.terminate()
    supervisor.wait()
    local.open("a")
    eventually((local.folder / "alive").exists)


def test_keep_outlasts_or_undercuts_the_engines_setting(fleet):
    fleet.configure(tasks={"long": shell("echo a", keep="1h"), "usual": shell("echo b")}, keep_processed=0.3)
    fleet.work()
    kept = fleet.engine.enqueue("long")
    fleet.until(kept, "processed")
    fleet.engine.enqueue("usual")
    eventually(lambda: fleet.queue().processed_total == 2 and len(fleet.jobs()) == 1)
    assert text(fleet, kept) == "a\n"
    rows = fleet.engine.store.database.read(lambda tx: tx.values("SELECT job FROM outputs"))
    assert rows == [kept]
    fleet.configure(tasks={"usual": shell("echo b")})
    keeps = {task.name: task.keep_s for task in fleet.monitor.tasks()}
    assert (keeps["usual"], keeps["noop"]) == (7 * 86400, 900)


def test_chunks_are_the_same_however_much_had_been_printed_when_they_were_cut():
    random = Random(1)
    pieces = ["é" * 40_000, "word " * 20_000, "line\n" * 9000, "\r50%" * 20_000, "x" * 70_000]
    shared, saved = SharedMemory(new_shared_file(1), 1).slot(0), []
    data = "".join(random.sample(pieces * 2, 10)).encode()
    for start in range(0, len(data), 7001):
        shared.add_output(data[start : start + 7001])
        [stretch] = shared.output_from(saved.pop().start if saved else 0)
        saved += chunks_of([stretch], str)
    assert saved == chunks_of([Stretch(0, data)], str)
    assert "\ufffd" not in "".join(chunk.text for chunk in saved)


@pytest.mark.parametrize(
    "line", ["Compressing...", "working", "....", "\r 45%", "5 MB/s", "Password:", "\x1b[1mok"]
)
def test_an_unfinished_line_of_ordinary_words_is_shown_at_once(line):
    assert without_unfinished_word(Stretch(0, line.encode())).data == line.encode()


def test_a_secret_whose_line_spans_the_end_of_its_job_is_masked_in_the_log(local):
    local.deploy(f"""
import subprocess
@engine.task
def start():
    subprocess.Popen("printf password=; touch b; {GATE.format("a")}; echo Zq81hunterXX; echo fin",
        shell=True, start_new_session=True)
    subprocess.run("{GATE.format("b")}", shell=True)
""")
    local.configure(app="shop:engine", workers=1)
    local.work()
    local.until(local.import_shop().start.enqueue(), "processed")
    local.open("a")
    eventually(lambda: "\nfin\n" in local.log())
    assert "hunterXX" not in local.log()

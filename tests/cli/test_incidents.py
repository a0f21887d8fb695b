"""Incidents on real workers: the headline and a one-shot check name the cause."""

import json
import socket

import pytest

from qtop.model import WorkerReport
from tests.support import eventually
from tests.support.server import TOKENS, ThreadServer


def assert_named(fleet, qtop, verdict, exit_code, *words):
    eventually(lambda: (queues := fleet.poll().queues) and queues[0].verdict == verdict, what=verdict)
    check = qtop("check")
    assert check.returncode == exit_code, check.stdout
    for text in (fleet.poll().message, check.stdout.splitlines()[0]):
        assert all(word in text for word in words), text


def test_a_misspelt_queue_comes_first_with_no_workers(fleet, qtop):
    fleet.work()
    qtop("queue", "--queue", "mial", "noop", "noop")
    assert_named(fleet, qtop, "no_workers", 2, "mial: no workers, 2 pending, oldest")
    assert qtop("check", "--queue", "mail").returncode == 0


def test_a_job_left_running_by_the_last_worker_is_critical(local, qtop):
    supervisor = local.work()
    local.tasks.job.enqueue("a", "wait", "never")
    local.started("a")
    supervisor.kill()
    assert_named(local, qtop, "no_workers", 2, "job 1 (job) was left running")
    assert qtop("check", "--ignore", "no_workers,stale_workers").returncode == 0


def test_a_worker_that_beats_but_never_claims(fleet, qtop):
    fleet.configure(alerts={"not_consuming": 0.5}, stale_after=30)
    fleet.monitor.report_worker(WorkerReport(id="idler", queues=["default"]), register=True)
    fleet.monitor.report_worker(WorkerReport(id="idler", active_jobs=0), register=False)
    fleet.tasks.noop.enqueue()
    assert_named(fleet, qtop, "not_consuming", 2, "1 idle worker, yet nothing started")


def test_an_idle_worker_is_not_blamed_for_a_task_that_it_does_not_know(local):
    local.work(name="app")
    local.configure(alerts={"not_consuming": 0.1}, app="")
    local.work(name="commands")
    local.tasks.job.enqueue_many([(name, "wait", "never") for name in "ab"])
    eventually(lambda: local.workers("commands")[0].uptime_s > 3)
    assert (local.queue().workers, local.queue().idle_workers, local.poll().alerts) == (2, 0, [])


def test_a_paused_queue_is_named_at_once_and_warns_when_jobs_have_waited(local, qtop):
    local.work()
    local.act("pause", "mail")
    local.tasks.mail.enqueue("a")
    assert_named(local, qtop, "paused", 0, "mail: paused by", "1 pending")
    local.configure(alerts={"wait": 0.1})
    assert_named(local, qtop, "paused", 1, "mail: paused by")


def test_one_hung_job_among_fast_ones(local, qtop):
    local.work("--workers", 2)
    local.tasks.watched.enqueue_many([(n,) if n != 49 else (n, "wait", "never") for n in range(200)])
    assert_named(local, qtop, "stuck", 1, "job 50 (watched) has run")
    qtop("cancel", 50, "--yes")
    assert_named(local, qtop, "ok", 0, "2 workers")


def test_a_poison_job(local, qtop):
    local.work()
    local.tasks.job.enqueue("poison", "die")
    local.until(local.tasks.noop.enqueue(), "processed")
    assert_named(local, qtop, "failing", 2, "1 dead job; job: Worker lost: killed by SIGKILL")


def test_an_error_storm(fleet, qtop):
    fleet.configure(retry_delay=600)
    fleet.work()
    fleet.tasks.job.enqueue_many([(n, "raise", f"order {n}: gateway 503") for n in range(50)])
    fleet.until_counts(failed=50)
    assert_named(fleet, qtop, "failing", 1, "100% failing", "gateway 503")
    (group,) = json.loads(qtop("failures", "--json").stdout)
    assert qtop("discard", "--cause", group["cause"], "--yes").stdout == "Discarded 50 jobs.\n"


def test_a_backlog_that_outgrows_the_workers(local, qtop):
    local.work()
    eventually(lambda: local.tasks.job.enqueue("slow", "sleep", 0.3) and local.queue().verdict == "saturated")
    assert_named(local, qtop, "saturated", 0, "the only worker is busy", "mostly job")


def test_a_healthy_busy_system_raises_nothing(local):
    local.configure(alerts={"not_consuming": 2})
    local.work("--workers", 2)

    def is_long_enough():
        local.tasks.noop.enqueue_many([(n,) for n in range(100)])
        local.tasks.locked.enqueue("a")
        snapshot = local.poll()
        assert snapshot.alerts == [] and {queue.verdict for queue in snapshot.queues} == {"ok"}
        return snapshot.workers[0].uptime_s > 5

    eventually(is_long_enough)


@pytest.mark.parametrize(
    ("arguments", "exit_code", "words"),
    [
        (["--ignore", "everything"], 3, "QTOP UNKNOWN - Invalid value for '--ignore'"),
        (["--target", "absent.db"], 2, "QTOP CRITICAL - There is no store"),
        ([], 2, "QTOP CRITICAL - no store yet at /"),
    ],
)
def test_check_follows_the_plugin_conventions(qtop, arguments, exit_code, words):
    plain, as_json = qtop("check", *arguments), qtop("check", *arguments, "--json")
    assert (plain.returncode, as_json.returncode, plain.stderr + as_json.stderr) == (exit_code, exit_code, "")
    assert plain.stdout.startswith(words)
    assert json.loads(as_json.stdout)["status"] == words.split()[1].lower()


def test_a_missing_store_is_critical_however_the_check_is_narrowed(qtop):
    for narrowing in (["--ignore", "store"], ["--queue", "mail"]):
        result = qtop("check", *narrowing)
        assert result.returncode == 2 and "jobs.db; `qtop work` makes one" in result.stdout
        assert "|" not in result.stdout


@pytest.mark.parametrize("listing", ["status", "workers", "queues", "jobs", "failures", "log"])
def test_a_listing_of_a_missing_store_does_not_pass_for_an_empty_queue(qtop, listing):
    result = qtop(listing, "--json")
    assert result.returncode == 0 and "no store yet at /" in result.stderr
    assert listing == "status" or json.loads(result.stdout) == []


def test_check_of_several_targets_gives_the_worst_and_names_each(qtop):
    qtop("queue", "sleep 1", "--target", "bad.db")
    qtop("queue", "sleep 1", "--target", "good.db")
    qtop("unqueue", 1, "--target", "good.db")
    for order in (["bad.db", "good.db"], ["good.db", "bad.db"]):
        result = qtop("check", *(f"--target={each}" for each in order))
        first, second = result.stdout.splitlines()
        assert result.returncode == 2 and first.startswith("QTOP CRITICAL - bad.db: default: no workers")
        assert "'bad.db pending'=1;" in first and second.startswith("ok: good.db: ")
    lines = qtop("--target=good.db", "check", "--target=gone.db", "--json").stdout.splitlines()
    found = [(each["target"], each["status"]) for each in map(json.loads, lines)]
    assert found == [("good.db", "ok"), ("gone.db", "critical")]


def test_check_of_several_queues_judges_each_and_misses_none(local, qtop):
    local.tasks.noop.enqueue()
    local.act("pause", "default")
    local.tasks.mail.enqueue("a")
    codes = [
        qtop("check", *(f"--queue={name}" for name in names.split())).returncode
        for names in ("default", "mail default", "default mial", "mail mial")
    ]
    assert codes == [0, 2, 3, 2]
    assert "no queue 'mial'. Did you mean 'mail'?" in qtop("check", "--queue=mail", "--queue=mial").stdout


def test_a_credential_goes_only_to_its_own_target(qtop, home, tmp_path):
    with ThreadServer(tmp_path) as server:
        context = f'[contexts.own]\ntarget = "{server.url}"\ntoken_file = "{server.token_files["read"]}"'
        (home / "config.toml").write_text(context)
        both = "check", "--target", "@own", "--target", server.url
        lines = qtop(*both, "--json", env={"QTOP_TOKEN": TOKENS["read"]}).stdout.splitlines()
        assert ["error" in json.loads(line) for line in lines] == [False, True]
        assert qtop(*both, "--token-file", server.token_files["read"]).returncode == 3


def test_silent_targets_share_one_timeout_and_hide_no_other(local, qtop):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        urls = [f"--target=http://127.0.0.1:{silent.getsockname()[1]}/{path}" for path in "ab"]
        result = qtop("check", "-t", 2, *urls, "--target", local.target)
    assert result.returncode == 2 and result.stdout.count("gave no answer in 2 s") == 2
    assert f"ok: {local.target}: " in result.stdout


def test_check_is_not_ok_without_evidence(qtop, tmp_path):
    with ThreadServer(tmp_path) as server:
        check = "check", "--target", server.url, "--token-file", server.token_files["read"]
        result = qtop(*check)
        assert result.returncode == 3 and result.stdout.startswith("QTOP UNKNOWN - mail: 7 pending; not yet")
        assert "=U" not in result.stdout and "'dead'" not in result.stdout
        assert qtop(*check, "--ignore", "wait").returncode == 0


def test_check_enforces_its_own_timeout(qtop):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        result = qtop("check", "-t", 0.5, "--target", f"http://127.0.0.1:{silent.getsockname()[1]}")
    assert (result.returncode, result.stdout) == (2, "QTOP CRITICAL - The target gave no answer in 0.5 s.\n")

"""When a job is stopped, all that it started is gone before its lock is free, after the same warning."""

import os
import re
import signal
from contextlib import suppress

import psutil
import pytest

from tests.support import eventually, program
from tests.support.fleet import is_running, shell

WAYS = ["timeout", "cancel", "shutdown", "worker killed", "supervisor killed", "watchdog killed too"]
# Its trap outlasts the shells above it, prints, and is in a process group of its own.
IMPORT = """
trap 'echo cleaning up; sleep 1.2; echo "end import $$" >> "$JOURNAL"; exit 1' TERM
echo "start import $$" >> "$JOURNAL"
sleep 300 & wait
"""


def stop(fleet, way, supervisor, job):
    worker = psutil.Process(fleet.workers("worker")[0].pid)
    if way == "cancel":
        fleet.act("cancel", job)
    elif way == "shutdown":
        supervisor.terminate()
    elif way == "worker killed":
        worker.kill()
    elif way == "watchdog killed too":
        supervisor.send_signal(signal.SIGSTOP)
        for child in psutil.Process(supervisor.pid).children():
            child.kill()
    if way in ("supervisor killed", "watchdog killed too"):
        supervisor.kill()


@pytest.mark.parametrize("way", WAYS)
def test_a_trap_gets_its_time_and_the_lock_is_held_until_it_ends(local, tmp_path, way):
    (tmp_path / "import.sh").write_text(IMPORT)
    script = "python3 -c \"import os; os.setpgid(0, 0); os.execvp('sh', ['sh', 'import.sh'])\" && echo done"
    tasks = {
        "import": shell(script, lock="db", retries=0, timeout=2 if way == "timeout" else 300),
        "next": shell('echo "start next $$" >> "$JOURNAL"', lock="db", queue="other"),
    }
    local.configure(tasks, grace=0)
    local.work("--queues", "other", name="other")
    supervisor = local.work("--queues", "default")
    job = local.engine.enqueue("import")
    pid = local.started("import")
    following = local.engine.enqueue("next")
    stop(local, way, supervisor, job)
    local.until(following, "processed")
    assert [words[:2] for words in local.journal()] == [
        ("start", "import"),
        ("end", "import"),
        ("start", "next"),
    ]
    assert not is_running(pid)
    if way in ("timeout", "cancel", "shutdown"):
        assert "cleaning up" in local.job(job).output


@pytest.mark.parametrize("way", ["cancel", "worker killed", "supervisor killed"])
def test_what_ignores_the_warning_is_killed_after_kill_after(local, way):
    script = (
        """timeout 300 sh -c 'trap "" TERM; echo "start deaf $$" >> "$JOURNAL"; while :; do sleep 1; done'"""
    )
    local.configure({"deaf": shell(script, kill_after=0.3, retries=0)}, kill_after=300)
    supervisor = local.work()
    job = local.engine.enqueue("deaf")
    pid = local.started("deaf")
    stop(local, way, supervisor, job)
    eventually(lambda: not is_running(pid))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can switch user")
@pytest.mark.parametrize(
    "through", [["su", "-s", "/bin/sh", "nobody"], ["runuser", "-u", "nobody", "--", "sh"]]
)
def test_a_command_run_through_su_is_stopped_and_has_its_time(local, through):
    script = "trap 'sleep 2.5; echo cleaned; exit 1' TERM; echo $$; sleep 300 & wait"
    local.configure({"backup": {"command": [program(through[0]), *through[1:], "-c", script], "retries": 0}})
    local.work()
    job = local.engine.enqueue("backup")
    pid = eventually(lambda: local.job(job).output).split()[-1]
    local.act("cancel", job)
    eventually(lambda: "cleaned" in local.job(job).output and not is_running(pid))


def test_a_python_job_cleans_up_when_its_supervisor_is_killed(local):
    supervisor = local.work()
    local.tasks.job.enqueue("a", "clean up")
    local.started("a")
    supervisor.kill()
    assert eventually(lambda: local.journal("cleaned"))


SLOW_TRAP = "trap 'sleep 1.2; echo released; exit 1' TERM;"


# From the bottom, a command that exits 0 before its worker is signalled cannot be told from a success.
@pytest.mark.parametrize(
    ("trap", "order"), [("", 1), ("", -1), (SLOW_TRAP, 1), (SLOW_TRAP, -1), ("trap 'exit 0' TERM;", 1)]
)
def test_sigterm_to_every_process_costs_a_command_no_attempt(local, trap, order):
    local.configure(
        {"long": shell(f'({trap} echo "start long $$" >> "$JOURNAL"; while :; do sleep 1; done) && true')}
    )
    supervisor = local.work()
    job = local.engine.enqueue("long")
    local.started("long")
    for pid in local.family(supervisor)[::order]:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    assert supervisor.wait() == 0
    ended = local.job(job)
    assert (ended.state, ended.attempts, ended.error) == ("pending", 0, None)
    assert ("released" in (ended.output or "")) == ("released" in trap)


def test_a_job_that_signals_its_own_group_has_simply_failed(local):
    local.configure({"tidy": shell("kill 0", retries=0)})
    local.work()
    (worker,) = local.workers()
    assert local.until(local.engine.enqueue("tidy"), "dead").error == "killed by SIGTERM"
    assert local.workers()[0].id == worker.id


def test_a_service_in_its_own_session_lives_on_and_may_print(local):
    service = """echo "start service $$" >> "$JOURNAL"; until [ -e go ]; do sleep 0.05; done
        seq 100000; seq 100000 >&2; echo "end service $$" >> "$JOURNAL" """
    local.configure({"start": {"command": ["sh", "-c", 'setsid nohup sh -c "$0" &', service]}})
    supervisor = local.work()
    local.until(local.engine.enqueue("start"), "processed")
    supervisor.terminate()
    supervisor.wait()
    local.open("go")
    assert eventually(lambda: local.journal("end"))


def test_what_a_command_leaves_running_ends_before_its_lock_is_free(local):
    local.configure({"start": shell('sleep 300 & echo "start child $!" >> "$JOURNAL"', lock="x")})
    local.work()
    local.until(local.engine.enqueue("start"), "processed")
    assert not is_running(local.started("child"))
    assert local.events()[0].message.endswith("ended what it left running: sleep")


def test_background_work_that_soon_ends_is_waited_for(local):
    local.configure({"upload": shell("(sleep 1.5; echo done) & echo started")})
    local.work()
    assert local.until(local.engine.enqueue("upload"), "processed").output == "started\ndone\n"


@pytest.mark.parametrize("ending", ["return", "raise ValueError"])
def test_what_a_locked_python_job_leaves_running_ends_before_its_lock_is_free(local, ending):
    local.deploy(f"""import subprocess
from tests.support.tasks import mark
@engine.task(lock="db", retries=0)
def job(leaves_a_child):
    subprocess.run(["true"])
    mark("start", "child", subprocess.Popen(["sleep", "300"]).pid if leaves_a_child else 0)
    {ending}
""")
    state, task = "processed" if ending == "return" else "dead", local.import_shop().job
    local.work("shop")
    local.until(task.enqueue(True), state)
    assert not is_running(local.started("child"))
    if ending == "return":
        workers = [local.until(task.enqueue(False), state).worker for _ in range(2)]
        assert workers[0] == workers[1]


def test_a_child_of_subprocess_run_has_its_time(local):
    local.deploy("""import subprocess
@engine.task(retries=0)
def job():
    script = "trap 'sleep 1; echo end a $$ >> $JOURNAL; exit' TERM;"
    script += "echo start a $$ >> $JOURNAL; sleep 300 & wait"
    subprocess.run(["sh", "-c", script])
""")
    local.work("shop")
    job = local.import_shop().job.enqueue()
    local.started("a")
    local.act("cancel", job)
    assert eventually(lambda: local.journal("end"))


def test_siblings_of_a_failed_coroutine_do_not_resume_and_other_leftovers_show_no_secret(local, qtop):
    local.deploy("""import asyncio
from tests.support import concurrent_tasks
leaves_work = engine.task(name="leaves_work", priority=-1)(concurrent_tasks.leaves_work)
collects = engine.task(name="collects", priority=-2)(concurrent_tasks.collects)
async def fail(): raise ValueError
async def sibling():
    try:
        await asyncio.sleep(0.1)
        print("resumed")
    finally:
        print("cleaned up")
@engine.task(retries=5, retry_delay=300)
async def first(): await asyncio.gather(sibling(), fail())
@engine.task
async def second(): await asyncio.sleep(0.3)
""")
    shop = local.import_shop()
    shop.leaves_work.enqueue("hunter2-xyz")
    jobs = [shop.first.enqueue(), shop.second.enqueue(), shop.collects.enqueue()]
    jobs.append(shop.second.using(priority=-3).enqueue())
    qtop("run", "shop")
    first, second, *later = map(local.job, jobs)
    printed = "".join(job.output or "" for job in later)
    assert set(re.findall(r"(\w+) says \*\*\*", printed)) == {"thread", "task", "callback", "executor"}
    assert "hunter2" not in printed
    assert first.output.startswith("cleaned up\n") and (second.state, second.output) == ("processed", None)


def test_a_shared_client_whose_task_was_cancelled_is_not_used_again(local, qtop):
    local.deploy("""import asyncio
readers = []
@engine.task(coalesce=True, retries=0)
async def job(number):
    if not readers:
        readers.append(asyncio.create_task(asyncio.sleep(300)))
    assert not readers[0].done()
""")
    local.import_shop().job.enqueue_many([(1,), (2,)])
    qtop("run", "shop")
    assert local.counts() == {"processed": 2}


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_locked_jobs_multiprocessing_child_ends_before_its_lock_is_free(local, method):
    local.deploy(f"""import multiprocessing, time
from tests.support.tasks import mark
@engine.task(lock="db")
def job():
    child = multiprocessing.get_context({method!r}).Process(target=time.sleep, args=[300], daemon=True)
    child.start()
    mark("start", "child", child.pid)
""")
    local.work("shop")
    local.until(local.import_shop().job.enqueue(), "processed")
    assert not is_running(local.started("child")) and "Replacing worker" in local.log()


def test_a_leftover_of_any_name_is_noted_in_the_output(local):
    local.configure({"sync": shell("ln -s /bin/sleep синхронизация; ./синхронизация 300 &")})
    local.work()
    assert "left running: синхрон" in local.until(local.engine.enqueue("sync"), "processed").output


def test_a_frozen_supervisors_locked_job_is_not_started_again_on_its_host(local):
    frozen = local.work("--workers", 2, name="frozen")
    locked = local.tasks.locked.enqueue("locked", "wait", "go")
    local.tasks.job.enqueue("plain", "wait", "go")
    local.started("locked"), local.started("plain")
    thaw = local.freeze(frozen)
    local.work("--workers", 2, name="other")
    eventually(lambda: len(local.starts("plain")) == 2)
    thaw()
    local.open("go")
    assert local.until(locked, "processed").attempts == len(local.starts("locked")) == 1

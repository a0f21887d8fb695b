"""Nothing that one job does, to its process or by its size, fails or delays the others."""

import resource

import psutil
import pytest

from tests.support import ROOT, eventually
from tests.support.fleet import shell

HEAD = "import asyncio, decimal, io, os, resource, signal, socket, subprocess, sys, time\n"
DAMAGE = {
    "closes stdout": "sys.stdout.close(); sys.stderr.close()",
    "closes the buffer": "io.TextIOWrapper(sys.stdout.buffer).close()",
    "detaches stdout": "sys.stdout = io.TextIOWrapper(sys.stdout.detach())",
    "replaces stdout": "sys.stdout = io.StringIO(); sys.stdout.close()",
    "closes descriptors": "os.close(1); os.close(2)",
    "changes folder": "os.chdir('/')",
    "clears the environment": "os.environ.clear()",
    "lowers the precision": "decimal.getcontext().prec = 2",
    "sets the umask": "os.umask(0o777)",
    "closes the loop": "asyncio.get_event_loop().close(); asyncio.run(asyncio.sleep(0))",
    "leaves an alarm": "signal.setitimer(signal.ITIMER_REAL, 0.2)",
    "lowers a limit": "resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))",
    "lowers the recursion limit": "sys.setrecursionlimit(30)",
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_what_a_job_does_to_its_process_fails_no_later_job(local, damage):
    local.deploy(f"""{HEAD}
@engine.task
async def first(): pass

@engine.task
def job(is_damaging):
    if is_damaging:
        {damage}
        return
    print("fine"), print("fine", file=sys.stderr)
    assert os.path.exists("shop.py") and os.environ["JOURNAL"] and os.umask(0o022) != 0o777
    assert decimal.Decimal(1234) * 1 == 1234

@engine.task
async def last():
    await asyncio.sleep(0.3)
    subprocess.run(["echo"], check=True)
""")
    shop = local.import_shop()
    shop.first.enqueue()
    shop.job.enqueue_many([(number == 50,) for number in range(300)])
    shop.last.enqueue()
    local.work("shop")
    local.until_counts(processed=302)
    assert local.queue().failed_total == 0


@pytest.mark.parametrize(("retries", "jobs"), [(3, 6), (1, 1)])
def test_a_worker_whose_jobs_keep_failing_is_replaced_in_time(local, retries, jobs):
    local.deploy(f"""import pathlib
connected_to = pathlib.Path("server").read_text()

@engine.task(retries={retries})
def query():
    if pathlib.Path("server").read_text() != connected_to:
        raise ConnectionError("the connection is closed")
""")
    (local.folder / "server").write_text("first")
    shop = local.import_shop()
    local.work("shop")
    local.until(shop.query.enqueue(), "processed")
    (local.folder / "server").write_text("restarted")
    shop.query.enqueue_many([()] * jobs)
    local.until_counts(processed=1 + jobs)


def test_an_error_storm_replaces_few_workers(local):
    local.work()
    local.tasks.job.enqueue_many([(number, "raise", "down") for number in range(100)])
    local.until_counts(dead=100)
    assert len({pid for _, pid in local.journal("start")}) <= 6


def test_jobs_that_kill_workers_wait_and_others_go_first(local):
    local.configure(retry_delay=300)
    local.tasks.job.enqueue_many([(number, "die") for number in range(8)])
    healthy = local.tasks.mail.enqueue("healthy")
    local.work()
    local.until(healthy, "processed")
    assert [name for name, _ in local.journal("start")][:9] == [*map(str, range(8)), "healthy"]
    (group,) = local.monitor.failures()
    assert (group.count, group.error) == (8, "Worker lost: killed by SIGKILL")


@pytest.mark.parametrize(
    "body",
    [
        "def __str__(self): raise RuntimeError",
        "def __getattr__(self, name): raise RuntimeError",
        "def __bool__(self): raise SystemExit",
        "__notes__ = property(lambda self: 1 / 0)",
        "def __str__(self): return '\\ud800\\0' * 5_000_000",
    ],
)
def test_an_exception_that_cannot_be_formatted_is_an_ordinary_failure(local, body):
    local.configure(retry_delay=300)
    local.deploy(f"class Odd(Exception):\n    {body}\n@engine.task\ndef job():\n    raise Odd")
    local.work("shop")
    (worker,) = local.workers()
    job = local.until(local.import_shop().job.enqueue(), "failed")
    assert "Odd" in job.error and job.output and job.attempts == 1
    assert local.workers()[0].id == worker.id


def test_a_command_runs_once_in_an_app_that_holds_many_files(local):
    def allow_more_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (2000, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    local.configure({"say": shell("echo hi")})
    local.deploy("files = [open(__file__) for _ in range(1100)]")
    local.work("shop", preexec_fn=allow_more_files)
    job = local.until(local.engine.enqueue("say"), "processed")
    assert (job.attempts, job.output) == (1, "hi\n")


def test_failing_jobs_with_large_arguments_are_masked_by_their_worker(local):
    supervisor = psutil.Process(local.work().pid)
    before = sum(supervisor.cpu_times()[:2])
    local.tasks.login.enqueue_many([("password=x token=y " * 30_000, "hunter2-secret")] * 4)
    local.until_counts(dead=4)
    workers_cpu_s = sum(supervisor.cpu_times()[2:4]) + sum(
        sum(each.cpu_times()[:2]) for each in supervisor.children()
    )
    assert sum(supervisor.cpu_times()[:2]) - before < workers_cpu_s and "hunter2" not in local.log()


def test_a_flood_of_output_keeps_its_end(local):
    local.configure({"flood": shell("yes 0123456789 | head -c 200000000; echo; echo last")})
    local.work()
    output = local.until(local.engine.enqueue("flood"), "processed").output
    assert output.endswith("\nlast\n") and len(output) <= 32 * 1024


def test_a_job_that_writes_to_the_workers_socket_fails_alone(local):
    local.deploy("""import os, sys
@engine.task(retries=0)
def job(is_damaging):
    if is_damaging:
        os.write(int(sys.orig_argv[-3]), b"\\0\\0\\0\\2xx")
""")
    local.import_shop().job.enqueue_many([(True,), (False,)])
    local.work("shop")
    eventually(lambda: local.job(2).state == "processed")


def test_the_example_unit_outlives_a_job_that_is_killed_for_memory():
    assert "\nOOMPolicy=continue\n" in (ROOT / "examples/qtop.service").read_text()


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_failed_job_lets_go_of_its_locks(local, kind):
    local.deploy(f"""import fcntl
@engine.task(retries=5, retry_delay=300)
{kind} job(fails):
    lock = open("own.lock", "w")
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    if fails:
        error = ValueError()
        raise error
""")
    task = local.import_shop().job
    local.work("shop")
    local.until(task.enqueue(True), "failed")
    local.until(task.enqueue(False), "processed")


def test_each_job_starts_with_the_apps_own_precision(local, qtop):
    local.deploy("""import decimal
@engine.task
def job():
    print(decimal.getcontext().prec)
    decimal.getcontext().prec = 3
if __import__("os").environ.get("QTOP_WORKER"):
    decimal.getcontext().prec = 12
""")
    jobs = local.import_shop().job.enqueue_many([()] * 3)
    qtop("run", "shop")
    assert [local.job(job).output for job in jobs] == ["12\n"] * 3

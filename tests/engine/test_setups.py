"""Ordinary deploys, users and containers."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from tests.support import QTOP, eventually, program

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def release(local, number):
    folder = local.folder / f"releases/{number}"
    code = "from shop import VERSION\n@engine.task\ndef version(): print('release', VERSION)"
    local.deploy(code, f"releases/{number}/shop/tasks.py")
    (folder / "shop/__init__.py").write_text(f"VERSION = {number}")
    (local.folder / "next").symlink_to(folder)
    (local.folder / "next").replace(local.folder / "current")
    return folder


@pytest.mark.parametrize("way", ["from a shell", "from a service manager", "by path", "with its own venv"])
def test_workers_follow_a_switched_link_and_outlive_the_old_release(local, way):
    current, old, command = local.folder / "current", release(local, 1), [QTOP]

    def add_venv(folder):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
        packages = next(folder.glob("venv/lib/*/site-packages"))
        (packages / "outer.pth").write_text(
            f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
        )

    if way == "with its own venv":
        add_venv(old)
        command = [old / "venv/bin/python", "-m", "qtop_tui"]
    app, folder = (f"{current}/shop/tasks.py", "/") if way == "by path" else ("shop.tasks:engine", current)
    environment = os.environ | {"PWD": str(current) if way == "from a shell" else "/"}
    local.supervisors.append(subprocess.Popen([*command, "work", app], cwd=folder, env=environment))
    (first,) = eventually(local.workers)
    assert local.until(local.engine.enqueue("version"), "processed").output == "release 1\n"
    if way == "with its own venv":
        add_venv(local.folder / "releases/2")
    release(local, 2)
    shutil.rmtree(old)
    eventually(lambda: [worker for worker in local.workers() if worker.id != first.id])
    assert local.until(local.engine.enqueue("version"), "processed").output == "release 2\n"


@as_root
@pytest.mark.parametrize("namespace", ["--uts", "--pid"])
def test_a_second_container_on_the_same_volume_runs(local, namespace):
    container = [program("unshare"), namespace, "--fork", "--kill-child"]
    if subprocess.run([*container, "true"]).returncode:
        pytest.skip("namespaces are not allowed here")
    rename = ["sh", "-c", 'hostname second && exec "$@"', "sh"] if namespace == "--uts" else []
    local.work()
    local.work(prefix=[*container, *rename], wait=False)
    eventually(lambda: len(local.workers()) == 2)
    local.tasks.job.enqueue_many([(name, "wait", "go") for name in "ab"])
    local.until_counts(processing=2)
    assert "crash" not in [event.action for event in local.monitor.past.events()]


@as_root
@pytest.mark.parametrize("home", [{}, {"HOME": "/"}], ids=["no HOME", "unwritable HOME"])
def test_a_user_with_no_account_and_no_home(store_target, home):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.toml").write_text('[tasks.say]\ncommand = ["id", "-u"]')
        shutil.chown(folder, 54321)
        target = store_target if "://" in store_target else str(folder / "jobs.db")
        environment = {
            "QTOP_CONFIG": str(folder / "config.toml"),
            "QTOP_TARGET": target,
            "TMPDIR": name,
            **home,
        }
        # It may read anything, since Python itself may be installed in root's home.
        user = [program("setpriv"), "--reuid=54321", "--regid=54321", "--clear-groups"]
        user += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]

        def run(*arguments):
            options = {"env": environment | {"PATH": os.defpath}, "cwd": folder, "text": True}
            return subprocess.run([*user, QTOP, *arguments], capture_output=True, **options)

        for arguments in (
            ["queue", "say"],
            ["run"],
            ["work", "--temporary"],
            ["check"],
            ["--json"],
            ["config"],
        ):
            result = run(*arguments)
            assert result.returncode == 0 and "Traceback" not in result.stderr, (arguments, result)
        assert run("job", "1").stdout.split()[-1] == "54321"


@pytest.mark.parametrize("maximum", [1, 3])
def test_a_worker_started_on_demand_counts_within_a_later_supervisors_maximum(local, maximum):
    local.configure(workers=maximum, lifetime=4)
    local.act("start_worker")
    local.work()
    local.tasks.noop.enqueue()
    eventually(lambda: len(local.workers()) == maximum == local.poll().max_workers)

    def has_taken_over():
        workers = local.workers()
        assert len(workers) <= max(2, maximum)
        return [worker.name for worker in workers if not worker.name.startswith("worker")] == []

    eventually(has_taken_over)
    eventually(lambda: len(local.workers("worker")) == maximum)

"""The examples in Python, on real workers."""

import os
import runpy
import shutil
import subprocess
import sys
import tomllib
from contextlib import closing
from uuid import uuid4

import pytest
from fastapi.testclient import TestClient

from tests.support import ROOT, eventually, program
from tests.support.fleet import Fleet
from tests.support.installing import installed
from tests.support.postgres import Postgres


def test_the_tour(tmp_path, monkeypatch):
    shutil.copy(ROOT / "examples/tour.py", tmp_path)
    with closing(Fleet(str(tmp_path / "tour.db"), tmp_path, monkeypatch)) as fleet:
        supervisor = fleet.work("tour:engine", "--concurrency", 10)
        printed = subprocess.check_output([sys.executable, "tour.py"], cwd=tmp_path, text=True, timeout=60)
        assert printed.splitlines() == [
            *("area processed 6", "area processed 20", "unreliable processed worked at attempt 2"),
            "endless dead Timed out after 0.2s",
            *("call_api processed 2", "call_api processed 3", *["print_page processed None"] * 2),
        ]
        eventually(lambda: [job.task for job in fleet.jobs("scheduled")] == ["tidy"])
        supervisor.terminate()
        supervisor.wait()
        assert all(
            part in fleet.log() for part in (" starts", "ended with Interrupted", "is complete", " stops")
        )


def test_fastapi(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "examples/fastapi_shop.py", tmp_path)
    shop = runpy.run_path("fastapi_shop.py", run_name="fastapi_shop")
    client, order = TestClient(shop["app"]), {"customer": str(uuid4()), "prices": ["1.10", "2.25"]}
    with closing(Fleet(str(tmp_path / "shop.db"), tmp_path, monkeypatch)) as fleet, shop["engine"]:
        fleet.work("fastapi_shop:engine", "--concurrency", 10)
        fleet.until(job := client.post("/orders", json=order).json()["job"], "processed")
        assert client.get(f"/orders/{job}").json() == {
            "state": "processed",
            "progress": {"done": 2, "total": 2, "message": "items"},
            "invoice": {"total": "3.35"},
        }
        assert client.get("/orders/99").status_code == 404


@pytest.fixture
def django_python():
    """Django 6 needs Python 3.12."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    packages = ["django~=6.1.0", *project["dependencies"], *project["optional-dependencies"]["postgres"]]
    if sys.version_info >= (3, 12):
        create = f'"{sys.executable}" -m venv env'
    else:
        create = f'"{program("micromamba")}" create -qy -p ./env --override-channels -c conda-forge'
        create += " python=3.12 pip"
    script = f'{create} && env/bin/python -m pip install -q "$@"'
    return installed("django", ["sh", "-c", script, "sh", *packages]) / "env/bin/python"


@pytest.mark.timeout(600)  # The first run installs Python and Django.
def test_django(django_python, tmp_path, monkeypatch, request):
    server = Postgres("fsync=off")
    request.addfinalizer(server.destroy)
    shutil.copytree(ROOT / "examples/django_shop", tmp_path, dirs_exist_ok=True)
    shutil.copy(ROOT / "tests/support/django_scenario.py", tmp_path)
    shutil.copy(ROOT / "tests/support/django_stops.py", tmp_path)
    with (
        (tmp_path / "shop/tasks.py").open("a") as tasks,
        (tmp_path / "shop/settings.py").open("a") as settings,
    ):
        print("import django_stops", file=tasks)
        options = {"django_stops.overruns": {"timeout": 1, "retries": 0}}
        print(f"TASKS['default']['OPTIONS']['tasks'] |= {options}", file=settings)
    fleet = Fleet(server.url(), tmp_path, monkeypatch)
    request.addfinalizer(fleet.close)
    fleet.configure(app="", orphan_after=60, stale_after=60, retry_delay=300)
    env = {name: value for name, value in os.environ.items() if name != "QTOP_TARGET"}
    env |= {"PGHOST": "127.0.0.1", "PGPORT": str(server.port), "PGUSER": "postgres", "PGDATABASE": "postgres"}
    env["PYTHONPATH"] = f"{ROOT}/core:{ROOT}/tui"

    def manage(*arguments):
        done = subprocess.run(
            [django_python, "manage.py", *arguments], cwd=tmp_path, env=env, capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()

    def work(concurrency):
        command = [
            django_python,
            "-m",
            "qtop_tui",
            "work",
            "--django",
            "shop.settings",
            "--concurrency",
            concurrency,
        ]
        fleet.supervisors.append(subprocess.Popen(command, cwd=tmp_path, env=env))
        eventually(lambda: [each for each in fleet.workers("shop") if each.concurrency == int(concurrency)])

    def check_stop(task, error):
        begun, job = len(fleet.starts("waits")), fleet.engine.enqueue(f"django_stops.{task}")
        if task == "waits":
            eventually(lambda: len(fleet.starts("waits")) > begun)
            fleet.act("cancel", job)
        eventually(
            lambda: (str(job), error) in fleet.journal("finished") and fleet.job(job).runs[-1].ended_at
        )

    manage("migrate", "--run-syncdb")
    work("1")
    manage("shell", "-c", "import django_scenario; django_scenario.before_the_restart()")
    server.stop("fast")
    server.start()
    manage("shell", "-c", "import django_scenario; django_scenario.after_the_restart()")
    check_stop("overruns", "builtins.TimeoutError")
    fleet.supervisors[0].terminate()
    fleet.supervisors[0].wait()
    work("4")
    manage("shell", "-c", "import django_scenario; django_scenario.after_the_restart()")
    check_stop("overruns", "builtins.TimeoutError")
    check_stop("waits", "qtop.QtopError")
    before = fleet.counts()
    manage("test", "shop")
    assert fleet.counts() == before == {"processed": 8, "dead": 3, "cancelled": 1, "scheduled": 2}

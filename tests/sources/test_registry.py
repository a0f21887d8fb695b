"""Sources come from entry points. Only the chosen one is imported, and a broken one harms no other."""

import json
import re
import subprocess
import sys
import tomllib

import pytest

from qtop.errors import Unavailable
from tests.sources.systems import write_cpanel
from tests.support import ROOT
from tests.support.server_faults import ScriptedServer, http

GUIDE = (ROOT / "docs/adding-a-source.md").read_text()
EXAMPLE = dict(re.findall(r"```(python|toml)\n(.*?)```", GUIDE, re.DOTALL))
DETECTED = """
from pathlib import Path

from qtop.sources.registry import SourceEntry
from qtop_spool import Spool

SOURCES = [SourceEntry("Tiny", __name__, "tiny://NAME", schemes=("tiny",), detected_at=("http",))]


class Tiny(Spool):
    def detect(self):
        return True


def open_source(target, settings):
    return Tiny(Path(__file__).parent)
"""
HALF_BROKEN = """
from qtop.sources.registry import SourceEntry

SOURCES = [SourceEntry("Half", "no_such_module", "half://NAME", schemes=("half",), detected_at=("http",))]
"""


def install(site, name, code, entry_point=None):
    """Lays a package out as pip does."""
    metadata = site / f"qtop_{name}-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: qtop-{name}\nVersion: 1.0\n")
    line = entry_point or f"{name} = qtop_{name}:SOURCES"
    (metadata / "entry_points.txt").write_text(f"[qtop.sources]\n{line}\n")
    (site / f"qtop_{name}.py").write_text(code)


@pytest.fixture(autouse=True)
def packages(tmp_path, monkeypatch):
    site = tmp_path / "site"
    [(name, entries)] = tomllib.loads(EXAMPLE["toml"])["project"]["entry-points"]["qtop.sources"].items()
    install(site, name, EXAMPLE["python"], entry_point=f"{name} = {entries}")
    install(site, "tiny", DETECTED)
    install(site, "broken", "raise RuntimeError('no luck')")
    install(site, "half", HALF_BROKEN)
    install(site, "misshapen", "SOURCES = ['tiny']")
    install(site, "malformed", "", entry_point="no equals sign")
    monkeypatch.setenv("PYTHONPATH", str(site))


def modules_imported_by(*arguments):
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); "
    command = [sys.executable, "-c", code + "from qtop_tui.cli import main; main()", *arguments]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())


def test_the_documented_example_works_once_installed(qtop, tmp_path):
    (tmp_path / "spool/mail").mkdir(parents=True)
    (tmp_path / "spool/mail/1").touch()
    target = f"spool:{tmp_path}/spool"
    [queue] = json.loads(qtop(target, "--json").stdout)["queues"]
    assert (queue["name"], queue["pending"], queue["dead"]) == ("mail", 1, None)
    assert qtop("jobs", "--target", target).stderr == "Spool cannot list jobs.\n"
    assert qtop("queues", "--target", f"{target}/absent").stderr.startswith("Cannot read ")


def test_a_source_from_another_package_is_opened_by_its_scheme_and_by_detection(qtop):
    with ScriptedServer(http(404, b"{}")) as server:
        for target in ("tiny://x", server.url):
            result = qtop(target, "--json")
            assert (json.loads(result.stdout)["kind"], result.stderr) == ("spool", "")


def test_help_and_an_unknown_scheme_list_every_source(qtop):
    listed = " ".join(qtop("--help").stdout.split())
    assert "tiny://NAME Tiny" in listed
    assert "cpanel:[/folder] cPanel" in listed
    complaint = qtop("queues", "--target", "tinny://ann:s3cret@x").stderr
    assert complaint.startswith(
        "Unknown kind of target 'tinny:'. Did you mean 'tiny'? Known: postgresql, http,"
    )
    assert "'broken' is broken" in complaint


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("broken://x", "The source 'broken' is broken (RuntimeError: no luck)"),
        ("half://x", "No module named 'no_such_module'"),
        ("misshapen://x", "not a list of SourceEntry"),
        ("ssh:box", "needs '//' after 'ssh:'"),
    ],
)
def test_a_source_that_cannot_be_opened_says_why_in_one_line(qtop, target, words):
    result = qtop("queues", "--target", target)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert words in result.stderr


def test_only_the_chosen_source_is_imported(tmp_path):
    def sources(*arguments):
        prefixes = ("qtop.sources.systems.", "qtop.sources.remote.", "qtop_tiny", "qtop_half")
        return {name for name in modules_imported_by(*arguments) if name.startswith(prefixes)}

    assert sources(write_cpanel(tmp_path), "--json") == {"qtop.sources.systems.cpanel"}
    assert sources("tiny://x", "--json") == {"qtop_tiny"}
    assert not modules_imported_by("--help") & {"httpx", "redis", "psycopg"}


def test_a_store_does_not_pay_for_the_entry_points(tmp_path):
    imported = modules_imported_by("queue", "--target", str(tmp_path / "jobs.db"), "sleep 1")
    assert "qtop.sources.engine" in imported
    assert not imported & {"importlib.metadata", "qtop.sources.registry"}


def test_a_server_that_is_down_at_first_is_identified_later(bunqueue, watch):
    bunqueue.stop()
    monitor = watch(bunqueue.url)
    with pytest.raises(Unavailable, match="Connection refused"):
        monitor.poll()
    bunqueue.start()
    assert (monitor.poll().kind, monitor.source.name) == ("bunqueue", "bunqueue")


def test_a_bare_redis_url_is_recognised_by_its_keys(redis_server, watch):
    monitor = watch(redis_server.url)
    with pytest.raises(Unavailable, match=r"Found no Celery, .* or Dramatiq at redis://"):
        monitor.poll()
    redis_server.client.sadd("rq:queues", "rq:queue:mail")
    assert monitor.poll().kind == "rq"

"""The manual's examples run, and its links and options exist."""

import re
import shlex
import subprocess
import sys

import click
import msgspec
import pytest

from qtop.config import Receiver, Settings, load_settings
from qtop.engine.tasks import command_specs
from qtop.model import JudgedSnapshot
from qtop_tui.cli import MODULE_OF
from qtop_tui.cli import qtop as commands
from tests.support import ROOT

PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(language, *, holding=""):
    return [
        pytest.param(block, id=path.stem)
        for path, text in PAGES.items()
        for block in re.findall(rf"```{language}\n(.*?)```", text, re.S)
        if re.search(holding, block, re.M)
    ]


@pytest.mark.parametrize(
    "block", blocks("toml", holding=r"^\[(tasks|engine|contexts|notify|server|alerts|console)")
)
def test_settings_examples_load(block, home):
    (home / "config.toml").write_text(block)
    settings = load_settings()
    assert command_specs(settings).keys() == settings.tasks.keys()


@pytest.mark.parametrize("block", blocks("console", holding=r"\A\$ qtop (?!serve)"))
def test_transcripts_are_true(block, qtop):
    for command, output in re.findall(r"^\$ qtop (.*)\n((?:[^$].*\n)*)", block, re.M):
        result = qtop(*shlex.split(command))
        assert (result.returncode, result.stdout) == (0, output), command


@pytest.mark.parametrize("block", blocks("python", holding="Engine"))
def test_python_examples_enqueue_jobs_that_run(block, qtop, tmp_path):
    (tmp_path / "shop.py").write_text(block)
    subprocess.run([sys.executable, "shop.py"], cwd=tmp_path, check=True)
    result = qtop("run", "shop:engine")
    assert result.returncode == 0 and "a@example.com" in result.stdout


@pytest.mark.parametrize("block", blocks("json", holding='"summary"'))
def test_the_snapshot_example_has_the_models_shape(block):
    assert msgspec.json.decode(block, type=JudgedSnapshot).queues


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        destination = (page.parent / path).resolve() if path else page
        assert destination.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", destination.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_options_exist(page):
    for name, rest in re.findall(r"\bqtop ([a-z-]+)([^`\n|#]*)", PAGES[page]):
        if name in MODULE_OF:
            command = commands.get_command(click.Context(commands), name)
            known = {spelling for option in command.params for spelling in option.opts}
            assert set(re.findall(r"(?<![\w-])--[a-z-]+", rest)) <= known, (name, rest)


def test_every_command_and_setting_is_documented():
    manual = "".join(PAGES.values())
    sections = (Settings().engine, Settings().console, Settings().alerts, Settings().server, Receiver())
    names = [*MODULE_OF, *(key for section in sections for key in section.__struct_fields__)]
    assert [name for name in names if not re.search(rf"[` .]{name}\b", manual)] == []

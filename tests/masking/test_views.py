"""Real workers fail with a secret in their error and output, and no view shows any of it."""

import json
import re
import subprocess
import sys
from random import Random

from qtop.model import JobFilter, JobRequest
from tests.support.secret_spellings import ENCODINGS, leaks, marked_secret
from tests.support.server import ThreadServer

APP = """
from qtop import Engine
from tests.support.secret_spellings import ENCODINGS, padding

engine = Engine()

def message(password, encoding, before, after):
    return f"{padding(before)} {ENCODINGS[encoding](password)} {padding(after)}"

@engine.task(retries=0)
def log_in(password, encoding, before, after):
    raise ValueError(message(password, encoding, before, after))
"""
# Where the log, a list and the store cut an error, and where the store cuts the end of a traceback.
HEAD_CUTS = (300, 1000, 2000)
TAIL_CUT = 32 * 1024


def long_pieces(text):
    """Too long to occur by chance. Hex takes more characters, because views are full of times and ids."""
    words = " ".join(set(text.split()))
    return set(re.findall(r"(?=([0-9a-fA-F]{14}|(?![0-9a-fA-F]{6})[A-Za-z0-9]{6}))", words))


def test_no_view_shows_a_secret_in_any_encoding_near_any_cut(local, qtop, tmp_path):
    (tmp_path / "shop.py").write_text(APP)
    local.configure(app="shop:engine")
    random, requests, spellings = Random(11), [], []
    for encoding, encode in ENCODINGS.items():
        for cut in (*HEAD_CUTS, TAIL_CUT):
            secret = marked_secret(random)
            spellings.append(encode(secret))
            offset = random.randrange(len(spellings[-1]))
            before, after = (
                (50, cut - offset) if cut == TAIL_CUT else (cut - len("ValueError: ") - offset, 50)
            )
            requests.append([secret, encoding, before, after])
    enqueue = "import json, shop, sys; [shop.log_in.enqueue(*args) for args in json.load(sys.stdin)]"
    subprocess.run(
        [sys.executable, "-c", enqueue], input=json.dumps(requests), text=True, cwd=tmp_path, check=True
    )
    run = qtop("run", "shop:engine")
    assert local.counts() == {"dead": len(requests)}

    views = {"run": run.stdout + run.stderr}
    for command in ("jobs --limit 1000 --json", "jobs", "job 4", "failures", "log", "check", "--json"):
        views[command] = qtop(*command.split()).stdout
        assert views[command], command
    with ThreadServer(tmp_path, target=local.monitor.target) as server:
        for path in ("/api/v1/snapshot", "/api/v1/failures", "/api/v1/events", "/metrics", "/queue/tasks"):
            views[path] = server.call("GET", path, "read").raise_for_status().text
    assert views["jobs --limit 1000 --json"].count("ValueError") == len(requests)
    secret_pieces = long_pieces(" ".join(spellings))
    for name, shown in views.items():
        assert not secret_pieces & long_pieces(shown), name

    for listed in local.jobs():
        whole, spelled = local.job(listed.id), spellings[listed.id - 1]
        # Only what follows the exception's name, for a traceback's own words hold any three letters.
        texts = [text.rpartition("ValueError")[2] for text in (listed.error, whole.error, whole.output)]
        assert not leaks(spelled, " ".join(texts)), requests[listed.id - 1]
    for secret, *_ in requests[:8]:
        assert local.monitor.jobs(JobFilter(search=secret[:6])).jobs == []


def test_no_view_shows_the_secrets_of_a_tasks_command_or_environment(local, qtop):
    script = 'echo "logging in with $1"; echo "refused: $1 and $SHOP_TOKEN" >&2; exit 1'
    local.configure({"dump": {"command": ["sh", "-c", script, "--password", "Q7Z9J-Q7Z9J"], "retries": 0}})
    local.monitor.enqueue([JobRequest("dump", [])])
    run = qtop("run", env={"SHOP_TOKEN": "J9Z7Q-J9Z7Q"})
    assert local.job(1).error == "exit status 1: refused: *** and ***"
    commands = ("jobs", "job 1 --reveal", "failures", "log", "config", "tasks", "--json")
    shown = run.stdout + run.stderr + "".join(qtop(*command.split()).stdout for command in commands)
    assert "Q7Z9J" not in shown and "J9Z7Q" not in shown

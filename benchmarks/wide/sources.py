"""Each source that is not a store, through the commands that read it."""

import json

from benchmarks import seeding
from benchmarks.sandbox import TOKEN
from benchmarks.wide.shapes import NO_MATCH, many_jobs, store_with
from tests.sources.systems import Spirion, cpanel_task, write_cpanel
from tests.support import QTOP, bunqueue, swarm
from tests.support.sshd import Sshd

_SNAPSHOT = (["--json"],)
_LISTS = (*_SNAPSHOT, ["jobs"], ["jobs", "--search", NO_MATCH])
_FAILURES = (*_LISTS, ["failures"])
_BULK_STEP = 1000


def sources(sandbox, kind, n):
    store = store_with(sandbox, "sqlite", many_jobs, n)
    seeding.add_workers(store, n // 10)
    systems = (
        ("qtop over HTTP, 4N jobs and N/10 workers", _http(sandbox, store), _FAILURES),
        ("qtop over SSH, the same", _ssh(sandbox, store), _FAILURES),
        ("RQ, N jobs and N/10 workers", _rq(sandbox, n), _FAILURES),
        ("bunqueue, N jobs in 10 queues", _bunqueue(sandbox, n), _FAILURES),
        ("Swarm, N/10 tasks", _swarm(sandbox, n // 10), _LISTS),
        ("cPanel, N/10 tasks", _cpanel(sandbox, n // 10), _LISTS),
        ("Spirion, 10N rows in N/1,000 scans", _spirion(sandbox, n), _SNAPSHOT),
    )
    for system, environment, lines in systems:
        for words in lines:
            cost = sandbox.meter(QTOP, *words, env=environment)
            assert words != ["--json"] or json.loads(cost["output"])["queues"]
            yield f"`qtop {' '.join(words)}`; {system}", cost


def _http(sandbox, store):
    _, client = sandbox.serve(store)
    return {"QTOP_TARGET": str(client.base_url), "QTOP_TOKEN": TOKEN}


def _ssh(sandbox, store):
    server = sandbox.enter_context(Sshd(sandbox.new_folder()))
    return {"QTOP_TARGET": server.url + store, "PATH": server.path}


def _rq(sandbox, n):
    server = sandbox.new_redis()
    seeding.add_rq_workers(server, n // 10)
    seeding.add_rq_jobs(server, n)
    return {"QTOP_TARGET": server.target}


def _bunqueue(sandbox, n):
    server = sandbox.enter_context(bunqueue.Bunqueue(sandbox.new_folder()))
    server.push_dead("mail", "TimeoutError")
    for queue in map(seeding.queue_name, range(10)):
        for start in range(0, n // 10, _BULK_STEP):
            jobs = [{"data": {"number": number}} for number in range(start, min(n // 10, start + _BULK_STEP))]
            assert server.post(f"/queues/{queue}/jobs/bulk", jobs=jobs)["ok"]
    return {"QTOP_TARGET": server.url, "QTOP_TOKEN": bunqueue.TOKEN}


def _swarm(sandbox, tasks):
    server = sandbox.enter_context(swarm.Swarm())
    for number in range(tasks):
        server.add_task("commit", number)
    return {"QTOP_TARGET": server.target, "QTOP_TOKEN": swarm.TICKET}


def _cpanel(sandbox, tasks):
    return {
        "QTOP_TARGET": write_cpanel(sandbox.new_folder(), waiting_queue=list(map(cpanel_task, range(tasks))))
    }


def _spirion(sandbox, n):
    database = Spirion(sandbox.postgres)
    for scan in range(max(1, n // 1000)):
        database.add(scan, {0: 5000, 1: 1000, 2: 4000})
    return {"QTOP_TARGET": database.target}

"""Odd requests against real stores: each gets a success or a clear 4xx."""

import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qtop.config import Settings
from qtop.model import STATES, JobRequest
from qtop.server.routes import ROUTES
from qtop.targets import resolve_target
from tests.support.server import ThreadServer

ODD = ["", "\0", "a\0b", "\ud800", "%", "-1", "1", "2", "9" * 30, "1e999", "nan", "0/1", "²", "x" * 3000]
TEXT = st.sampled_from([*ODD, "default", "sleep", "w1"]) | st.text(max_size=8)
NUMBER = st.sampled_from([0, 1, -1, 2**31, 2**53, 2**63, 10**400, 1e308]) | st.floats()
ANYTHING = st.recursive(
    st.none() | st.booleans() | NUMBER | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)


def some_of(**parts):
    return st.fixed_dictionaries({}, optional=parts)


TIME = (
    st.sampled_from(["0", "6h", "forever", "02:30", "0001-01-02", "9999-12-31T23:59-23:59", "9" * 11]) | TEXT
)
SEARCH = st.tuples(st.sampled_from(["", "task:", "worker:", "since:", "ſtate:"]), TIME).map("".join)
COUNT = st.sampled_from(["1", "7", "1000", "2592000"]) | TEXT
FILTER = {"state": st.sampled_from(STATES), "search": SEARCH, "since": TIME}
FILTER |= dict.fromkeys(("queue", "cause", "task", "worker"), TEXT)
QUERIES = {
    "/api/v1/jobs": some_of(**FILTER, limit=TEXT, cursor=TEXT),
    "/api/v1/job-ids": some_of(**FILTER),
    "/api/v1/job": st.fixed_dictionaries({"id": TEXT}, optional={"reveal": TEXT}),
    "/api/v1/output": st.fixed_dictionaries({"id": COUNT}, optional={"attempt": COUNT, "cursor": TEXT}),
    "/api/v1/events": some_of(limit=COUNT, search=TEXT, since=TIME, until=TIME),
    "/api/v1/history": some_of(queue=TEXT, task=TEXT, since=TIME, until=TIME, span_s=COUNT),
    "/api/v1/trends": some_of(by=st.sampled_from(["queue", "task"]), name=TEXT, span_s=COUNT, rows=COUNT),
    "/api/v1/alerts": some_of(limit=COUNT),
    "/queue/tasks": some_of(limit=TEXT),
}
REQUEST = st.fixed_dictionaries(
    {"task": st.just("sleep") | TEXT, "args": st.just(["1"]) | st.lists(ANYTHING, max_size=2)},
    optional={"delay_s": NUMBER, "queue": TEXT, "at": TIME},
)
ACTION = st.fixed_dictionaries({"ids": st.lists(TEXT, min_size=1, max_size=2)}, optional={"actor": TEXT})
BODIES = {
    "/api/v1/jobs": st.lists(REQUEST, max_size=2),
    "/api/v1/ack": some_of(rule=st.just("no_workers") | TEXT, queue=TEXT, for_s=NUMBER, actor=TEXT),
    "/workers": some_of(
        workerId=TEXT, name=TEXT, queues=st.lists(TEXT, max_size=2), hostname=TEXT, pid=NUMBER
    ),
    "/workers/{id:path}/heartbeat": some_of(activeJobs=NUMBER, processed=NUMBER, failed=NUMBER),
}
STARTS_NO_PROCESS = [route for route in ROUTES if not route.path.endswith("worker")]


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def engine_server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzzed")
    is_file = request.param == "sqlite"
    address = str(folder / "jobs.db") if is_file else request.getfixturevalue("postgres").new_database()
    with ThreadServer(folder, target=resolve_target(address, Settings())) as server:
        server.monitor.enqueue([JobRequest("sleep", ["1"]), JobRequest("sleep", ["2"], 600)])
        server.call("POST", "/workers", json={"workerId": "w1"}).raise_for_status()
        yield server


def escaped(text):
    return quote(text, safe="", errors="surrogatepass")


@settings(max_examples=300)
@given(route=st.sampled_from(STARTS_NO_PROCESS), data=st.data())
def test_no_request_gets_a_server_error(engine_server, route, data):
    url, body = route.path, None
    if "{id:path}" in url:
        url = url.replace("{id:path}", escaped(data.draw(TEXT)))
    if route.method == "POST":
        body = json.dumps(
            data.draw(BODIES.get(route.path, ACTION) if data.draw(st.integers(0, 4)) < 4 else ANYTHING)
        )
    elif url in QUERIES:
        url += "?" + "&".join(f"{name}={escaped(value)}" for name, value in data.draw(QUERIES[url]).items())
    reply = engine_server.call(route.method, url, content=body)
    assert reply.status_code in (200, 400, 404, 405, 413, 501), reply.text
    assert reply.status_code == 200 or reply.json()["error"]

import pytest

from qtop.model import Job, Worker, WorkerReport
from qtop.server.app import LARGEST_BODY


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("GET", "/api/v1/jobs?limit=1001", None, 400, "<= 1000 - at limit"),
        ("GET", "/api/v1/jobs?limit=0", None, 400, ">= 1 - at limit"),
        ("GET", "/api/v1/jobs?state=done", None, 400, "'done'"),
        ("GET", "/api/v1/job-ids?queues=mail", None, 400, "Did you mean 'queue'?"),
        ("GET", "/api/v1/job", None, 400, "missing required field id"),
        ("GET", "/api/v1/job?id=9", None, 404, "No job 9."),
        ("GET", "/api/v2/jobs", None, 404, "No route for GET /api/v2/jobs"),
        ("PUT", "/api/v1/jobs", None, 405, "No route for PUT"),
        ("POST", "/api/v1/jobs", b'[{"task": "send"', 400, "not valid JSON"),
        ("POST", "/api/v1/jobs", b'[{"task": "\xff"}]', 400, "not valid JSON"),
        ("POST", "/api/v1/jobs", b'[{"task": "a", "args": ' + b"[" * 100_000, 400, "not valid JSON"),
        ("POST", "/api/v1/jobs", b'[{"task": "send", "arg": []}]', 400, "unknown field arg"),
        ("POST", "/api/v1/jobs", b" " * (LARGEST_BODY + 1), 413, "over 8 MiB"),
        ("POST", "/api/v1/actions/discard", b"{}", 400, 'needs "ids"'),
        ("POST", "/api/v1/actions/discard?dry_run=1", b'{"ids": [1]}', 400, "Unknown parameter"),
        ("POST", "/api/v1/jobs?delay_s=600", b'[{"task": "send"}]', 400, "Unknown parameter"),
        ("DELETE", "/workers/w:1?dry_run=1", b"", 400, "Unknown parameter"),
        ("GET", "/api/v1/failures?queue=mail", b"", 400, "Unknown parameter"),
        ("GET", "/api/v1/job-ids?queue=mail&queue=bulk", b"", 400, "only once"),
        ("POST", "/workers", b'{"pid": "many"}', 400, "at pid"),
        ("POST", "/workers/w:1/heartbeat", b'{"processed": -1}', 400, "at processed"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_gets_a_clear_4xx(shared_server, method, path, body, status, words):
    reply = shared_server.call(method, path, content=body)
    assert (reply.status_code, reply.json()["ok"]) == (status, False)
    assert words in reply.json()["error"]
    assert shared_server.source.changes == []


def test_the_log_is_searched_and_running_is_a_state(server):
    server.source.all_jobs[0].state = "processing"
    assert server.call("GET", "/api/v1/job-ids?state=running&state=dead").json() == ["1"]
    found = [len(server.call("GET", f"/api/v1/events?search={words}").json()) for words in ("MAIL+some", "x")]
    assert found == [1, 0]


def test_a_bug_is_a_500_that_shows_no_detail(server):
    server.source.fault = KeyError("inner detail")
    reply = server.call("GET", "/api/v1/snapshot")
    assert reply.status_code == 500
    assert "hit a bug" in reply.json()["error"]
    assert "inner detail" not in reply.text


def test_a_dry_run_changes_nothing_and_the_real_one_says_who(server):
    body = {"ids": [1, "2", 1], "actor": "ann@laptop\x1b"}
    preview = server.call("POST", "/api/v1/actions/cancel", json=body | {"dry_run": True}).json()
    assert preview == {"question": "Cancel 2 jobs?", "consequence": "What cancel does.", "ids": ["1", "2"]}
    assert server.source.changes == []
    outcome = server.call("POST", "/api/v1/actions/cancel", json=body).json()
    assert outcome == {"done": 2, "skipped": 0, "message": "Cancelled 2 jobs."}
    assert server.source.changes == [("cancel", ["1", "2"], "ann@laptop\ufffd (HTTP from 127.0.0.1)")]


def test_large_replies_are_compressed_for_those_who_ask(server):
    server.source.workers = [Worker(f"w{number}", "mailer", (), "active") for number in range(500)]
    packed = server.call("GET", "/api/v1/snapshot")
    plain = server.call("GET", "/api/v1/snapshot", headers={"Accept-Encoding": "identity"})
    assert packed.num_bytes_downloaded * 10 < plain.num_bytes_downloaded
    assert packed.json()["workers"] == plain.json()["workers"]


def test_workers_are_listed_in_bunqueues_shape(server):
    server.source.workers.append(Worker("w2", "quiet", (), "stale"))
    data = server.call("GET", "/workers").json()["data"]
    known, unknown = data["workers"]
    now = known.pop("registeredAt") + known.pop("uptime")
    assert now - known.pop("lastSeen") == 4000
    assert known == {
        **{
            "id": "w:1",
            "name": "mailer",
            "queues": ["mail"],
            "concurrency": 1,
            "hostname": "app1",
            "pid": 42,
        },
        **{"status": "active", "activeJobs": 1, "processedJobs": 120, "failedJobs": 2, "currentJob": None},
    }
    assert (unknown["lastSeen"], unknown["processedJobs"]) == (None, None)
    assert data["stats"] == {
        **{"total": 2, "active": 1, "activeJobs": 1, "concurrencySlots": 1},
        **{"totalProcessed": None, "totalFailed": None},
    }


def test_workers_register_beat_and_leave_as_on_bunqueue(server):
    made_up = server.call("POST", "/workers").json()["data"]["workerId"]
    beat = server.call("POST", "/workers/w%3A1/heartbeat", json={"activeJobs": 3})
    assert beat.json() == {"ok": True, "data": {"ok": True}}
    assert server.source.changes == [
        WorkerReport(id=made_up, queues=[], concurrency=1),
        WorkerReport(id="w:1", active_jobs=3),
    ]
    gone = {"ok": False, "error": "Worker not found"}
    assert server.call("DELETE", "/workers/w:1").json() == {"ok": True, "data": {"removed": True}}
    again, late = server.call("DELETE", "/workers/w:1"), server.call("POST", "/workers/w:1/heartbeat")
    assert [(reply.status_code, reply.json()) for reply in (again, late)] == [(404, gone), (200, gone)]


def test_a_source_without_worker_rows_says_so(server):
    server.source.workers = None
    reply = server.call("GET", "/workers")
    assert reply.status_code == 501
    assert "does not list its workers" in reply.json()["error"]


def test_the_queue_routes_have_swarms_shapes(server):
    status = {"tasks": 7, "futureTasks": 1, "workers": 1, "maxWorkers": None, "workerLifetime": None}
    assert server.call("GET", "/queue/status").json() == status

    due = "2027-01-02T16:00:00.500Z"
    server.source.all_jobs = [
        Job(id=n, task="send", queue="mail", state="scheduled", due_at=due) for n in (9, 10)
    ]
    (group,) = (tasks := server.call("GET", "/queue/tasks").json()["tasks"]).values()
    assert list(tasks) == ["futureTasks"]
    assert [(group[file]["id"], group[file]["time"]) for file in sorted(group)] == [
        (9, 1798905600),
        (10, 1798905600),
    ]
    assert server.call("GET", "/queue/tasks?limit=1").json()["truncated"]
    server.source.all_jobs = []
    assert server.call("GET", "/queue/tasks").json() == {"tasks": []}

    assert server.call("GET", "/queue/worker").content == b""
    assert server.call("POST", "/queue/worker?retire=1").content == b""
    assert [change[0] for change in server.source.changes] == ["start_worker", "start_temporary_worker"]

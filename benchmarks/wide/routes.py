"""Every HTTP route. Memory is the server's, after the reply."""

import time

from benchmarks import seeding
from benchmarks.gauges import memory_mb, timed
from benchmarks.sandbox import stop
from benchmarks.wide.shapes import JOBS, LISTS, NO_MATCH, SNAPSHOTS, WORKERS, cases_by_shape

_SHARED_POLL_S = 0.5
_POLLING = ("/api/v1/snapshot", "/metrics", "/queue/status", "/workers")


def _cases(n):
    worker = f"/workers/{seeding.worker_id(0)}"
    jobs = {"ids": list(range(n + 1, 2 * n + 1))}  # The dead ones.
    return (
        (("GET /healthz", None), JOBS),
        (("GET /api/v1/offer", None), JOBS),
        (("GET /api/v1/snapshot", None), SNAPSHOTS),
        (("GET /metrics", None), SNAPSHOTS),
        (("GET /queue/status", None), SNAPSHOTS),
        (("GET /workers", None), WORKERS),
        (("GET /queue/tasks", None), LISTS),
        (("GET /api/v1/jobs", None), LISTS),
        (("GET /api/v1/jobs?state=pending&limit=1000", None), LISTS),
        ((f"GET /api/v1/jobs?search={NO_MATCH}", None), LISTS),
        (("GET /api/v1/job-ids?state=dead", None), JOBS),
        (("GET /api/v1/job?id=1", None), JOBS),
        (("GET /api/v1/output?id=1", None), JOBS),
        (("GET /api/v1/history", None), SNAPSHOTS),
        (("GET /api/v1/trends?name=default", None), SNAPSHOTS),
        (("GET /api/v1/alerts", None), JOBS),
        (("GET /api/v1/failures", None), LISTS),
        (("GET /api/v1/tasks", None), SNAPSHOTS),
        (("POST /api/v1/jobs", [{"task": "sleep", "args": ["0"], "delay_s": 600}]), SNAPSHOTS),
        (("POST /api/v1/actions/pause", {"ids": ["default"]}), JOBS),
        (("POST /api/v1/actions/retry", jobs), JOBS),
        (("POST /api/v1/actions/cancel", jobs), JOBS),
        (("POST /api/v1/actions/discard", jobs), JOBS),
        (("GET /api/v1/events", None), JOBS),
        (("POST /workers", {"workerId": "outsider", "queues": ["default"]}), WORKERS),
        ((f"POST {worker}/heartbeat", {"processed": 1}), WORKERS),
        ((f"DELETE {worker}", None), WORKERS),
        (("POST /queue/worker?retire=1", None), WORKERS),  # They are over the maximum, so none starts.
    )


def routes(sandbox, kind, n):
    for shape, target, cases in cases_by_shape(sandbox, kind, n, _cases(n)):
        server, client = sandbox.serve(target)
        client.event_hooks["response"].append(lambda response: response.raise_for_status())
        client.get("/api/v1/tasks")  # Opens the store.
        for request, body in cases:
            method, path = request.split()
            if path in _POLLING:
                time.sleep(_SHARED_POLL_S)  # Or it would be answered from the last route's poll.
            cost = timed(client.request, method, path, json=body)
            yield f"`{request}`; {shape}", cost | {"peak_mb": memory_mb(server.pid)}
        stop(server)

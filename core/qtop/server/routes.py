"""Every route that needs a token, with its effect. The effect alone decides which tokens may call it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from qtop.actions import ACTIONS
from qtop.server import api, bunqueue_api, metrics, swarm_api
from qtop.server.access import Effect
from qtop.server.reply import Reply
from qtop.server.request import ApiRequest
from qtop.sources.remote.protocol import API


class Route(NamedTuple):
    method: str
    path: str
    effect: Effect
    handle: Callable[[ApiRequest], Reply]
    keeps_shared_poll: bool = False  # For a frequent write that changes little.

    @property
    def writes(self) -> bool:
        return self.effect in ("enqueue", "change")


ROUTES = (
    Route("GET", f"{API}/offer", "introduce", api.offer),
    Route("GET", f"{API}/snapshot", "read", api.snapshot),
    Route("GET", f"{API}/jobs", "read", api.jobs),
    Route("GET", f"{API}/job", "read", api.job),
    Route("GET", f"{API}/output", "read", api.output),
    Route("GET", f"{API}/job-ids", "read", api.job_ids),
    Route("GET", f"{API}/failures", "read", api.failures),
    Route("GET", f"{API}/events", "read", api.events),
    Route("GET", f"{API}/history", "read", api.history),
    Route("GET", f"{API}/trends", "read", api.trends),
    Route("GET", f"{API}/alerts", "read", api.alerts),
    Route("GET", f"{API}/tasks", "read", api.tasks),
    Route("POST", f"{API}/jobs", "enqueue", api.enqueue),
    Route("POST", f"{API}/ack", "change", api.ack),
    *(Route("POST", f"{API}/actions/{name}", "change", partial(api.act, ACTIONS[name])) for name in ACTIONS),
    Route("GET", "/workers", "read", bunqueue_api.workers),
    Route("POST", "/workers", "change", bunqueue_api.register),
    Route("POST", "/workers/{id:path}/heartbeat", "change", bunqueue_api.heartbeat, keeps_shared_poll=True),
    Route("DELETE", "/workers/{id:path}", "change", bunqueue_api.unregister),
    Route("GET", "/queue/status", "read", swarm_api.status),
    Route("GET", "/queue/tasks", "read", swarm_api.tasks),
    Route("GET", "/queue/worker", "change", swarm_api.start_worker),
    Route("POST", "/queue/worker", "change", swarm_api.start_worker),
    Route("GET", "/metrics", "read", metrics.metrics),
)

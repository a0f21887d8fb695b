"""The routes under /api/v1: the monitor's methods, one for one."""

from typing import Annotated

from msgspec import Meta, Struct

from qtop.actions import Action
from qtop.errors import BadInput, Refused
from qtop.model import STATE_WORDS, STATES, Capabilities, JobFilter, JobRequest, State
from qtop.monitor import MOST_EVENTS
from qtop.server.calls import Call, PageSize
from qtop.server.content import Content
from qtop.sources.remote.protocol import ActionRequest, ServedCapabilities
from qtop.text import clean


class _Filter(Struct):
    state: tuple[str, ...] = ()
    queue: str | None = None
    search: str | None = None
    cause: str | None = None

    @property
    def wanted(self) -> JobFilter:
        return JobFilter(tuple(map(_state, self.state)), self.queue, self.search, self.cause)


class _Page(_Filter):
    limit: PageSize = 100
    cursor: str | None = None


class _Freshness(Struct):
    max_age_s: Annotated[float, Meta(ge=0)] | None = None


class _OneJob(Struct):
    id: str
    reveal: bool = False


class _Log(Struct):
    limit: Annotated[int, Meta(ge=1, le=MOST_EVENTS)] = 200
    search: str | None = None


def _state(word: str) -> State:
    if word.lower() not in STATE_WORDS:
        raise BadInput(f"'{clean(word, 60)}' is not a state. Known: {', '.join(STATES)}.")
    return STATE_WORDS[word.lower()]


def snapshot(call: Call) -> Content:
    return call.poll.show(Content.json, call.query(_Freshness).max_age_s)


def offer(call: Call) -> Content:
    call.refuse_query()
    if not call.caller.may("read"):
        return Content.json(
            ServedCapabilities(frozenset({"enqueue"}), system="a qtop server with an enqueue token")
        )
    offered, source = call.monitor.capabilities(), call.monitor.source
    system = source.name
    if call.monitor.target.read_only or not call.caller.may("change"):
        offered = Capabilities(offered.abilities - {"enqueue", "register"})
        system += " served read-only" if call.monitor.target.read_only else " with a read-only token"
    return Content.json(
        ServedCapabilities(offered.abilities, offered.actions, system, source.default_interval_ms)
    )


def jobs(call: Call) -> Content:
    page = call.query(_Page)
    return Content.json(call.monitor.jobs(page.wanted, page.limit, page.cursor))


def job(call: Call) -> Content:
    asked = call.query(_OneJob)
    if asked.reveal:
        call.caller.require("reveal")
    return Content.json(call.monitor.job(asked.id, reveal=asked.reveal))


def job_ids(call: Call) -> Content:
    return Content.json(call.monitor.job_ids(call.query(_Filter).wanted))


def failures(call: Call) -> Content:
    call.refuse_query()
    return Content.json(call.monitor.failures())


def events(call: Call) -> Content:
    asked = call.query(_Log)
    return Content.json(call.monitor.events(asked.limit, asked.search))


def tasks(call: Call) -> Content:
    call.refuse_query()
    return Content.json(call.monitor.tasks())


def enqueue(call: Call) -> Content:
    call.refuse_query()
    requests = call.body(list[JobRequest])
    if not call.caller.may("change"):
        allowed = call.monitor.settings.server.enqueue_tasks
        for request in requests:
            if request.task not in allowed:
                raise Refused(
                    f"This token may not enqueue '{clean(request.task, 100)}', only {', '.join(allowed)}."
                )
            if request.queue is not None:
                raise Refused("This token may not choose a job's queue.")
    return Content.json(call.monitor.enqueue(requests))


def act(action: Action, call: Call) -> Content:
    call.refuse_query()
    request = call.body(ActionRequest)
    if bool(request.ids) != bool(action.subject):
        needs = f'needs "ids": at least one {action.subject}' if action.subject else 'takes no "ids"'
        raise BadInput(f"{action.name} {needs}.")
    ids = [str(each) for each in request.ids]
    if request.dry_run:
        plan = call.monitor.plan(action.name, ids)
        return Content.json({"question": plan.question, "consequence": plan.consequence, "ids": plan.ids})
    return Content.json(call.perform(action.name, ids, request.actor))

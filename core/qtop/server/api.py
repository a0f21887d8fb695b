"""The routes under /api/v1: the monitor's methods, one for one."""

import re
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from qtop.actions import Action
from qtop.errors import BadInput, Refused
from qtop.job_filters import state_named
from qtop.model import AckRequest, Capabilities, HistoryFilter, JobFilter, JobRequest, Series
from qtop.past import MOST_EVENTS
from qtop.server.reply import Reply
from qtop.server.request import ApiRequest, PageSize
from qtop.sources.remote.protocol import ActionRequest, ServedCapabilities
from qtop.text import clean
from qtop.times import parse_past

Span = Annotated[int, Meta(ge=1, le=30 * 86400)]


class _Filter(Struct):
    state: tuple[str, ...] = ()
    queue: str | None = None
    search: str | None = None
    cause: str | None = None
    task: str | None = None
    worker: str | None = None
    since: str | None = None

    @property
    def wanted(self) -> JobFilter:
        states = tuple(map(state_named, self.state))
        return JobFilter(
            states, self.queue, self.search, self.cause, self.task, self.worker, _moment(self.since)
        )


class _Page(_Filter):
    limit: PageSize = 100
    cursor: str | None = None


class _Freshness(Struct):
    max_age_s: Annotated[float, Meta(ge=0)] | None = None


class _OneJob(Struct):
    id: str
    reveal: bool = False


class _Output(_OneJob):
    attempt: Annotated[int, Meta(ge=1)] | None = None
    cursor: str | None = None


class _Latest(Struct):
    limit: Annotated[int, Meta(ge=1, le=MOST_EVENTS)] = 200


class _Log(_Latest):
    search: str | None = None
    since: str | None = None
    until: str | None = None


class _History(Struct):
    queue: str | None = None
    task: str | None = None
    since: str = "6h"
    until: str | None = None
    span_s: Span | None = None


class _Trends(Struct):
    by: Series = "queue"
    name: tuple[str, ...] = ()
    span_s: Span = 60
    rows: PageSize = 60


def _moment(text: str | None) -> float | None:
    """Seconds since 1970, or a time as `--since` takes it."""
    if text is None:
        return None
    return float(text) if re.fullmatch(r"0(\.0)?|[0-9]{8,11}\.[0-9]*|[0-9]{9,11}", text) else parse_past(text)


def snapshot(request: ApiRequest) -> Reply:
    return request.poll.reply(Reply.json, request.query(_Freshness).max_age_s)


def offer(request: ApiRequest) -> Reply:
    request.refuse_query()
    if not request.caller.may("read"):
        return Reply.json(
            ServedCapabilities(frozenset({"enqueue"}), system="a qtop server with an enqueue token")
        )
    offered, source = request.monitor.capabilities(), request.monitor.source
    system = source.name
    if request.monitor.target.read_only or not request.caller.may("change"):
        offered = Capabilities(offered.abilities - {"enqueue", "register", "ack"})
        system += " served read-only" if request.monitor.target.read_only else " with a read-only token"
    return Reply.json(
        ServedCapabilities(offered.abilities, offered.actions, system, source.default_interval_ms)
    )


def jobs(request: ApiRequest) -> Reply:
    page = request.query(_Page)
    return Reply.json(request.monitor.jobs(page.wanted, page.limit, page.cursor))


def job(request: ApiRequest) -> Reply:
    asked = request.query(_OneJob)
    if asked.reveal:
        request.caller.require("reveal")
    return Reply.json(request.monitor.job(asked.id, reveal=asked.reveal))


def output(request: ApiRequest) -> Reply:
    asked = request.query(_Output)
    if asked.reveal:
        request.caller.require("reveal")
    return Reply.json(request.monitor.output(asked.id, asked.attempt, asked.cursor, reveal=asked.reveal))


def job_ids(request: ApiRequest) -> Reply:
    return Reply.json(request.monitor.job_ids(request.query(_Filter).wanted))


def failures(request: ApiRequest) -> Reply:
    request.refuse_query()
    return Reply.json(request.monitor.failures())


def events(request: ApiRequest) -> Reply:
    asked = request.query(_Log)
    return Reply.json(
        request.monitor.past.events(asked.limit, asked.search, _moment(asked.since), _moment(asked.until))
    )


def history(request: ApiRequest) -> Reply:
    asked = request.query(_History)
    since, until = _moment(asked.since) or 0, _moment(asked.until)
    wanted = HistoryFilter(queue=asked.queue, task=asked.task, since=since, until=until, span_s=asked.span_s)
    return Reply.json(request.monitor.past.history(wanted))


def trends(request: ApiRequest) -> Reply:
    asked = request.query(_Trends)
    return Reply.json(request.monitor.past.trends(asked.by, asked.name, asked.span_s, asked.rows))


def alerts(request: ApiRequest) -> Reply:
    return Reply.json(request.monitor.past.alert_spans(request.query(_Latest).limit))


def tasks(request: ApiRequest) -> Reply:
    request.refuse_query()
    return Reply.json(request.monitor.tasks())


def enqueue(request: ApiRequest) -> Reply:
    request.refuse_query()
    jobs = request.body(list[JobRequest])
    if not request.caller.may("change"):
        allowed = request.monitor.settings.server.enqueue_tasks
        for job in jobs:
            if job.task not in allowed:
                raise Refused(
                    f"This token may not enqueue '{clean(job.task, 100)}', only {', '.join(allowed)}."
                )
            if job.queue is not None:
                raise Refused("This token may not choose a job's queue.")
    return Reply.json(request.monitor.enqueue(jobs))


def ack(request: ApiRequest) -> Reply:
    request.refuse_query()
    if request.monitor.target.read_only:
        raise Refused("Cannot acknowledge an alert: this server is read-only.")
    asked = request.body(AckRequest)
    return Reply.json(request.monitor.acknowledge(replace(asked, actor=request.caller.actor(asked.actor))))


def act(action: Action, request: ApiRequest) -> Reply:
    request.refuse_query()
    asked = request.body(ActionRequest)
    if bool(asked.ids) != bool(action.subject):
        needs = f'needs "ids": at least one {action.subject}' if action.subject else 'takes no "ids"'
        raise BadInput(f"{action.name} {needs}.")
    ids = [str(each) for each in asked.ids]
    if asked.dry_run:
        plan = request.monitor.plan(action.name, ids)
        return Reply.json({"question": plan.question, "consequence": plan.consequence, "ids": plan.ids})
    return Reply.json(request.perform(action.name, ids, asked.actor))

"""Takes each HTTP request through the token check and the size limit to its route, and words every fault."""

from functools import partial

from starlette import routing
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from qtop.errors import BadInput, QtopError, TooLarge
from qtop.monitor import Monitor
from qtop.server.access import Caller, Gate
from qtop.server.calls import Call
from qtop.server.content import Content
from qtop.server.polling import SharedPoll
from qtop.server.routes import ROUTES, Route
from qtop.sources.remote.protocol import API_HEADER, STATUSES
from qtop.text import clean

LARGEST_BODY = 8 * 1024 * 1024
_WORTH_COMPRESSING = 1024
_HEADERS = {
    API_HEADER: "1",
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
    "vary": "Accept-Encoding",
}


def build_app(monitor: Monitor, gate: Gate) -> Starlette:
    poll = SharedPoll(monitor)

    def admit(request: Request) -> Caller | None:
        return gate(request.headers.get("authorization", ""), request.client.host if request.client else "")

    async def answer(route: Route, request: Request) -> Response:
        if not (caller := admit(request)):
            return _unauthorized()
        caller.require(route.effect)
        path_id, parameters = request.path_params.get("id", ""), request.query_params.multi_items()
        call = Call(monitor, poll, caller, path_id, parameters, await _body(request))
        return await run_in_threadpool(_run, route, call, request.headers.get("accept-encoding", ""))

    async def no_route(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        if not admit(request):
            return _unauthorized()
        message = f"No route for {request.method} {clean(request.scope['path'], 200)}. Check the URL's path."
        return _response(Content.fault(message, error.status_code), **(error.headers or {}))

    routes = [routing.Route("/healthz", _alive)]
    for route in ROUTES:
        routes.append(routing.Route(route.path, partial(answer, route)))
        if route.method != "GET" or route.writes:  # Starlette answers HEAD too, which must change nothing.
            routes[-1].methods = {route.method}
    handlers = {HTTPException: no_route, QtopError: _expected_fault, Exception: _own_fault}
    app = Starlette(routes=routes, exception_handlers=handlers)
    app.router.redirect_slashes = False
    return app


def _run(route: Route, call: Call, accepted_encodings: str) -> Response:
    try:
        content = route.handle(call)
    finally:
        # Even after a fault: a bulk action may have got part of the way.
        if route.writes and not route.is_routine:
            call.poll.drop()
    if len(content.body) < _WORTH_COMPRESSING or "gzip" not in accepted_encodings:
        return _response(content)
    headers = _HEADERS | {"content-encoding": "gzip"}
    return Response(content.compressed, content.status, headers, content.media_type)


async def _body(request: Request) -> bytes:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > LARGEST_BODY:
                raise TooLarge(f"The request is over {LARGEST_BODY >> 20} MiB, the limit. Send less at once.")
    except ClientDisconnect:
        raise BadInput("The request was cut short.") from None
    return bytes(body)


async def _alive(request: Request) -> Response:
    return _response(Content.json({"ok": True}))


async def _expected_fault(request: Request, error: Exception) -> Response:
    status = next(STATUSES[kind] for kind in type(error).__mro__ if kind in STATUSES)
    return _response(Content.fault(str(error), status))


async def _own_fault(request: Request, error: Exception) -> Response:
    return _response(Content.fault("The qtop server hit a bug. Its stderr has the details.", 500))


def _unauthorized() -> Response:
    fault = Content.fault("Missing or wrong token. Send the header 'Authorization: Bearer TOKEN'.", 401)
    return _response(fault, **{"www-authenticate": 'Bearer realm="qtop"'})


def _response(content: Content, **headers: str) -> Response:
    return Response(content.body, content.status, _HEADERS | headers, content.media_type)

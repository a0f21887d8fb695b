"""Takes each request through the token check and the size limit to its route, and answers every error."""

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
from qtop.server.reply import Reply
from qtop.server.request import ApiRequest
from qtop.server.routes import ROUTES, Route
from qtop.server.shared_poll import SharedPoll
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
        api_request = ApiRequest(monitor, poll, caller, path_id, parameters, await _body(request))
        return await run_in_threadpool(_run, route, api_request, request.headers.get("accept-encoding", ""))

    async def no_route(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        if not admit(request):
            return _unauthorized()
        message = f"No route for {request.method} {clean(request.scope['path'], 200)}. Check the URL's path."
        return _response(Reply.error(message, error.status_code), **(error.headers or {}))

    routes = [routing.Route("/healthz", _alive)]
    for route in ROUTES:
        routes.append(routing.Route(route.path, partial(answer, route)))
        if route.method != "GET" or route.writes:  # Starlette answers HEAD too, which must change nothing.
            routes[-1].methods = {route.method}
    handlers = {HTTPException: no_route, QtopError: _expected_error, Exception: _internal_error}
    app = Starlette(routes=routes, exception_handlers=handlers)
    app.router.redirect_slashes = False
    return app


def _run(route: Route, api_request: ApiRequest, accepted_encodings: str) -> Response:
    try:
        reply = route.handle(api_request)
    finally:
        # Even after an error: a bulk action may have got part of the way.
        if route.writes and not route.keeps_shared_poll:
            api_request.poll.invalidate()
    if len(reply.body) < _WORTH_COMPRESSING or "gzip" not in accepted_encodings:
        return _response(reply)
    headers = _HEADERS | {"content-encoding": "gzip"}
    return Response(reply.compressed, reply.status, headers, reply.media_type)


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
    return _response(Reply.json({"ok": True}))


async def _expected_error(request: Request, error: Exception) -> Response:
    status = next(STATUSES[kind] for kind in type(error).__mro__ if kind in STATUSES)
    return _response(Reply.error(str(error), status))


async def _internal_error(request: Request, error: Exception) -> Response:
    return _response(Reply.error("The qtop server hit a bug. Its stderr has the details.", 500))


def _unauthorized() -> Response:
    reply = Reply.error("Missing or wrong token. Send the header 'Authorization: Bearer TOKEN'.", 401)
    return _response(reply, **{"www-authenticate": 'Bearer realm="qtop"'})


def _response(reply: Reply, **headers: str) -> Response:
    return Response(reply.body, reply.status, _HEADERS | headers, reply.media_type)

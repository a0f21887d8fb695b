"""The far end of an ssh:// target: the same app, over stdin and stdout. It ends when stdin does."""

import asyncio
import os
import signal
from typing import BinaryIO

import httpx
from starlette.types import ASGIApp

from qtop.actions import operator
from qtop.config import load_settings
from qtop.errors import BadInput
from qtop.monitor import Monitor
from qtop.server.access import Caller
from qtop.server.app import build_app
from qtop.sources.remote.frames import OpeningFrame, RequestFrame, ResponseFrame, decode_frame, encode_frame
from qtop.targets import resolve_target

# sshd can take hours to notice a client that has vanished. A client that was only idle reconnects.
IDLE_S = 300


def serve_stdio(only_target: str | None = None, *, read_only: bool = False) -> None:
    """ssh has already let this user in, so no token is asked. A key's forced command may set the limits."""
    questions, answers = _take_stdio()
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    signal.alarm(IDLE_S)
    if not (opening := decode_frame(questions.readline(), OpeningFrame)):
        raise BadInput("--stdio is for qtop's own use over ssh. Run the same qtop version at both ends.")
    if only_target and opening.target not in (None, only_target):
        raise BadInput("This ssh key is limited to one target. Leave the path out of the URL.")
    settings = load_settings()
    target = resolve_target(only_target or opening.target, settings, read_only=read_only)
    address = os.environ.get("SSH_CONNECTION", "?").partition(" ")[0]
    way = f"ssh as {operator().rpartition('@')[0]} from {address}"
    caller = Caller("read" if read_only else "full", way, "ssh key")
    with Monitor(target, settings, records=True) as monitor:
        asyncio.run(_answer_until_closed(build_app(monitor, lambda *_: caller), questions, answers))


def _take_stdio() -> tuple[BinaryIO, BinaryIO]:
    """Private copies, so that no stray print or child process can disturb the stream or hold it open."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    return streams


async def _answer_until_closed(app: ASGIApp, questions: BinaryIO, answers: BinaryIO) -> None:
    transport = httpx.ASGITransport(app, raise_app_exceptions=False)

    async def answer(question: RequestFrame) -> None:
        url, headers = f"http://qtop{question.path}", {"accept-encoding": "gzip"}
        request = httpx.Request(question.method, url, headers=headers, content=question.body)
        response = await transport.handle_async_request(request)
        body = b"".join([chunk async for chunk in response.aiter_raw()])
        try:
            answers.write(
                encode_frame(ResponseFrame(question.id, response.status_code, dict(response.headers), body))
            )
            answers.flush()
        except BrokenPipeError:
            os._exit(0)

    async with asyncio.TaskGroup() as calls:
        while line := await asyncio.to_thread(questions.readline):
            signal.alarm(IDLE_S)
            if question := decode_frame(line, RequestFrame):
                calls.create_task(answer(question))

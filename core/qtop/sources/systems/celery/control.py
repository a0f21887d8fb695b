"""Celery's control broadcast, as `celery inspect` makes it."""

import time
from base64 import b64encode
from collections.abc import Sequence
from os import urandom
from typing import Any

import msgspec
from msgspec import Struct

from qtop.errors import Refused
from qtop.sources.support import parsing
from qtop.sources.support.redis import Redis
from qtop.sources.systems.celery.keys import Keys
from qtop.sources.systems.celery.messages import PICKLE, body_of

# One name for every qtop, because a worker remembers each exchange that it has replied to.
_EXCHANGE = "qtop.reply.celery.pidbox"
_PATIENCE_S = 1.0  # For the next reply.
_LONGEST_WAIT_S = 4
_LAST_REPLY_S = 0.05
# If qtop is killed, the binding goes first, so no late reply can make the list anew.
_BINDING_TTL_S = 6
_LIST_TTL_S = 10


class Request(Struct):
    method: str
    arguments: dict[str, Any] = {}
    destination: list[str] | None = None  # By default, every worker.


class Replies(Struct):
    connected: int  # Workers that got the requests, whether or not they answered.
    by_method: dict[str, dict[str, Any]]  # And then by worker.


class Control:
    def __init__(self, redis: Redis, keys: Keys) -> None:
        self.sends_pickles = False  # For workers that accept nothing else.
        self._redis, self._keys = redis, keys

    def broadcast(self, requests: Sequence[Request], separator: str) -> Replies:
        """Raises Refused if this user or server does not allow it."""
        token = urandom(8).hex()
        queue = f"{token}.{_EXCHANGE}"
        bindings, inbox = self._keys.bindings(_EXCHANGE), self._keys.prefix + queue
        binding = separator.join([token, "", queue])
        # These change nothing. They prove that what follows can be undone.
        self._write(("EXPIRE", inbox, _LIST_TTL_S), ("SREM", bindings, binding), ("DEL", inbox))
        try:
            # The first item is never taken, so the list and its expiry outlast the workers' pushes.
            self._write(("LPUSH", inbox, ""), ("EXPIRE", inbox, _LIST_TTL_S))
            self._write(("SADD", bindings, binding), ("EXPIRE", bindings, _BINDING_TTL_S))
            channel = self._keys.control_channel
            connected = min(self._write(*(("PUBLISH", channel, self._message(r, token)) for r in requests)))
            expected = sum(min(connected, len(each.destination or ()) or connected) for each in requests)
            messages = self._collect(inbox, expected)
            if len(messages) < expected:
                self._write(("SREM", bindings, binding))
                time.sleep(_LAST_REPLY_S)  # A worker may have looked the binding up just now.
        finally:
            self._redis.run([("SREM", bindings, binding), ("DEL", inbox)], tolerant=True)
        replies = Replies(connected, {request.method: {} for request in requests})
        for message in (parsing.record_in(each) for each in messages):
            method = parsing.text(parsing.record(message.get("headers")).get("ticket"))
            body = parsing.record(body_of(message))
            replies.by_method.get(method or "", {}).update(
                (name, reply) for name, reply in body.items() if isinstance(name, str)
            )
        return replies

    def _write(self, *commands: tuple[str | int, ...]) -> list[int]:
        """In one packet, so that no key is left without its expiry."""
        replies = self._redis.run(commands, tolerant=True)
        for command, reply in zip(commands, replies, strict=True):
            if reply is None:
                raise Refused(f"Redis refused {command[0]}, which Celery's control broadcast needs.")
        return replies

    def _collect(self, inbox: str, expected: int) -> list[bytes]:
        messages: list[bytes] = []
        began = heard = time.monotonic()
        while len(messages) < expected:
            time.sleep(min(0.02, 0.001 + (time.monotonic() - heard) / 4))
            now = time.monotonic()
            [new] = self._redis.run([("LRANGE", inbox, 0, -len(messages) - 2)], as_bytes=True)
            if new:
                messages, heard = messages + new, now
            if now > min(heard + _PATIENCE_S, began + _LONGEST_WAIT_S):
                break
        return messages

    def _message(self, request: Request, token: str) -> str:
        reply_to = {"exchange": _EXCHANGE, "routing_key": token}
        body = msgspec.structs.asdict(request) | {"ticket": request.method, "reply_to": reply_to}
        if self.sends_pickles:
            from pickle import dumps

            content, content_type, encoding = dumps(body, protocol=2), PICKLE, "binary"
        else:
            content, content_type, encoding = msgspec.json.encode(body), "application/json", "utf-8"
        properties = {
            "body_encoding": "base64",
            "delivery_tag": urandom(16).hex(),
            "delivery_info": {"exchange": "celery.pidbox", "routing_key": ""},
        }
        message = {
            "body": b64encode(content).decode(),
            "content-type": content_type,
            "content-encoding": encoding,
            "headers": {},
            "properties": properties,
        }
        return msgspec.json.encode(message).decode()

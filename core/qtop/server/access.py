"""Who is calling, and what each token may do. A route is judged by its effect, never by its method."""

import contextlib
import hashlib
import hmac
import os
import secrets
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from msgspec import Struct

from qtop.config import ServerSettings, state_folder
from qtop.errors import BadInput, Refused
from qtop.targets import read_token
from qtop.text import clean

Role = Literal["enqueue", "read", "full"]
Effect = Literal["introduce", "read", "reveal", "enqueue", "change"]

_RIGHTS: dict[Role, set[Effect]] = {
    "enqueue": {"introduce", "enqueue"},
    "read": {"introduce", "read"},
    "full": {"introduce", "read", "reveal", "enqueue", "change"},
}
_DEEDS: dict[Effect, str] = {
    "read": "read",
    "reveal": "reveal a job's secrets",
    "enqueue": "add jobs",
    "change": "make this change",
}


class Caller(Struct, frozen=True):
    role: Role
    way: str  # How the call came: "HTTP from 10.0.0.5".
    credential: Literal["token", "ssh key"] = "token"

    def may(self, effect: Effect) -> bool:
        return effect in _RIGHTS[self.role]

    def require(self, effect: Effect) -> None:
        if not self.may(effect):
            limit = "is read-only" if self.role == "read" else "may only enqueue"
            least = next(role for role in _RIGHTS if effect in _RIGHTS[role])
            remedy = (
                f"the server's {least} token" if self.credential == "token" else "a key without --read-only"
            )
            raise Refused(f"This {self.credential} {limit}: it cannot {_DEEDS[effect]}. Use {remedy}.")

    def actor(self, claimed: str | None) -> str:
        """For the log. The name is the caller's own claim; the rest is what the server saw."""
        return f"{clean(claimed or 'full token', 100)} ({self.way})"


# Takes the Authorization header and the peer's address. None refuses the call.
Gate = Callable[[str, str], Caller | None]


class Tokens:
    """The server's tokens. Files are read at each call, so replacing or removing one takes effect at once."""

    def __init__(self, settings: ServerSettings, token_file: str | None = None, token: str = "") -> None:
        self.full_file = token_file or settings.token_file or (None if token else _generated_file())
        self._given = token
        # Weakest first, so that a token copied into a second file gains nothing.
        self._files: dict[Role, str | None] = {
            "enqueue": settings.enqueue_token_file,
            "read": settings.read_token_file,
            "full": self.full_file,
        }
        tokens = [secret for role in self._files if (secret := self._token(role))]
        if len(set(tokens)) < len(tokens):
            raise BadInput("Two of the full, read and enqueue tokens are the same. Give each its own.")
        if settings.enqueue_token_file and not settings.enqueue_tasks:
            raise BadInput("server.enqueue_token_file is set, but server.enqueue_tasks lists no task.")

    def admit(self, authorization: str, address: str) -> Caller | None:
        scheme, _, offered = authorization.partition(" ")
        if scheme.lower() != "bearer":
            return None
        digest = _digest(offered.strip(" ").encode("latin-1"))  # Back to the bytes that were sent.
        for role in self._files:
            with contextlib.suppress(BadInput):
                if (token := self._token(role)) and hmac.compare_digest(digest, _digest(os.fsencode(token))):
                    return Caller(role, f"HTTP from {clean(address, 50)}")
        return None

    def _token(self, role: Role) -> str:
        if path := self._files[role]:
            return read_token(path)
        return self._given if role == "full" else ""


def _digest(token: bytes) -> bytes:
    """Digests have one length, so the time to compare them does not reveal the token's length."""
    return hashlib.sha256(token).digest()


def _generated_file() -> str:
    path = state_folder() / "server-token"
    try:
        if not path.exists():
            _create_private(path, secrets.token_urlsafe(32))
    except OSError as error:
        raise BadInput(f"Cannot create {path}: {error.strerror}. Pass --token-file.") from None
    return str(path)


def _create_private(path: Path, line: str) -> None:
    """Atomically. If two servers start together, both use the first one's token."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, contextlib.suppress(FileExistsError):
        print(line, file=draft, flush=True)
        os.fsync(draft.fileno())
        path.hardlink_to(draft.name)

"""What a qtop server and its clients agree on, beyond the model."""

from msgspec import Struct

from qtop.errors import BadInput, NotFound, QtopError, Refused, TooLarge, Unavailable, Unsupported

API = "/api/v1"
API_HEADER = "x-qtop-api"  # On every reply. It tells qtop from bunqueue, and from a proxy's error page.
LARGEST_PAGE = 1000

STATUSES: dict[type[QtopError], int] = {
    BadInput: 400,
    Refused: 403,
    NotFound: 404,
    TooLarge: 413,
    QtopError: 500,
    Unsupported: 501,
    Unavailable: 503,
}
ERRORS = {status: kind for kind, status in STATUSES.items()}


class ErrorBody(Struct, kw_only=True):
    ok: bool = False
    error: str


class ServedCapabilities(Struct):
    """The target's Capabilities, as they stand for one token. A newer server may name more."""

    abilities: frozenset[str] = frozenset()
    actions: dict[str, str] = {}
    system: str = "a qtop server"
    interval_ms: int = 3000


class ActionRequest(Struct, forbid_unknown_fields=True):
    ids: list[str | int] = []
    actor: str | None = None  # Who the caller says they are, for the log.
    dry_run: bool = False

"""Says in plain words why a call to Redis failed."""

from collections.abc import Iterator
from contextlib import contextmanager

import redis

from qtop.errors import QtopError, Refused, Unavailable, Unsupported
from qtop.sources.support.redis.pools import TIMEOUT_S
from qtop.targets import Target
from qtop.text import cut

IS_CLUSTER = (
    "is a node of a Redis Cluster, and qtop reads only one node. Where the keys share a hash tag, "
    "give the node that holds them, with that prefix: ?prefix={bull}."
)


@contextmanager
def unparsable_as_invalid() -> Iterator[None]:
    """redis-py lets Python's own errors through for some replies, such as a MOVED with no address."""
    try:
        yield
    except (QtopError, UnicodeError, OSError):
        raise
    except (ValueError, TypeError, LookupError, AttributeError):
        raise redis.InvalidResponse from None


def explain(error: Exception, target: Target, *, has_answered: bool) -> QtopError:
    where, reason = f"Redis at {target.label}", cut(str(error).rstrip("."), 200)
    if isinstance(error, redis.AuthenticationError) or reason.startswith("AUTH"):
        # Not Redis's own words: those of a server that knows no AUTH repeat the password.
        return Refused(f"{where} refused the login. Check the user, and --token-file or QTOP_TOKEN.")
    if isinstance(error, redis.exceptions.NoPermissionError):
        return Refused(
            f"{where} refused: {reason}. Watching needs the ACL rules +@read +time +select, "
            "and actions also +eval +@write."
        )
    if isinstance(error, redis.exceptions.AskError | redis.exceptions.ClusterError) or (
        isinstance(error, redis.ResponseError) and "cluster" in reason
    ):
        return Unsupported(f"{where} {IS_CLUSTER}")
    if isinstance(error, redis.ReadOnlyError) or "read only replica" in reason:
        return Refused(f"{where} is a read-only replica.")
    if isinstance(error, redis.TimeoutError):
        scheme = target.scheme
        hint = f" If it needs TLS, use {scheme}s://." if scheme.endswith("redis") and not has_answered else ""
        return Unavailable(f"{where} did not answer in {TIMEOUT_S}s.{hint}")
    if isinstance(error, redis.InvalidResponse) or reason.startswith("unknown command"):
        return Unavailable(
            f"{target.label} does not answer as Redis 5 or later does. Check the port. "
            "For Sentinel, the scheme is sentinel://."
        )
    return Unavailable(f"Cannot use {where}: {reason}.")

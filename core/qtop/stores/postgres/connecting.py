"""Opens PostgreSQL connections, and says in plain words why one failed."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

from qtop.errors import BadInput, QtopError, Refused, Unavailable
from qtop.stores.postgres import deadlines
from qtop.targets import Target

# Without these a cut link hangs a call for a quarter of an hour. The URL may override each.
_NETWORK_LIMITS = {
    "connect_timeout": 5,
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "fallback_application_name": "qtop",
}


class Connection(psycopg.Connection[Any]):
    """Gives up on a silent server, which TCP cannot notice when a proxy answers for it."""

    reply_timeout_s: float = 90

    @contextmanager
    def expecting_reply(self) -> Iterator[None]:
        """Whatever is sent within this must be answered in `reply_timeout_s`."""
        deadline = deadlines.start(self.fileno(), self.reply_timeout_s)
        try:
            yield
        except psycopg.OperationalError:
            if deadline.has_passed:
                raise psycopg.OperationalError(f"no reply in {self.reply_timeout_s:g} s") from None
            raise
        finally:
            deadlines.cancel(deadline)


def connect(target: Target, url: str, *, writes: bool = False) -> Connection:
    """An autocommit connection. The target's token is the password, unless the URL holds one."""
    try:
        given = psycopg.conninfo.conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError) as error:
        # libpq's message may quote the URL, password and all.
        option = re.search(r'invalid URI query parameter: "(\w+)"', str(error))
        if option and re.search(rf"[?&]{option[1]}=[^@]*$", url):
            raise BadInput(f"A PostgreSQL URL has no option '{option[1]}'. Leave it out.") from None
        raise BadInput(
            f"{target.label} is not a valid PostgreSQL URL. Percent-encode any %, / or @ in a password."
        ) from None
    options: dict[str, Any] = {**_NETWORK_LIMITS, "password": target.token()}
    if target.ca_file:
        options |= {"sslrootcert": target.ca_file, "sslmode": "verify-full"}
    if writes or "," in str(given.get("host") or os.environ.get("PGHOST", "")):
        # Or libpq would settle for the first host that answers, even a standby.
        options["target_session_attrs"] = "primary"
    options |= given | {"client_encoding": "utf8"}
    with translated(target):
        return Connection.connect(autocommit=True, **options)


@contextmanager
def translated(target: Target) -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        raise explain(error, target) from None
    except UnicodeError:
        raise BadInput(
            f"The host name in {target.label}, or a value sent there, is not valid text."
        ) from None


def explain(error: psycopg.Error, target: Target) -> QtopError:
    first_line = str(error).strip().partition("\n")[0]
    reason = re.split(r"FATAL: +|failed: (?=[A-Z]|fe_|server )", first_line)[-1].rstrip(".")
    if "password" in reason:
        remedy = "Give the password with --token-file, QTOP_TOKEN or ~/.pgpass."
        return Refused(f"PostgreSQL at {target.label} refused the login: {reason}. {remedy}")
    if isinstance(error, psycopg.errors.InsufficientPrivilege | psycopg.errors.ReadOnlySqlTransaction):
        return Refused(f"PostgreSQL at {target.label} refused: {reason}.")
    if isinstance(error, psycopg.errors.LockNotAvailable):
        return Unavailable(f"{target.label} is locked by another session. See pg_stat_activity.")
    if isinstance(error, psycopg.errors.UntranslatableCharacter):
        return BadInput(
            f"The encoding of {target.label} cannot hold that text: {reason}. Use a UTF8 database."
        )
    if isinstance(error, psycopg.DataError):
        return BadInput(f"PostgreSQL cannot take that value: {reason}.")
    return Unavailable(f"Cannot use PostgreSQL at {target.label}: {reason}.")

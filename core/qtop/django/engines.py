"""The engine behind a backend. Django makes a backend for each thread, and they share one."""

import atexit
import sys
import threading
from contextlib import ExitStack
from urllib.parse import quote, urlencode

from django.db import DEFAULT_DB_ALIAS, connections

from qtop import Engine

registering = threading.RLock()
_engines: dict[str | None, Engine] = {}
_test_stores = ExitStack()
atexit.register(_test_stores.close)


def engine_for(target: object) -> Engine:
    """Under a test runner it has a throwaway store, so that no job reaches the live workers."""
    key = None if target is None else str(target)
    with registering:
        if key not in _engines:
            _engines[key] = _new_engine(key)
        if _is_under_test() and not _engines[key].is_testing:
            _test_stores.enter_context(_engines[key].testing())
        return _engines[key]


def _new_engine(target: str | None) -> Engine:
    engine = Engine(target)
    # A user's own store would not be the same one for the web server and for the workers.
    if engine.target.is_default and (url := _own_database()):
        return Engine(url)
    return engine


def _own_database() -> str | None:
    if (database := connections[DEFAULT_DB_ALIAS]).vendor != "postgresql":
        return None
    from psycopg import pq

    keywords = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
    given = {key: str(value) for key, value in database.get_connection_params().items() if key in keywords}
    user, password, name = (quote(given.pop(key, ""), safe="") for key in ("user", "password", "dbname"))
    given.pop("client_encoding", None)
    place = ""
    if given.get("host") and not set("/,:") & set(given["host"]):
        place = ":".join(filter(None, (given.pop("host"), given.pop("port", ""))))
    login = f"{user}{f':{password}' if password else ''}@" if user or password else ""
    return f"postgresql://{login}{place}/{name}{'?' if given else ''}{urlencode(given, quote_via=quote)}"


def _is_under_test() -> bool:
    """Django's runner and pytest-django both call `setup_test_environment`, which leaves no public sign."""
    return hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data")

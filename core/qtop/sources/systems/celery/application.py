"""What the workers say of their application: its tasks' options, and where it keeps results."""

import re
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from qtop.sources.support import parsing

TASK_OPTIONS = ["rate_limit", "time_limit", "queue", "ignore_result"]
_REGISTERED = re.compile(r"(\S+)(?: \[(.*)\])?")
_OWN_FRAME = re.compile(
    r'File "(?![^"\n]*/celery/app/(?:trace|task|base|autoretry)\.py)[^"\n]*", line \d+, in (\w+)'
)
_REPORTED_BACKEND = re.compile(r" results:(\S+)")


class ResultsPlace(Struct, frozen=True):
    """On the broker's own server."""

    db: int
    prefix: str


class Application(Struct):
    time_limits: dict[str, float] = {}
    rate_limited: set[str] = set()
    with_results: set[str] = set()
    queues: dict[str, str] = {}  # Where each task goes, unless its caller says otherwise.
    last_served: set[str] = set()  # The queues of the last workers that were alive.
    backend_url: str | None = None
    is_recalled: bool = False  # From what workers told an earlier qtop.
    _by_function: dict[str, set[str]] = {}
    _results_prefix: str = ""
    _default_queue: str | None = None  # None unless the routes are understood.
    _unrouted: set[str] = set()
    _routes: dict[str, str | None] = {}

    def take_settings(self, settings: Any) -> None:
        """Django's are in capitals, under a namespace."""
        named = {str(k).lower().removeprefix("celery_"): v for k, v in parsing.record(settings).items()}
        self.backend_url = parsing.text(named.get("result_backend"))
        options = parsing.record(named.get("result_backend_transport_options"))
        self._results_prefix = parsing.text(options.get("global_keyprefix")) or ""
        routes = named.get("task_routes") or named.get("routes") or {}
        self._routes = {
            str(pattern): parsing.text(parsing.record(route).get("queue") or route)
            for pattern, route in parsing.record(routes).items()
        }
        if isinstance(settings, dict) and isinstance(routes, dict) and all(self._routes.values()):
            default = named.get("task_default_queue") or named.get("default_queue")
            self._default_queue = parsing.text(default) or "celery"

    def take_report(self, report: Any) -> None:
        """Only this tells of a backend that is named in the environment."""
        found = _REPORTED_BACKEND.search(parsing.text(parsing.record(report).get("ok")) or "")
        self.backend_url = found[1] if found else None

    def take_tasks(self, tasks: Any) -> None:
        for task in parsing.items(tasks):
            if not (described := _REGISTERED.fullmatch(parsing.text(task) or "")):
                continue
            name, spelled = described.groups("")
            self._by_function.setdefault(name.rpartition(".")[2], set()).add(name)
            options = defaultdict(str, (option.partition("=")[::2] for option in spelled.split()))
            routed = (queue for pattern, queue in self._routes.items() if fnmatchcase(name, pattern))
            if queue := options["queue"] or self._routes.get(name) or next(routed, None):
                self.queues[name] = queue
            else:
                self._unrouted.add(name)
            if limit_s := parsing.number(options["time_limit"]):
                self.time_limits[name] = limit_s
            if options["rate_limit"]:
                self.rate_limited.add(name)
            if options["ignore_result"] == "False":
                self.with_results.add(name)

    def queue_of(self, name: str, served: Iterable[str]) -> str | None:
        """A served queue that no task is routed to shows that callers choose queues: no default holds."""
        if name in self.queues:
            return self.queues[name]
        is_explained = ({*served} or self.last_served) <= {self._default_queue, *self.queues.values()}
        return self._default_queue if name in self._unrouted and is_explained else None

    def task_in(self, traceback: str | None) -> str | None:
        """By its function's name. Only with `result_extended` does a result name its task."""
        functions: list[str] = _OWN_FRAME.findall(traceback or "")
        for function in functions:
            if names := self._by_function.get(function):
                return next(iter(names)) if len(names) == 1 else function
        return next(iter(functions), None)

    @property
    def may_use_redis(self) -> bool:
        """For its results."""
        return self.backend_url is None or self.backend_url.startswith(
            ("redis", "sentinel", "socket", "unix")
        )

    def results_beside(self, broker: Any) -> ResultsPlace | None:
        """None unless they are on the server that a worker calls its broker. qtop tries no other."""
        broker = parsing.record(broker)
        place = (parsing.text(broker.get("hostname")) or "").lower(), broker.get("port") or 6379
        try:
            url = urlsplit((self.backend_url or "").partition(";")[0])
            if url.scheme in ("redis", "rediss", "sentinel") and (url.hostname, url.port or 6379) == place:
                return ResultsPlace(int(url.path.strip("/") or 0), self._results_prefix)
        except ValueError:
            pass
        return None

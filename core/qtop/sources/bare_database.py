"""A target that names only a database. It means qtop's store if there is one, and else the system there."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from qtop.config import Settings
from qtop.errors import BadInput, NotFound, Unsupported
from qtop.model import FailureGroup, Job, JobFilter, JobPage, Snapshot
from qtop.sources.base import Source
from qtop.sources.engine import EngineSource
from qtop.stores.versions import ForeignDatabase, NoStore
from qtop.targets import Target


class BareDatabase(EngineSource):
    """Where it finds nothing it stays the engine, which can make a store, and it looks again next time."""

    def __init__(self, target: Target, settings: Settings) -> None:
        super().__init__(target, settings)
        self._target = target
        self._found: Source | None = self if target.is_default else None

    def identify(self) -> Source:
        self._found = self._found or self._detect()
        return self._found or self

    def poll(self) -> Snapshot:
        with self._saying_what_was_sought():
            return super().poll()

    def poll_briefly(self) -> Snapshot:
        with self._saying_what_was_sought():
            return super().poll_briefly()

    def jobs(self, wanted: JobFilter, limit: int, cursor: str | None) -> JobPage:
        with self._saying_what_was_sought():
            return super().jobs(wanted, limit, cursor)

    def job(self, job_id: str, *, reveal: bool = False) -> Job:
        with self._saying_what_was_sought():
            return super().job(job_id, reveal=reveal)

    def failures(self) -> list[FailureGroup]:
        with self._saying_what_was_sought():
            return super().failures()

    def _detect(self) -> Source | None:
        if self._target.kind == "postgres" and re.search(r"[?&](schema|prefix)=", self._target.address):
            return self._other_system()  # A store has neither option.
        try:
            if not self._store_exists():
                return None
            self._store.snapshots.paused_queues()  # On the connection that the next call would open anyway.
        except (NoStore, ForeignDatabase):
            return self._other_system()
        except (BadInput, NotFound, Unsupported, OSError):  # The call that follows explains it.
            return None
        return self

    def _other_system(self) -> Source | None:
        from qtop.sources.systems import sql

        if found := sql.detect(self._target):
            self.close()
        return found

    @contextmanager
    def _saying_what_was_sought(self) -> Iterator[None]:
        try:
            yield
        except (NoStore, ForeignDatabase) as error:
            from qtop.sources.systems import sql

            names = sql.names_looked_for(self._target)
            raise type(error)(
                f"{error} Nor does it hold the tables of {names}. Is it the right database?"
            ) from None

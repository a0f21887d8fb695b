"""Sends statements ahead of their replies, so that several share a round trip.

It uses libpq's pipeline mode directly: a psycopg cursor costs more than the server spends on most of them.
"""

import time
from collections import deque
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.abc import PQGen
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult
from psycopg.waiting import Wait, wait

from qtop.stores.postgres.connecting import Connection

_MOST_PREPARED = 500
_BUFFER_BYTES = 6000  # libpq holds back 8 KiB.
_BYTES_AROUND_STATEMENT = 100
_INTERRUPTIBLE_EVERY_S = 0.05  # psycopg runs no signal handler within a wait.
_Signature = tuple[bytes, tuple[int, ...] | None]  # A statement, and the types of its parameters.


class Pipeline:
    def __init__(self, connection: Connection, *, prepares: bool) -> None:
        self._connection, self._libpq = connection, connection.pgconn
        self._adapter = Transformer(connection)
        self._names: dict[_Signature, bytes] = {}
        self._names_left = _MOST_PREPARED if prepares else 0
        self._sent: deque[_Signature | None] = deque()  # For each unanswered command, what it prepares.
        self._unawaited = 0  # Round trips whose replies are to be skipped.
        self._unsent_bytes = 0

    def send(self, sql: bytes, parameters: Sequence[object] = ()) -> None:
        """It runs by the next `reply`, which raises its error."""
        adapter, libpq = self._adapter, self._libpq
        values = adapter.dump_sequence(parameters, [PyFormat.AUTO] * len(parameters))
        libpq.enter_pipeline_mode()
        if (name := self._names.get(signature := (sql, adapter.types))) is None and self._names_left:
            self._names_left -= 1
            name = self._names[signature] = b"qtop_%d" % self._names_left
            libpq.send_prepare(name, sql, adapter.types)
            self._sent.append(signature)
            self._unsent_bytes += len(sql)
        if name:
            libpq.send_query_prepared(name, values, adapter.formats)
        else:
            libpq.send_query_params(sql, values, adapter.types, adapter.formats)
            self._unsent_bytes += len(sql)
        self._sent.append(None)
        self._unsent_bytes += _BYTES_AROUND_STATEMENT + sum([4 + len(value or b"") for value in values])

    def send_ahead(self, sql: bytes, parameters: Sequence[object]) -> None:
        """For one whose rows nobody needs."""
        self.send(sql, parameters)
        # The server would start on a half-sent round trip, and no timeout would end its wait for the rest.
        if self._unsent_bytes > _BUFFER_BYTES:
            self.reply()

    def reply(self) -> PGresult:
        """To the last statement."""
        self._end_round_trip()
        self._skip_unawaited()
        results = self._receive()
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                raise error_from_result(result)
        return results[-1]

    def rows(self) -> list[Any]:
        """Of the last statement."""
        self._adapter.set_pgresult(result := self.reply())
        rows = self._adapter.load_rows(0, result.ntuples, tuple) if result.ntuples else []
        self._adapter.set_pgresult(None)
        return rows

    def send_unawaited(self, sql: bytes) -> None:
        """It goes at once, and nobody learns how it ends."""
        if self._unsent_bytes:  # Or an earlier statement that failed would take this one with it.
            self._end_round_trip()
            self._unawaited += 1
        self.send(sql)
        self._end_round_trip()
        self._unawaited += 1

    def is_alive(self) -> bool:
        """Finds a connection that the server has closed, before anything is risked on it."""
        try:
            while self._is_ready(Wait.R, 0):
                self._libpq.consume_input()
        except psycopg.OperationalError:
            return False
        return not self._connection.closed

    def settle(self) -> None:
        """So that the connection can be used in psycopg's way."""
        self._skip_unawaited()
        self._libpq.exit_pipeline_mode()

    def _end_round_trip(self) -> None:
        self._unsent_bytes = 0
        self._libpq.pipeline_sync()

    def _skip_unawaited(self) -> None:
        while self._unawaited:
            self._receive()
            self._unawaited -= 1

    def _receive(self) -> list[PGresult]:
        """Those of one round trip."""
        libpq, give_up_at = self._libpq, time.monotonic() + self._connection.reply_timeout_s
        results: list[PGresult] = []
        try:
            while True:
                while libpq.is_busy():
                    self._wait(give_up_at)
                if (result := libpq.get_result()) is None:  # One follows each statement's.
                    if self._connection.closed:
                        raise psycopg.OperationalError("the connection is lost")
                    continue
                if result.status == ExecStatus.PIPELINE_SYNC:
                    return results
                if result.status == ExecStatus.FATAL_ERROR and _ends_connection(result):
                    raise error_from_result(result)
                if (prepared := self._sent.popleft()) and result.status != ExecStatus.COMMAND_OK:
                    del self._names[prepared]
                results.append(result)
        except BaseException:
            self._connection.close()  # Or a later call would take this one's replies.
            raise

    def _wait(self, give_up_at: float) -> None:
        wanted = Wait.RW if self._libpq.flush() else Wait.R
        while not self._is_ready(wanted, _INTERRUPTIBLE_EVERY_S):
            if time.monotonic() >= give_up_at:
                raise psycopg.OperationalError(f"no reply in {self._connection.reply_timeout_s:g} s")
        self._libpq.consume_input()

    def _is_ready(self, wanted: Wait, within_s: float) -> bool:
        def once() -> PQGen[bool]:
            return bool((yield wanted))

        return wait(once(), self._libpq.socket, within_s)


def _ends_connection(error: PGresult) -> bool:
    """It is fatal, or it comes from libpq and not from the server."""
    return error.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) != b"ERROR"

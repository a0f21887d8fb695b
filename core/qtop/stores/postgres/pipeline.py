"""Sends statements ahead of their replies, so that several share a round trip.

It uses libpq's pipeline mode directly: a psycopg cursor costs more than the server spends on most of them.
"""

import select
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult

from qtop.stores.postgres.connecting import Connection

_MOST_PREPARED = 500
_Signature = tuple[bytes, tuple[int, ...] | None]  # A statement, and the types of its parameters.


class Pipeline:
    def __init__(self, connection: Connection, *, prepares: bool) -> None:
        self._connection, self._libpq = connection, connection.pgconn
        self._adapter = Transformer(connection)
        self._names: dict[_Signature, bytes] = {}
        self._names_left = _MOST_PREPARED if prepares else 0
        self._sent: deque[_Signature | None] = deque()  # For each unanswered command, what it prepares.
        self._unawaited = 0  # Round trips whose replies are to be skipped.
        self._is_sending = False
        self._socket = select.poll()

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
        if name:
            libpq.send_query_prepared(name, values, adapter.formats)
        else:
            libpq.send_query_params(sql, values, adapter.types, adapter.formats)
        self._sent.append(None)
        self._is_sending = True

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
        if self._is_sending:  # Or an earlier statement that failed would take this one with it.
            self._end_round_trip()
            self._unawaited += 1
        self.send(sql)
        self._end_round_trip()
        self._unawaited += 1

    def settle(self) -> None:
        """So that the connection can be used in psycopg's way."""
        self._skip_unawaited()
        self._libpq.exit_pipeline_mode()

    def _end_round_trip(self) -> None:
        self._is_sending = False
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
        self._socket.register(self._libpq.socket, select.POLLIN | select.POLLOUT * self._libpq.flush())
        if not self._socket.poll(max(0, give_up_at - time.monotonic()) * 1000):
            raise psycopg.OperationalError(f"no reply in {self._connection.reply_timeout_s:g} s")
        self._libpq.consume_input()


def _ends_connection(error: PGresult) -> bool:
    """It is fatal, or it comes from libpq and not from the server."""
    return error.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) != b"ERROR"

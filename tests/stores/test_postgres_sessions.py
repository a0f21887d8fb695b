"""A connection to PostgreSQL never gives one call another's reply, whatever interrupts it."""

import itertools
import shutil
import signal
import sys
import threading
from contextlib import closing, suppress

import pytest
import trustme

from qtop.errors import Unavailable
from tests.support import eventually
from tests.support.driver import Driver
from tests.support.postgres import Postgres


def at_line(number, action, call):
    """Calls `action` before that line of the store, as a signal handler could. False past the last."""
    lines = itertools.count()
    reached = []

    def trace(frame, event, _):
        if "stores/postgres/" not in frame.f_code.co_filename:
            return None
        if event == "line" and next(lines) == number:
            reached.append(True)
            action()
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        with suppress(TimeoutError):
            call()
    finally:
        sys.settrace(earlier)
    return bool(reached)


@pytest.mark.parametrize("handler", ["raises", "enqueues"])
@pytest.mark.parametrize(("delay_s", "step"), [(None, 3), (60, 17)], ids=["one statement", "a transaction"])
def test_each_id_is_that_of_its_own_job(postgres, handler, delay_s, step):
    numbers, added = itertools.count(), {}

    def add(delay_s=None):
        added[driver.add(number, delay_s=delay_s)] = (number := next(numbers))

    def interrupt():
        raise TimeoutError

    with closing(Driver(postgres.new_database())) as driver:
        for line in itertools.count(0, step):
            add(), add()
            if not at_line(line, interrupt if handler == "raises" else add, lambda: add(delay_s)):
                break
        rows = postgres.sql(driver.target, "SELECT id, payload FROM qtop.jobs")
    assert line > 30 and {(job, f"[{number}]") for job, number in added.items()} <= set(rows)


def test_signals_are_handled_during_a_wait_and_do_not_prolong_it(postgres):
    handled, is_over, main = [], threading.Event(), threading.get_ident()

    def send_signals():
        while not is_over.wait(0.2):
            signal.pthread_kill(main, signal.SIGUSR1)

    def wait_for_a_silent_server(tx):
        tx._session.connection.reply_timeout_s = 1.5
        handled.clear()
        tx.rows("SELECT pg_sleep(20)::text")

    earlier, sender = (
        signal.signal(signal.SIGUSR1, lambda *_: handled.append(True)),
        threading.Thread(target=send_signals),
    )
    sender.start()
    try:
        with closing(Driver(postgres.new_database())) as driver, pytest.raises(Unavailable, match="no reply"):
            driver.store.database.read(wait_for_a_silent_server)
    finally:
        is_over.set()
        sender.join()
        signal.signal(signal.SIGUSR1, earlier)
    assert len(handled) > 1


def test_a_tls_connection_that_the_server_closed_is_replaced_unnoticed():
    server = Postgres()
    try:
        pem = server.data / "server.pem"
        trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        shutil.chown(pem, server.data.owner())
        pem.chmod(0o600)
        for setting in ("ssl_cert_file = 'server.pem'", "ssl_key_file = 'server.pem'", "ssl = on"):
            server.sql(server.url(), f"ALTER SYSTEM SET {setting}")
        server.sql(server.url(), "SELECT pg_reload_conf()")
        eventually(lambda: server.sql(server.url(), "SHOW ssl") == [("on",)])
        with closing(Driver(f"{server.url()}?sslmode=require")) as driver:
            for jobs in (1, 2, 3):
                assert driver.add() and driver.counts() == {"pending": jobs}
                of_qtop = "FROM pg_stat_activity WHERE application_name = 'qtop'"
                server.sql(server.url(), f"SELECT pg_terminate_backend(pid, 9000) {of_qtop}")
    finally:
        server.destroy()

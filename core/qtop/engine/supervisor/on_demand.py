"""Starts one more worker on this host, for an operator or a request, whether or not a supervisor runs."""

import os
import subprocess
import sys
import threading

import msgspec

from qtop.config import Settings, writable_state_folder
from qtop.engine.permissions import other_owner
from qtop.engine.supervisor.locks import LockFolder
from qtop.engine.supervisor.logs import log, log_to
from qtop.engine.supervisor.options import SupervisorOptions
from qtop.engine.supervisor.start import supervise
from qtop.errors import QtopError, Refused, Unavailable
from qtop.stores import Store

_READY = b"ready\n"
_START_LIMIT_S = 20


def start_worker(store: Store, settings: Settings, *, temporary: bool) -> bool:
    """False if the maximum is running already. Returns once the worker is in the table."""
    if owner := other_owner(store.database.target):
        raise Refused(
            f"A worker started here would run as you, not as {owner}, who owns the store. Ask {owner}."
        )
    if store.database.target.is_default:
        store.database.create()
    store.dispatch.now()  # A mistyped store is an error here, before any file is made beside it.
    turn = LockFolder(store.database.lock_folder()).take("\nstarting", _START_LIMIT_S)
    if turn is None:
        raise Unavailable("Another worker is still starting. Try again in a moment.")
    try:
        capacity = store.snapshots.capacity()
        if capacity.supervised_workers >= (capacity.max_workers or settings.engine.workers):
            return False
        options = SupervisorOptions(
            target=store.database.target,
            overrides_app=True,
            name="temporary" if temporary else "extra",
            until="idle" if temporary else "lifetime",
            is_on_demand=True,
            workers=1,
            log_file=str(writable_state_folder() / "extra-workers.log"),
        )
        launch(options)
        return True
    except OSError as error:
        raise Unavailable(f"Cannot start a worker: {error}.") from None
    finally:
        turn.remove()


def launch(options: SupervisorOptions) -> int:
    """Starts a supervisor that outlives this process, and returns its id once it is at work."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert process.stdin and process.stdout
    give_up = threading.Timer(_START_LIMIT_S, process.kill)
    give_up.start()
    with process.stdin, process.stdout:
        # Not as an argument: it may hold a password.
        process.stdin.write(msgspec.json.encode(options) + b"\n")
        process.stdin.flush()
        answer = process.stdout.readline()
    give_up.cancel()
    threading.Thread(target=process.wait, daemon=True).start()
    if answer != _READY:
        raise Unavailable(f"The worker did not start. {answer.decode(errors='replace').strip()}".strip())
    return process.pid


if __name__ == "__main__":
    asked = msgspec.json.decode(sys.stdin.buffer.readline(), type=SupervisorOptions)
    try:
        log_to(asked.log_file)
        supervise(asked, on_ready=lambda: os.write(1, _READY))
    except QtopError as error:
        log.error("%s", error)
        print(error)
        sys.exit(1)

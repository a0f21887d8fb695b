"""The demo's tasks. They do no harm, but they really run, take time and fail."""

import fcntl
import logging
import os
import random
import signal
import threading
import time
from pathlib import Path

from qtop import Engine, current_job

engine = Engine()
log = logging.getLogger("shop")

# The director holds this for as long as the demo lasts.
CURTAIN = Path(engine.target.address).with_name("curtain")


@engine.task(queue="mail", retry_delay=4)
def send_receipt(order: int, to: str) -> None:
    time.sleep(random.uniform(0.1, 0.3))
    if random.random() < 0.01:
        raise TimeoutError("mail.example.com did not answer in 30s")


@engine.task(queue="mail", retries=1, retry_delay=2)
def send_invoice(order: int, currency: str) -> None:
    time.sleep(0.2)
    _ = {"EUR": "€", "USD": "$"}[currency]


@engine.task(queue="images")
def make_thumbnail(path: str, width: int) -> None:
    print(f"Reading {path}")
    if _is_between(12, 42):
        log.warning("The image cache does not answer; reading from the archive")
        time.sleep(random.uniform(1.4, 1.8))
    time.sleep(random.uniform(0.08, 0.14))
    print(f"Wrote {width}px")


@engine.task(queue="webhooks", retries=2, retry_delay=8)
def notify_partner(url: str, order: int, api_key: str) -> None:
    log.info("POST %s?api_key=%s", url, api_key)
    time.sleep(random.uniform(0.1, 0.4))
    if "carrier" in url and _is_between(0, 30):
        raise ConnectionError(f"{url} answered 503 for order {order}")


@engine.task(queue="reports", warn_after=20)
def build_report(name: str) -> None:
    for month in range(1, 13):
        print(f"{name}: month {month} of 12, {random.randrange(90_000):,} rows")
        current_job().progress(month - 1, 12, "months")
        time.sleep(1)


def _is_between(first_s: float, last_s: float) -> bool:
    """The trouble comes back every five minutes."""
    return first_s <= (time.time() - CURTAIN.stat().st_mtime) % 300 < last_s


def _leave_with_the_demo(supervisor: int) -> None:
    with CURTAIN.open() as curtain:
        fcntl.flock(curtain, fcntl.LOCK_SH)
    if os.getppid() == supervisor:
        os.kill(supervisor, signal.SIGKILL)


# In a worker, even one that was started from the console.
if Engine.inherited:
    threading.Thread(target=_leave_with_the_demo, args=(os.getppid(),), daemon=True).start()

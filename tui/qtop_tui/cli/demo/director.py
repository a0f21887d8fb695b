"""Runs the demo's story until its input closes.

Mail flows, and a backup shows its progress. A carrier's webhook is down for a while, resizing images turns
slow, and an invoice in an unknown currency can never be sent. After a few seconds the supervisor that builds
reports dies in mid-job, and half a minute later it is started again.
"""

import fcntl
import itertools
import os
import random
import select
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from qtop.engine.supervisor.on_demand import launch
from qtop.engine.supervisor.options import SupervisorOptions
from qtop.errors import QtopError
from qtop_tui.cli.demo import environment

_SETTINGS = """
[engine]
app = "qtop_tui.cli.demo.shop:engine"
workers = 9
heartbeat = 2
stale_after = 6
orphan_after = 12

[alerts]
wait = "2m"

[tasks.reload_web_server]
command = ["echo", "Configuration OK. Reloaded."]
debounce = "5s"
lock = "web"

[tasks.backup]
queue = "backups"
command = ["sh", "-c", '''
echo "Connecting to postgres://backup:not-a-real-password@db1.example.com/shop"
for table in customers products orders order_items payments shipments invoices reviews; do
    for percent in 0 10 20 30 40 50 60 70 80 90 100; do
        printf '\\r%-12s %3d%% ' $table $percent; sleep 1
    done
    echo done
done''']
"""
_CREWS = {
    "mailer": (2, ["mail", "default"]),
    "reports": (1, ["reports"]),
    "images": (1, ["images"]),
    "hooks": (1, ["webhooks"]),
    "backups": (1, ["backups"]),
}
_BEAT_S = 0.25
_CRASH_AT_BEAT = 8
_RESTART_AT_BEAT = 140
_FIRST_ORDER = 48_200


def direct(folder: Path) -> None:
    os.environ.update(environment(folder))
    (folder / "config.toml").touch(0o600)
    (folder / "config.toml").write_text(_SETTINGS)
    from qtop_tui.cli.demo import shop

    def start(name: str) -> int:
        workers, queues = _CREWS[name]
        log_file = str(folder / "workers.log")
        return launch(
            SupervisorOptions(
                target=shop.engine.target,
                name=name,
                workers=workers,
                queues=queues,
                is_on_demand=True,
                log_file=log_file,
            )
        )

    with shop.CURTAIN.open("w") as curtain:
        fcntl.flock(curtain, fcntl.LOCK_EX)
        shop.build_report.enqueue_many([("daily-sales",), ("stock-levels",), ("refunds",)])
        shop.build_report.schedule("2h", "weekly-summary")
        shop.send_invoice.enqueue(_FIRST_ORDER - 7, "CHF")
        shop.engine.enqueue("backup")
        with ThreadPoolExecutor() as starters:
            supervisors = dict(zip(_CREWS, starters.map(start, _CREWS), strict=True))
        print(folder, flush=True)
        for beat in itertools.count():
            order = _FIRST_ORDER + beat
            with suppress(QtopError):
                shop.send_receipt.enqueue(order, f"customer{random.randrange(9000)}@example.com")
                shop.make_thumbnail.enqueue(f"uploads/{order}.jpg", 320)
                if beat % 3 == 0:
                    host = random.choice(("carrier", "warehouse"))
                    shop.notify_partner.enqueue(f"https://{host}.example.com/orders", order, "not-a-real-key")
                if beat % 400 == 399:
                    shop.engine.enqueue("backup")
                if beat % 120 < 12:
                    shop.engine.enqueue("reload_web_server")
                if beat == _RESTART_AT_BEAT:
                    supervisors["reports"] = start("reports")
            if beat == _CRASH_AT_BEAT:
                os.kill(supervisors["reports"], signal.SIGKILL)
            if select.select([sys.stdin], [], [], _BEAT_S)[0]:
                break
    # They go as the curtain falls. Until then they could write new files into the folder.
    give_up_at = time.monotonic() + 1
    while any(map(_is_running, supervisors.values())) and time.monotonic() < give_up_at:
        time.sleep(0.01)


def _is_running(pid: int) -> bool:
    with suppress(ProcessLookupError):
        os.kill(pid, 0)
        return True
    return False


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with tempfile.TemporaryDirectory(prefix="qtop-demo-") as scratch, suppress(BrokenPipeError):
        direct(Path(scratch))

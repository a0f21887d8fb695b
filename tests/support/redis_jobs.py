"""Jobs for real RQ workers, and what RQ itself says of them. It runs under RQ 1, 2 and 3."""

import json
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import rq
from redis import Redis

HERE = "tests.support.redis_jobs"


def send(to, password=None):
    if to.startswith("bad"):
        raise ConnectionError(f"550 no mailbox {to} for login {password}")


def fill(connection):
    """One job of every kind. "mail" and "slow" are for workers to serve; "bulk" is not."""
    mail, slow, bulk = (rq.Queue(name, connection=connection) for name in ("mail", "slow", "bulk"))
    for number in range(2):
        mail.enqueue(f"{HERE}.send", f"good{number}@example.com")
    for number in range(3):
        mail.enqueue(
            f"{HERE}.send", f"bad{number}@example.com", password="hunter2-secret", job_id=f"bad-{number}"
        )
    mail.enqueue("math.sqrt", -1, job_id="kept", failure_ttl=-1)
    mail.enqueue("math.log", 0, job_id="retrying", retry=rq.Retry(2, interval=600))
    slow.enqueue("time.sleep", 100, job_id="sleeper", job_timeout=1000)
    waiting = [bulk.enqueue("math.exp", number, job_id=f"bulk-{number}") for number in range(8)]
    waiting[-1].cancel()
    bulk.enqueue("math.exp", 0, depends_on=waiting[0])
    bulk.enqueue_in(timedelta(hours=1), "math.exp", 0, job_id="later")
    return rq.VERSION


def fill_with_colons(connection):
    """Only RQ 1 takes such ids. The last looks like RQ 2's name for an execution."""
    mail = rq.Queue("mail", connection=connection)
    mail.enqueue("math.sqrt", -1, job_id="site::41")
    mail.enqueue("time.sleep", 100, job_id=f"site:{'a' * 32}", job_timeout=1000)
    mail.enqueue("math.exp", 0, job_id="site::42")


def fill_rq_scheduler(connection):
    from rq_scheduler import Scheduler

    mail, reports = (Scheduler(name, connection=connection) for name in ("mail", "reports"))
    for number in range(5):
        mail.enqueue_at(datetime.now(UTC) - timedelta(hours=1), "math.exp", number, job_id=f"late-{number}")
    repeating = reports.schedule(datetime.now(UTC), "math.exp", [0], interval=600, id="repeating")
    reports.enqueue_job(repeating)


def wait_for_file(path):
    while not Path(path).exists():
        time.sleep(0.02)


def report(connection):
    queues = {
        queue.name: {
            "pending": queue.count,
            "scheduled": queue.scheduled_job_registry.count,
            "processing": queue.started_job_registry.count,
            "processed": queue.finished_job_registry.count,
            "dead": queue.failed_job_registry.count,
            "cancelled": queue.canceled_job_registry.count,
            "workers": rq.Worker.count(queue=queue),
        }
        for queue in rq.Queue.all(connection)
    }
    workers = {
        worker.name: {
            "queues": worker.queue_names(),
            "active_jobs": int(worker.get_state() == "busy"),
            "processed": worker.successful_job_count,
            "failed": worker.failed_job_count,
            "hostname": worker.hostname,
            "pid": worker.pid,
        }
        for worker in rq.Worker.all(connection)
    }
    return {"queues": queues, "workers": workers}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[2]](Redis.from_url(sys.argv[1]))))

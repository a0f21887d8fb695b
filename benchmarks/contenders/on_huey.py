from huey import SqliteHuey

from benchmarks.contenders import ADDRESS, CONCURRENCY, SYNC, WAIT_S
from benchmarks.contenders.stopwatch import Stopwatch

huey = SqliteHuey(filename=ADDRESS, results=False)
huey.storage.sql(f"PRAGMA synchronous = {SYNC}")  # Its own option offers only "off" and "full".
stopwatch = Stopwatch()
job = huey.task(name="job")(stopwatch.blocking_job if WAIT_S else stopwatch.job)
enqueue_many, waiting = job.map, huey.pending_count


def enqueue_each(calls):
    for call in calls:
        job(*call)


def work():
    # By default an idle worker would look less and less often.
    consumer = huey.create_consumer(workers=CONCURRENCY, periodic=False, backoff=1)
    consumer.start()
    stopwatch.has_stopped.wait()
    consumer.stop(graceful=True)

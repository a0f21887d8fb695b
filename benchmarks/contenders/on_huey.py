from functools import partial

from huey import SqliteHuey
from huey.storage import SqliteStorage

from benchmarks.contenders import ADDRESS, CONCURRENCY, SYNC, WAIT_S, WORKERS
from benchmarks.contenders.stopwatch import Stopwatch, job_of_many_workers


class Storage(SqliteStorage):
    def _create_connection(self):
        connection = super()._create_connection()
        connection.execute(f"PRAGMA synchronous = {SYNC}")  # Its own option offers only "off" and "full".
        return connection


huey = SqliteHuey(filename=ADDRESS, results=False, storage_class=Storage)
stopwatch = Stopwatch()
function = stopwatch.blocking_job if WAIT_S else stopwatch.job
job = huey.task(name="job")(job_of_many_workers() if WORKERS > 1 else function)
enqueue_many, waiting = job.map, huey.pending_count


def enqueue_each(calls):
    for call in calls:
        job(*call)


def work():
    # By default an idle worker would look less and less often.
    create_consumer = partial(huey.create_consumer, periodic=False, backoff=1)
    if WORKERS > 1:
        huey.storage.close()
        create_consumer(workers=WORKERS, worker_type="process").run()
        return
    consumer = create_consumer(workers=CONCURRENCY)
    consumer.start()
    stopwatch.has_stopped.wait()
    consumer.stop(graceful=True)

from persistqueue import SQLiteQueue

from benchmarks.contenders import ADDRESS, SYNC
from benchmarks.contenders.stopwatch import Stopwatch

# Without auto_commit, a job stays in the store until it is done.
queue = SQLiteQueue(ADDRESS, auto_commit=False)
queue._putter.execute(f"PRAGMA synchronous = {SYNC}")  # It has no option for this.
waiting = queue.qsize


def enqueue_each(calls):
    for call in calls:
        queue.put(call)


enqueue_many = enqueue_each


def work():
    job = Stopwatch().job
    while not queue.empty():
        job(*queue.get())
        queue.task_done()

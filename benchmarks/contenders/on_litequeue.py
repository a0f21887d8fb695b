import json

from litequeue import LiteQueue

from benchmarks.contenders import ADDRESS, SYNC
from benchmarks.contenders.stopwatch import Stopwatch

queue = LiteQueue(ADDRESS)
queue.conn.execute(f"PRAGMA synchronous = {SYNC}")
waiting = queue.qsize


def enqueue_each(calls):
    for call in calls:
        queue.put(json.dumps(call))


def enqueue_many(calls):
    with queue.transaction():
        enqueue_each(calls)


def work():
    job = Stopwatch().job
    while message := queue.pop():
        job(*json.loads(message.data))
        queue.done(message.message_id)

"""The same work on each queue. A contender runs in a process of its own, and is a module with:

enqueue_each(calls)   one request for each call, each acknowledged before the next
enqueue_many(calls)   the fastest way that the queue offers
waiting()             how many jobs are in the store and not done
work()                one worker, which runs `stopwatch.job` for each call

With WAIT_S, each job first waits that long: in a blocking call on SQLite, and with `await` on PostgreSQL.
"""

import json
import os

ADDRESS = os.environ.get("BENCH_ADDRESS")
SYNC = os.environ.get("BENCH_SYNC")  # SQLite's `synchronous`: "normal" or "full".
JOBS = int(os.environ.get("BENCH_JOBS", 0))
WAIT_S = float(os.environ.get("BENCH_WAIT_S", 0))
CONCURRENCY = int(os.environ.get("BENCH_CONCURRENCY", 1))
WORKERS = int(os.environ.get("BENCH_WORKERS", 1))  # Processes. More than one note their jobs in ENDS.
ENDS = os.environ.get("BENCH_ENDS")
OPTIONS = json.loads(os.environ.get("BENCH_OPTIONS", "{}"))  # Each contender has its own.

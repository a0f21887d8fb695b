import json

import asyncpg
import uvloop
from pgqueuer import Queries, QueueManager
from pgqueuer.types import QueueExecutionMode

from benchmarks.contenders import ADDRESS, CONCURRENCY, OPTIONS, WAIT_S
from benchmarks.contenders.stopwatch import Stopwatch

_BATCH_SIZE = OPTIONS.get("batch_size", 2048)

run = uvloop.new_event_loop().run_until_complete


async def _connect():
    queries = Queries.from_asyncpg_connection(await asyncpg.connect(ADDRESS))
    if not await queries.schema_is_installed():
        await queries.install()
    return queries


queries = run(_connect())


def enqueue_each(calls):
    async def enqueue():
        for call in calls:
            await queries.enqueue("job", json.dumps(call).encode())

    run(enqueue())


def enqueue_many(calls):
    run(
        queries.enqueue(["job"] * len(calls), [json.dumps(call).encode() for call in calls], [0] * len(calls))
    )


def waiting():
    return sum(row.count for row in run(queries.queue_size()))


def work():
    async def drain():
        manager, stopwatch = QueueManager(queries), Stopwatch()

        @manager.entrypoint("job")
        async def entrypoint(claimed):
            if WAIT_S:
                await stopwatch.awaiting_job(*json.loads(claimed.payload))
            else:
                stopwatch.job(*json.loads(claimed.payload))

        limit = CONCURRENCY if WAIT_S else None
        await manager.run(batch_size=_BATCH_SIZE, mode=QueueExecutionMode.drain, max_concurrent_tasks=limit)

    run(drain())

import asyncio
import json
from datetime import timedelta

import asyncpg
from common import URL, obey, perform
from pgqueuer import AsyncpgDriver, Queries, QueueManager, RetryRequested


async def connect():
    return Queries(AsyncpgDriver(await asyncpg.connect(URL)))


async def work():
    manager = QueueManager(await connect())

    @manager.entrypoint("mail", on_failure="hold")
    async def mail(job):
        try:
            await perform(json.loads(job.payload))
        except ValueError as error:
            if job.priority:
                raise RetryRequested(timedelta(minutes=10), str(error)) from error
            raise

    @manager.entrypoint("unheld")
    async def unheld(job):
        await perform(json.loads(job.payload))

    await manager.run(dequeue_timeout=timedelta(seconds=0.2), heartbeat_timeout=timedelta(seconds=2))


async def main():
    queries = await connect()
    await queries.install()

    async def add(queue, payloads, options):
        for payload in payloads:
            data = json.dumps(payload, ensure_ascii=False).encode()
            await queries.enqueue(queue, data, options["retries"], timedelta(seconds=options["delay"]))

    async def counts():
        def count(rows, status):
            return sum(row.count for row in rows if row.status == status and row.entrypoint == "mail")

        held, logged = await queries.queue_size(), await queries.log_statistics(None)
        return {
            "waiting": count(held, "queued"),
            "dead": count(held, "failed"),
            "processed": count(logged, "successful"),
        }

    await obey(add=add, work=work, counts=counts)


asyncio.run(main())

import asyncio

import procrastinate
from common import URL, obey, perform

app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=URL))


@app.task(name="send")
async def send(**payload):
    await perform(payload)


@app.task(name="send_again", retry=procrastinate.RetryStrategy(max_attempts=3, wait=600))
async def send_again(**payload):
    await perform(payload)


async def add(queue, payloads, options):
    delay = {"schedule_in": {"seconds": options["delay"]}} if options["delay"] else {}
    await (
        (send_again if options["retries"] else send)
        .configure(queue=queue, **delay)
        .batch_defer_async(*payloads)
    )


async def work():
    await app.run_worker_async(queues=["mail"], concurrency=2, fetch_job_polling_interval=0.2)


async def counts():
    [queue] = await app.job_manager.list_queues_async(queue="mail")
    return {"waiting": queue["todo"], "dead": queue["failed"], "processed": queue["succeeded"]}


async def main():
    async with app.open_async():
        if not await app.check_connection_async():
            await app.schema_manager.apply_schema_async()
        await obey(add=add, work=work, counts=counts)


asyncio.run(main())

import asyncio

from common import URL, obey, perform
from oban import Oban, worker
from oban.schema import install
from psycopg_pool import AsyncConnectionPool


@worker()
class Send:
    async def process(self, job):
        await perform(job.args)

    def backoff(self, job):
        return 600


async def main():
    async with AsyncConnectionPool(URL, open=False) as pool:
        await install(pool)
        oban = Oban(pool=pool, queues={"mail": 2}, stager={"interval": 0.2})

        async def add(queue, payloads, options):
            delay = {"schedule_in": options["delay"]} if options["delay"] else {}
            for payload in payloads:
                await oban.enqueue(
                    Send.new(payload, queue=queue, max_attempts=1 + options["retries"], **delay)
                )

        async def counts():
            async with pool.connection() as connection:
                cursor = await connection.execute("SELECT id FROM oban_jobs WHERE queue = 'mail'")
                states = [(await oban.get_job(each)).state for (each,) in await cursor.fetchall()]
            waiting = sum(map(states.count, ("available", "scheduled", "retryable")))
            return {
                "waiting": waiting,
                "dead": states.count("discarded"),
                "processed": states.count("completed"),
            }

        async def pause():
            await oban.pause_queue("mail")

        await obey(add=add, work=oban.start, counts=counts, pause=pause)


asyncio.run(main())

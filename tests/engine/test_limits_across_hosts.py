"""Locks by argument and rates, between two real supervisors."""

from qtop.times import epoch_s
from tests.support.fleet import shell

SHOP = """
import asyncio, os, time
from uuid import UUID

@engine.task(lock="customer:{customer}")
async def sync(customer: UUID, number=0):
    os.mkdir(str(customer))  # An overlap would fail.
    await asyncio.sleep(0.002)
    os.rmdir(str(customer))

@engine.task(rate="10/0.2s")
def call(): pass
"""


def test_both_hold_across_hosts(fleet):
    fleet.configure(
        {"site": shell('mkdir "$1" && rmdir "$1"', args=["(?P<name>.+)"], lock="customer:{name}")}, retries=0
    )
    fleet.deploy(SHOP)
    shop, customers = fleet.import_shop(), [f"00000000-0000-0000-0000-00000000000{n}" for n in range(3)]
    fleet.work("shop", "--concurrency", 20, name="many")
    fleet.work("shop", name="single")
    shop.sync.enqueue_many([(customers[number % 3], number) for number in range(90)])
    command = fleet.engine.enqueue("site", customers[0])
    shop.call.enqueue_many([()] * 40)
    fleet.until_counts(processed=131)
    assert fleet.job(command).lock == f"customer:{customers[0]}"
    calls = sorted(epoch_s(job.ended_at) for job in fleet.jobs() if job.task == "call")
    due = min(epoch_s(job.created_at) for job in fleet.jobs() if job.task == "call")
    assert all(at - due >= 0.2 * (number // 10) - 0.002 for number, at in enumerate(calls))

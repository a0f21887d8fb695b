"""Locks by argument, rates and expiry, as claims obey them."""

from qtop.config import EngineSettings
from qtop.engine.tasks import options_for
from qtop.stores.records import Schedule
from tests.support import eventually
from tests.support.driver import ids


def keyed(driver, *keys, **options):
    return driver.add_many([[key] for key in keys], lock="customer:{0}", **options).ids


def test_one_busy_key_holds_up_no_other_and_keeps_its_order(driver):
    busy, others = keyed(driver, *["busy"] * 6000), keyed(driver, "a", "b")
    first = driver.claim()
    assert ids(first) == busy[:1]
    claimed = eventually(lambda: driver.claim(free_slots=10))
    assert ids(claimed) == others and driver.claim() is None
    assert driver.counts() == {"pending": 5999, "processing": 3}
    queue = driver.queue()
    assert (queue.claimable, queue.held_by) == (0, f"the lock 'customer:{{0}}', which job {busy[0]} has")
    assert driver.job(busy[1]).lock == "customer:busy"
    driver.end(first)
    driver.store.admin.cancel([busy[1]], "ops")
    assert driver.store.blocking.unblock_forgotten() and ids(driver.claim(free_slots=10)) == [busy[2]]


def test_distinct_keys_leave_nothing_behind(driver):
    keyed(driver, *range(300))
    assert len(ids(driver.claim(free_slots=200))) == 200
    assert driver.store.database.read(lambda tx: tx.values("SELECT count(*) FROM lanes")) == [1]


def test_a_key_and_a_plain_lock_of_that_name_are_one(driver):
    plain, (by_key,) = driver.add(task="b", lock="customer:7"), keyed(driver, 7)
    claim = driver.claim(free_slots=5)
    assert ids(claim) == [plain] and driver.claim() is None
    driver.end(claim)
    driver.store.blocking.unblock_forgotten()
    assert ids(driver.claim()) == [by_key]


def test_many_slots_are_filled_by_priority_and_then_by_age(driver):
    old = [driver.add(number, task="ab"[number % 2]) for number in range(6)]
    urgent = driver.add(task="c", priority=1)
    assert sorted(ids(driver.claim(free_slots=4))) == [*old[:3], urgent]


def test_a_rate_holds_back_only_its_task_and_says_so(driver):
    limited, other = driver.add_many([[number] for number in range(5)], rate="2/h").ids, driver.add(task="b")
    assert ids(driver.claim(free_slots=10)) == [limited[0], other] and driver.claim() is None
    assert (driver.queue().claimable, driver.queue().held_by) == (0, "the rate of a, 2/h")


def test_a_due_run_follows_its_schedule_to_another_queue(driver):
    def declare(queue):
        driver.declare(
            [
                Schedule(
                    options_for("c", "python", EngineSettings(), {"cron": "@yearly", "queue": queue}), "UTC"
                )
            ]
        )

    declare("old")
    driver.store.admin.run_now(driver.listed(), "ops")
    declare("new")
    assert [driver.job(job).queue for job in driver.listed()] == ["new"]


def test_an_expired_job_is_never_claimed(driver):
    late, retried = driver.add(1, expires="1h"), driver.add(2, expires="1h", priority=1)
    driver.end(driver.claim(), "pending")
    driver.store.database.write(
        lambda tx: tx.run("UPDATE jobs SET state_at = state_at - 7200"), durable=False
    )
    assert ids(driver.claim(free_slots=5)) == [retried] and driver.store.expiry.cancel_expired()
    assert (driver.job(late).state, driver.job(late).error) == (
        "cancelled",
        "Expired: not started within 60m",
    )

"""Enqueueing in the caller's PostgreSQL transaction."""

import asyncio

import psycopg
import pytest
from psycopg.rows import dict_row

from qtop import QtopError

on_postgres = pytest.mark.parametrize("store_target", ["postgres"], indirect=True)


@on_postgres
def test_a_job_commits_or_rolls_back_with_the_caller_who_holds_up_nobody(fleet):
    fleet.work()
    noop, coalescing = fleet.tasks.noop, fleet.tasks.coalescing
    with psycopg.connect(
        fleet.target, row_factory=dict_row, cursor_factory=psycopg.ClientCursor
    ) as left_open:
        noop.using(connection=left_open).enqueue(1)
        left_open.rollback()
        assert not fleet.jobs() and not fleet.queue().enqueued_total
        within = [
            *noop.using(connection=left_open).enqueue_many([(2,), (3,)]),
            coalescing.using(connection=left_open, priority=3).enqueue("same"),
        ]
        later = noop.using(connection=left_open, delay="1h").enqueue(4)
        with psycopg.connect(fleet.target) as other:
            noop.using(connection=other).enqueue(5)
        noop.enqueue(6)
        coalescing.using(priority=3).enqueue("same")
        fleet.until_counts(processed=3)
        fleet.engine.store.database.tidy()
    fleet.until_counts(processed=6, scheduled=1)
    assert {fleet.job(job).state for job in within} == {"processed"} and fleet.job(later).state == "scheduled"
    assert fleet.queue().enqueued_total == 7 and not fleet.engine.store.recount.correct("test")


@on_postgres
def test_async_connections_and_wrong_ones(fleet, postgres):
    async def enqueue():
        async with await psycopg.AsyncConnection.connect(fleet.target) as connection:
            placed = fleet.tasks.noop.using(connection=connection)
            with pytest.raises(QtopError, match="aenqueue"):
                placed.enqueue()
            job = await placed.aenqueue()
            assert not fleet.jobs()
        return job

    assert fleet.job(asyncio.run(enqueue())).state == "pending"
    with psycopg.connect(postgres.url()) as elsewhere:
        with pytest.raises(QtopError, match="That connection is not to"):
            fleet.tasks.noop.using(connection=elsewhere).enqueue()
        assert elsewhere.execute("SELECT 1").fetchall() == [(1,)]
    with pytest.raises(QtopError, match="takes a psycopg 3 connection, not a str"):
        fleet.tasks.noop.using(connection="db").enqueue()


def test_sqlite_refuses_with_the_reason(local):
    with pytest.raises(QtopError, match="SQLite has one writer"):
        local.tasks.noop.using(connection=object()).enqueue()
    assert not local.jobs()


def test_aenqueue_leaves_the_loop_free_while_the_store_is_locked(local):
    async def enqueue_while_locked():
        with local.engine.store.database.writing:
            waiting = asyncio.create_task(local.tasks.noop.aenqueue())
            await asyncio.sleep(0.01)
            assert not waiting.done()
        return await waiting

    assert asyncio.run(enqueue_while_locked()) == 1

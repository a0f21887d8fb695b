import pytest

from benchmarks.chaos.crash import crash_run


@pytest.mark.parametrize(("store", "concurrency"), [("sqlite", 1), ("postgres", 8)])
def test_random_kills_lose_no_acknowledged_job(store, concurrency):
    verdict = crash_run(store, jobs=1000, kills=9, seed=1, concurrency=concurrency)

    assert verdict.faults == []
    assert verdict.jobs >= 1000
    assert verdict.kills.total() >= 9 and bool(verdict.kills["server"]) == (store == "postgres")

import pytest

from benchmarks.chaos.crash import crash_run
from benchmarks.sandbox import STORES


@pytest.mark.parametrize("store", STORES)
def test_random_kills_lose_no_acknowledged_job(store):
    verdict = crash_run(store, jobs=2000, kills=12, seed=1)

    assert verdict.faults == []
    assert verdict.jobs >= 2000
    assert verdict.kills.total() >= 12 and bool(verdict.kills["server"]) == (store == "postgres")

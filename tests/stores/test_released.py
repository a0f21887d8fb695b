"""A store of each released schema version opens whole, and its work goes on."""

import json
import shutil
from contextlib import closing

import pytest

from qtop.stores.database import SCHEMA_VERSION
from tests.stores.released.sample import FOLDER, contents
from tests.support.driver import Driver, ids, opened


def includes(found, kept):
    """Later releases may show more, but nothing less and nothing different."""
    if isinstance(kept, dict):
        return isinstance(found, dict) and all(
            key in found and includes(found[key], kept[key]) for key in kept
        )
    if isinstance(kept, list):
        return len(found) == len(kept) and all(map(includes, found, kept))
    return found == kept


@pytest.mark.parametrize("version", range(1, SCHEMA_VERSION + 1))
def test_a_released_store_opens_whole(version, store_target, request):
    kind = "sqlite" if store_target.endswith(".db") else "postgres"
    if kind == "sqlite":
        shutil.copy(FOLDER / f"v{version}-sqlite.db", store_target)
    else:
        request.getfixturevalue("postgres").sql(
            store_target, (FOLDER / f"v{version}-postgres.sql").read_text()
        )
    with closing(opened(store_target, create=True)) as store:
        assert includes(contents(store), json.loads((FOLDER / f"v{version}-{kind}.json").read_text()))
    with closing(Driver(store_target)) as driver:
        assert driver.add(7, coalesce=True, lock="x") == 9
        assert [ids(driver.claim()) for _ in range(2)] == [[9], []]
        assert driver.add() == 12
        assert driver.fail("ValueError: order 2") and driver.store.catalog.failures()[0].count == 2

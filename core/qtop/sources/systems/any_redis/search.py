"""Searches a database for queue systems, with one scan."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.clients import list_clients
from qtop.sources.support.redis.patterns import KeyPatterns, starting_with_any
from qtop.sources.support.redis.scanning import DetectionScan, scan_pages
from qtop.sources.systems.any_redis.recognisers import RECOGNISERS, Recogniser

SCAN_LIMIT_S = 5
_ALWAYS_SCANNED_KEYS = 100_000
_MOST_PREFIXES = 200  # Of one system: a cache may have millions of keys that end alike.
_MOST_KEYS_TRIED = 5


class Installation(NamedTuple):
    system: Recogniser
    prefix: str


def find_systems(redis: Redis, prefix: str = "") -> tuple[list[Installation], DetectionScan]:
    """In a large database where a system shows without a scan, only the usual prefixes are scanned."""
    redis.run([("TIME",)])  # So that a refusal, which the rest would pass over, names its cause.
    size = redis.run_optional(("DBSIZE",))
    is_large = size is None or size > _ALWAYS_SCANNED_KEYS
    found = list(_confirmed(redis, _probed_keys(redis))) if is_large and not prefix else []
    starts = [prefix]
    if found:
        starts = [start for system in RECOGNISERS for start in system.usual_starts]
        starts += (f"{each.prefix}:" for each in found if each.prefix != each.system.usual_prefix)
    scan = _scan(redis, tuple(starts))
    found = list(dict.fromkeys([*found, *_confirmed(redis, sorted(scan.keys))]))
    return [each for each in found if prefix in ("", each.prefix.removesuffix(":"))], scan


def _probed_keys(redis: Redis) -> list[str]:
    names = {name for client in list_clients(redis, " name=") or () if (name := client.get("name"))}
    keys = [key for system in RECOGNISERS for key in system.usual_keys]
    return keys + [key for system in RECOGNISERS for name in names for key in system.keys_of_client(name)]


def _scan(redis: Redis, starts: tuple[str, ...]) -> DetectionScan:
    scan = DetectionScan(starts, KeyPatterns([each for system in RECOGNISERS for each in system.patterns]))
    began = time.monotonic()
    for cursor, page in scan_pages(redis, starting_with_any(starts)):
        scan.keys.update(scan.patterns.among(page))
        scan.cursor, scan.took_s = cursor, time.monotonic() - began
        if scan.took_s > SCAN_LIMIT_S:
            break
    return scan


def _confirmed(redis: Redis, keys: Collection[str]) -> Iterator[Installation]:
    for system in RECOGNISERS:
        by_prefix = defaultdict(list)
        for key in KeyPatterns(system.patterns).among(keys):
            by_prefix[system.prefix_of(key)].append(key)
        likeliest = sorted(by_prefix, key=lambda each: (each != system.usual_prefix, len(each), each))
        for prefix in likeliest[:_MOST_PREFIXES]:
            if any(system.owns(redis, key) for key in by_prefix[prefix][:_MOST_KEYS_TRIED]):
                yield Installation(system, prefix)

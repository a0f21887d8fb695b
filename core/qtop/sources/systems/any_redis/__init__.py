"""Works out which queue system is in a Redis database, and under what prefix."""

import re
from urllib.parse import quote

from msgspec.structs import asdict, replace

from qtop.config import Settings
from qtop.errors import Unavailable
from qtop.model import Capabilities, Snapshot
from qtop.sources import registry
from qtop.sources.base import Source
from qtop.sources.support.detection import several_found
from qtop.sources.support.redis import Redis
from qtop.sources.support.redis.errors import IS_CLUSTER
from qtop.sources.support.redis.health import server_info
from qtop.sources.support.redis.scanning import DetectedTarget
from qtop.sources.systems.any_redis.search import SCAN_LIMIT_S, Installation, find_systems
from qtop.targets import Target
from qtop.text import cut


class AnyRedis(Source):
    name = "Redis"

    def __init__(self, target: Target, settings: Settings) -> None:
        self._target, self._settings = target, settings
        self._redis = Redis(target, prefix="", backend="")
        self._prefix = self._redis.options["prefix"].removesuffix(":")
        self._found: Source | None = None
        self._gave_up = False

    def detect(self) -> bool:
        found, scan = find_systems(self._redis, self._prefix)
        self._gave_up, addresses = not scan.is_complete, list(map(self._address, found))
        if addresses[1:]:
            raise several_found(self._target, addresses)
        for address in addresses:
            explicit = replace(self._target, kind=found[0].system.scheme, address=address)
            explicit = DetectedTarget(**asdict(explicit), scan=scan, scanned_address=address)
            self._found = registry.open_source(explicit, self._settings)
            self._found.detected_address = address
            self._redis.close()
        return bool(addresses)

    def absence(self) -> str:
        if self._gave_up:
            return (
                f"The database is large, and the search gave up after {SCAN_LIMIT_S}s. "
                "Name the system and any prefix, as in bullmq+redis://host?prefix=shop."
            )
        info = server_info(self._redis)
        if info.get("cluster_enabled") == "1":
            return f"It {IS_CLUSTER}"
        if self._prefix and (found := find_systems(self._redis)[0]):
            places = (
                f"{system.name} has {f'?prefix={prefix}' if prefix else 'none'}" for system, prefix in found
            )
            return f"Check the prefix: {cut(', '.join(places), 200)}."
        others = [name[2:] for name in info if re.fullmatch(r"db\d+", name) and name != f"db{self._redis.db}"]
        if others:
            return f"Check the database number: there are keys in {', '.join(others)}."
        return "Check the port and the database number, or start a worker."

    def identify(self) -> Source:
        return self._found or self

    def poll(self) -> Snapshot:
        raise Unavailable("The system has yet to be detected.")

    def capabilities(self) -> Capabilities:
        return Capabilities()

    def close(self) -> None:
        self._redis.close()

    def _address(self, found: Installation) -> str:
        """With the prefix as it was found, which may end in a colon that was not typed."""
        system, prefix = found
        address, hash_sign, master = self._target.address.partition("#")
        address = re.sub(r"(?<=[?&])prefix=[^&;]*&?", "", address).rstrip("?&")
        if prefix != system.usual_prefix:
            address += f"{'&' if '?' in address else '?'}prefix={quote(prefix, safe=':{}')}"
        return f"{system.scheme}+{address}{hash_sign}{master}"


def open_source(target: Target, settings: Settings) -> AnyRedis:
    return AnyRedis(target, settings)

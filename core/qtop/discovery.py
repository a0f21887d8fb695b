"""The queue systems in one place, such as a Redis database, where more may appear."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

from msgspec.structs import replace

from qtop.errors import QtopError, SeveralSystems, outcome_of
from qtop.masking import mask_url
from qtop.monitor import Monitor
from qtop.sources import open_source

LOOK_AGAIN_S = 30.0
_SHARE_FOR_LOOKING = 0.01


def monitors_within(place: Monitor, addresses: Iterable[str]) -> list[Monitor]:
    """One for each of the systems that were found in a place. They share its access."""
    monitors = []
    for address in addresses:
        kind, label, system = address.partition("+")[0], mask_url(address), system_name(address)
        target = replace(
            place.target, kind=kind, address=address, label=label, system=system, found_in=place.target
        )
        monitors.append(Monitor(target, place.settings, records=place.records))
    return monitors


def may_gain_systems(place: Monitor) -> bool:
    return place.target.kind not in ("http", "ssh", "unknown") and place.kind not in ("sqlite", "postgres")


def systems_added(place: Monitor, watched: Sequence[Monitor]) -> list[Monitor]:
    """A monitor for each system that has appeared in the place since it was first looked at."""
    known = {system_of(each) for each in watched if each.target.origin is place.target}
    if not may_gain_systems(place) or None in known:  # Its own first poll will find them.
        return []
    return monitors_within(place, (each for each in _detected(place) if system_name(each) not in known))


def _detected(place: Monitor) -> list[str]:
    try:
        with closing(open_source(place.target, place.settings)) as source, closing(source.identify()) as one:
            return [one.detected_address] if one.detected_address else []
    except SeveralSystems as found:
        return found.addresses
    except QtopError:  # The polls say why.
        return []


class SystemSearch:
    """Looks for new systems in a place again and again, and seldom where that is slow."""

    def __init__(self, place: Monitor) -> None:
        self._place = place
        self._took_s = 0.0

    def rests_s(self) -> Iterator[float]:
        """How long to wait before each look. It ends if the place turns out to hold only a qtop store."""
        while may_gain_systems(self._place):
            yield max(LOOK_AGAIN_S, self._took_s / _SHARE_FOR_LOOKING)

    def look(self, watched: Sequence[Monitor]) -> list[Monitor]:
        began = time.monotonic()
        added = outcome_of(lambda: systems_added(self._place, watched))
        self._took_s = time.monotonic() - began
        return [] if isinstance(added, QtopError) else added


def system_of(monitor: Monitor) -> str | None:
    """Which one it watches in its place. None until that is known."""
    if monitor.target.system or monitor.kind is None:
        return monitor.target.system
    return system_name(monitor.source.detected_address or f"{monitor.kind}+{monitor.target.address}")


def system_name(address: str) -> str:
    """Its kind, with any prefix or schema. It stays the same whichever systems are beside it."""
    options = re.findall(r"(?<=[?&])(?:prefix|schema)=[^&#]+", mask_url(address))
    return " ".join([address.partition("+")[0], *(each for each in options if each != "schema=public")])

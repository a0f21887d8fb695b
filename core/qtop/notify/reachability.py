"""Whether a target can be reached, from the polls of the systems that it holds."""

from collections.abc import Sequence

from msgspec.structs import replace

from qtop.model import Alert, JudgedSnapshot, Summary

_REACHED = JudgedSnapshot(timestamp="", kind="", summary=Summary(), workers=None, queues=[])


class Reachability:
    """An outage of all of them is one alert. One that fails while others answer has an alert of its own."""

    def __init__(self, systems: Sequence[str] = ()) -> None:
        self._holds_several = bool(systems)
        self._faults: dict[str | None, Alert | None] = {}
        self._awaited: set[str | None] = set(systems)

    def after_poll(self, system: str | None, fault: Alert | None) -> JudgedSnapshot | Alert | None:
        """What a tracker is to observe. None until it is known whether the others fare alike."""
        if system is None and self._holds_several:  # A late result of the poll that found the systems.
            return None
        has_changed = bool(self._faults.get(system, fault)) != bool(fault)
        if has_changed and system not in self._awaited:
            self._awaited |= {name for name, other in self._faults.items() if bool(other) != bool(fault)}
        self._faults[system] = fault
        self._awaited.discard(system)
        if self._awaited:
            return None
        alerts = [replace(each, subject=name or "first") for name, each in self._faults.items() if each]
        return fault if len(alerts) == len(self._faults) else replace(_REACHED, alerts=alerts)

"""Works out the zone of the times in a file, by setting the newest against when the file was last written."""

import time

_HOUR_S, _QUARTER_S = 3600, 900
_WESTMOST_S, _EASTMOST_S = -12 * _HOUR_S, 14 * _HOUR_S
_COMMIT_LAG_S = 1
_LONGEST_GAP_S = 300


class Zone:
    """UTC until the file shows otherwise."""

    def __init__(self) -> None:
        self.offset_s = 0
        self.is_known = True
        self._newest = float("-inf")
        self._looked_at = float("-inf")

    def learn(self, newest: float | None, written_at: float) -> None:
        """`newest` is read as if it were in UTC."""
        gap_s, self._looked_at = time.time() - self._looked_at, time.time()
        # Other tables are written too, so the file dates a time only when that is first seen.
        if newest is None or newest <= self._newest:
            return
        self._newest, ahead_s = newest, newest - written_at
        if not _WESTMOST_S - _LONGEST_GAP_S < ahead_s < _EASTMOST_S + _COMMIT_LAG_S:
            return
        saw_it_come, host_s = gap_s < _LONGEST_GAP_S, time.localtime().tm_gmtoff
        nearest_s = round(ahead_s / _QUARTER_S) * _QUARTER_S
        fits = abs(nearest_s - ahead_s) <= _COMMIT_LAG_S + (gap_s if saw_it_come else 0)
        rules_out_current = ahead_s > self.offset_s + _LONGEST_GAP_S
        if fits and saw_it_come:
            self.offset_s, self.is_known = nearest_s, True
        elif rules_out_current and ahead_s <= host_s + _COMMIT_LAG_S:
            self.offset_s, self.is_known = host_s, True
        elif fits and (rules_out_current or nearest_s == host_s or nearest_s % _HOUR_S == 0):
            self.offset_s, self.is_known = nearest_s, True
        elif rules_out_current:
            self.offset_s, self.is_known = nearest_s, False

"""Spaces out the starts of a task that has a `rate`, across all hosts."""

import functools

from qtop.durations import parse_rate
from qtop.stores.database import Transaction
from qtop.stores.records import JobOptions

# A start may be this late without delaying the next. The gaps are lengthened to pay for that, so that
# no period ever holds more starts than the rate.
_SLACK_S = 0.02
_WHILE_LOCKED_S = 0.01
_CLOCK_STEP_S = 1


@functools.cache
def _gap_s(rate: str) -> float:
    jobs, period_s = parse_rate(rate)
    return (period_s + _SLACK_S) / jobs


class Allowance:
    """How many of a task's jobs this transaction may start."""

    def __init__(self, tx: Transaction, options: JobOptions) -> None:
        self._tx, self._task, self._gap_s = tx, options.task, _gap_s(options.rate or "")
        self._next_at = self._locked_next_at()
        self.jobs = max(0, int((tx.now - self._next_at) // self._gap_s) + 1)

    @property
    def wait_s(self) -> float:
        return max(0.0, self._next_at - self._tx.now)

    def use(self, jobs: int) -> None:
        if jobs:
            self._next_at += jobs * self._gap_s
            self._tx.run(
                "UPDATE rates SET next_at = :at WHERE task = :task", at=self._next_at, task=self._task
            )

    def _locked_next_at(self) -> float:
        tx, select = self._tx, "SELECT next_at FROM rates WHERE task = :task"
        for next_at in tx.values(f"{select} FOR UPDATE SKIP LOCKED", task=self._task):
            # It is further off only if the clock went back, or the rate was raised.
            return (
                max(float(next_at), tx.now - _SLACK_S)
                if next_at <= tx.now + self._gap_s + _CLOCK_STEP_S
                else tx.now
            )
        if tx.rows(select, task=self._task):
            return tx.now + _WHILE_LOCKED_S
        tx.run("INSERT INTO rates (task, next_at) VALUES (:task, 0)", task=self._task)
        return tx.now

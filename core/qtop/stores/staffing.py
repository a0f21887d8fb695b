"""What the live workers can run, and how many of them are free to."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import msgspec

from qtop.stores.database import Transaction
from qtop.stores.roster import SILENCE

# An unregistered worker of the engine's own works on, and still counts.
_TEAMS = f"""SELECT supervisor, queues, tasks, max_workers, lifetime, live, idle FROM (
        SELECT supervisor, queues, count(*) AS live,
            count(*) FILTER (WHERE takes_work AND active < concurrency) AS idle
        FROM workers WHERE {SILENCE} <= stale_after AND (NOT hidden OR supervisor IS NOT NULL)
        GROUP BY supervisor, queues
    ) AS team LEFT JOIN supervisors ON id = supervisor"""


class Team(NamedTuple):
    tasks: frozenset[str] | None  # An outside consumer publishes none, and is taken at its word.
    live: int
    idle: int

    def knows_any(self, tasks: Collection[str]) -> bool:
        return self.tasks is None or not self.tasks.isdisjoint(tasks)


class Staffing:
    def __init__(self, tx: Transaction) -> None:
        rows = tx.rows(_TEAMS, tx.boot, tx.tick, tx.now)
        task_sets = {text: text and frozenset(msgspec.json.decode(text)) for text in {row[2] for row in rows}}
        self.teams: defaultdict[str, list[Team]] = defaultdict(list)
        for _, queues, tasks, _, _, live, idle in rows:
            team = Team(task_sets[tasks], live, idle)
            for queue in msgspec.json.decode(queues):
                self.teams[queue].append(team)
        self.queues = set(self.teams)
        self.own_workers: int = sum(row[5] for row in rows if row[0] is not None)
        limits = {row[0]: row[3:5] for row in rows if row[3] is not None}.values()
        self.max_workers: int | None = sum(most for most, _ in limits) if limits else None
        self.lifetime: float | None = max((lifetime for _, lifetime in limits), default=None)

    def serves(self, queue: str, task: str) -> bool:
        return any(team.knows_any([task]) for team in self.teams[queue])

    def live(self, queue: str) -> int:
        return sum([team.live for team in self.teams[queue]])

    def idle(self, queue: str, for_tasks: Collection[str] = ()) -> int:
        return sum([team.idle for team in self.teams[queue] if not for_tasks or team.knows_any(for_tasks)])

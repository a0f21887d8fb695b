"""Starts the first jobs of one lane, as far as its lock and its rate allow."""

from collections import Counter

from msgspec import Struct

from qtop.stores.database import Transaction
from qtop.stores.read.lanes import STARTABLE_IN_LANE, Head
from qtop.stores.records import Claim, ClaimedJob, ClaimRequest
from qtop.stores.states import PENDING, PROCESSING
from qtop.stores.write.blocking import IS_TAKEN, block
from qtop.stores.write.expiry import HAS_EXPIRED
from qtop.stores.write.rates import Allowance

_FIRST = f"""{STARTABLE_IN_LANE.format(lane=":lane")} AND state_at <= :due_by AND NOT {HAS_EXPIRED}
    ORDER BY state_at, id LIMIT {{limit}} FOR UPDATE"""
_START = f"""UPDATE jobs SET state = {PROCESSING}, due_at = state_at, state_at = :now, token = :token,
        worker = :worker, worker_name = :worker_name, lock = coalesce(lock_key, :lock),
        attempts = attempts + 1, progress = NULL
    WHERE {{chosen}} RETURNING due_at, id, attempts - 1, payload, cause"""
_SOME = f"id = ANY(ARRAY({_FIRST.format(limit=':limit')} SKIP LOCKED))"
_START_ONE_WAITING = _START.format(chosen=f"id = ({_FIRST.format(limit=1)})")
_START_ONE = _START.format(chosen=f"id = ({_FIRST.format(limit=1)} SKIP LOCKED)")
_START_SOME = _START.format(chosen=_SOME)
_START_CHOSEN = _START.format(chosen="id = ANY(:ids)")
_CANDIDATES = f"""SELECT id, lock_key, {IS_TAKEN.format(key="candidate.lock_key")} FROM jobs AS candidate
    WHERE {_SOME} ORDER BY state_at, id"""
_LARGEST_PAGE = 4096  # Of jobs to set aside, before other work has a turn.
_MOST_BULKY = 8


class Retrying(Struct):
    """When another claim may succeed, though nothing else has changed."""

    in_s: float | None = None

    def within(self, seconds: float) -> None:
        self.in_s = seconds if self.in_s is None else min(self.in_s, seconds)


class Starter:
    """Builds up one claim."""

    def __init__(
        self, tx: Transaction, request: ClaimRequest, retrying: Retrying, due_by: float, *, may_wait: bool
    ) -> None:
        """`may_wait` says that the transaction holds no row yet, so waiting for one cannot deadlock."""
        self.claim = Claim(request.token, [], {}, is_batch=False, waits_s={})
        self._tx, self._request, self._retrying, self._may_wait = tx, request, retrying, may_wait
        self._values = {"now": tx.now, "due_by": due_by, **holder(tx, request)}
        self._started_by_lane = dict(request.running_by_lane)

    def start(self, head: Head, limit: int) -> int:
        """Returns how many it started."""
        options, tx = head.options, self._tx
        if (limit := self._allowed(head, limit)) <= 0:
            return 0
        allowance = Allowance(tx, options) if options.rate and self._request.obeys_rates else None
        self._may_wait &= allowance is None
        if allowance:
            limit = min(limit, allowance.jobs)
        before = len(self.claim.jobs)
        values = {"lane": head.lane, "lock": options.lane_lock, **self._values}
        values["expired_by"] = tx.now - options.expires if options.expires else 0
        if limit and options.lock_by_argument:
            self._start_unlocked(head, limit, values)
        elif limit == 1:
            # Each request that merges into a job locks its row, so to skip locked rows could starve it.
            self._run(head, _START_ONE_WAITING if options.coalesce and self._may_wait else _START_ONE, values)
        elif limit:
            self._run(head, _START_SOME, values | {"limit": limit})
        started = len(self.claim.jobs) - before
        self._started_by_lane[head.lane] = self._started_by_lane.get(head.lane, 0) + started
        if allowance:
            allowance.use(started)
            if started == allowance.jobs:
                self._retrying.within(allowance.wait_s)
        elif options.bulky and started == _MOST_BULKY:
            self._retrying.within(0)
        return started

    def _allowed(self, head: Head, limit: int) -> int:
        options = head.options
        if options.lane_lock:
            # Earlier in this claim, another lane may have taken it.
            is_taken = (
                self.claim.jobs
                and self._tx.values(f"SELECT {IS_TAKEN.format(key=':lock')}", lock=options.lock)[0]
            )
            limit = 0 if is_taken else min(limit, 1)
        if options.most_at_once:
            limit = min(limit, options.most_at_once - self._started_by_lane.get(head.lane, 0))
        return min(limit, _MOST_BULKY) if options.bulky else limit

    def _start_unlocked(self, head: Head, limit: int, values: dict[str, object]) -> None:
        self._may_wait, page = False, limit
        while True:
            chosen: dict[str, int] = {}
            blocked = []
            for job_id, key, is_taken in (candidates := self._tx.rows(_CANDIDATES, limit=page, **values)):
                if is_taken or key in chosen:
                    blocked.append(job_id)
                elif len(chosen) < limit:
                    chosen[key] = job_id
            block(self._tx, blocked)
            if chosen:
                self._run(head, _START_CHOSEN, values | {"ids": list(chosen.values())})
            if not (limit := limit - len(chosen)) or len(candidates) < page:
                return
            if page >= _LARGEST_PAGE:
                self._retrying.within(0)
                return
            page = min(8 * page, _LARGEST_PAGE)

    def _run(self, head: Head, sql: str, values: dict[str, object]) -> None:
        tx, lane, claim = self._tx, head.lane, self.claim
        if not (rows := sorted(tx.rows(sql, **values))):
            return
        self._may_wait = False
        claim.jobs += [
            ClaimedJob(job_id, lane, attempts, payload) for _, job_id, attempts, payload, _ in rows
        ]
        claim.lanes[lane] = head.options
        claim.waits_s.setdefault(lane, tx.age(rows[0][0]))
        for cause, jobs in Counter([cause for *_, cause in rows]).items():
            tx.counters.count(lane, PENDING, -jobs, cause)
            tx.counters.count(lane, PROCESSING, jobs, cause)
        tx.started.append(head.options)


def holder(tx: Transaction, request: ClaimRequest) -> dict[str, object]:
    name = request.worker_name and tx.storable(request.worker_name)
    return {"token": request.token, "worker": request.worker, "worker_name": name}

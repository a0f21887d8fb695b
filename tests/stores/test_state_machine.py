"""Random sequences of operations, on each database, against a simple model."""

from collections import Counter
from dataclasses import dataclass

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from msgspec.structs import replace

from qtop.config import EngineSettings
from qtop.engine.tasks import options_for
from qtop.model import STATES, JobFilter
from qtop.stores.records import NewJobs, Schedule
from tests.support.driver import ids

KINDS = {
    "plain": {},
    "urgent": {"priority": 1},
    "coalescing": {"coalesce": True},
    "locked": {"lock": "x"},
    "locked coalescing": {"lock": "x", "coalesce": True, "task": "b"},
    "mail": {"queue": "mail"},
    "keyed": {"lock": "key{0}"},
    "keyed coalescing": {"lock": "key{0}", "coalesce": True, "task": "b"},
    "cron": {"task": "c", "cron": "0 0 1 1 *", "coalesce": True},
}
REQUESTED = [kind for kind in KINDS if kind != "cron"]
SCHEDULE = Schedule(options_for("c", "python", EngineSettings(), {"cron": "0 0 1 1 *"}), "UTC")
UNSTARTED = ("scheduled", "pending")
PUBLIC = {"reserved": "pending", "due": "pending", "stopping": "cancelled"}


@dataclass
class Modelled:
    kind: str
    argument: int
    state: str
    token: int | None = None
    has_failed: bool = False

    def option(self, name):
        return KINDS[self.kind].get(name)

    def merges_with(self, other):
        return self.option("coalesce") and (self.kind, self.argument) == (other.kind, other.argument)

    @property
    def lock(self):
        return (self.option("lock") or "").format(self.argument)

    def conflicts_with(self, other):
        return self.merges_with(other) or (self.lock and self.lock == other.lock)


class Machine(RuleBasedStateMachine):
    def __init__(self, driver):
        super().__init__()
        self.driver, self.jobs, self.claims, self.is_mail_paused, self.last_id = driver, {}, [], False, 0
        self.next_run, self.ticks = None, []
        driver.declare([SCHEDULE])
        self.expect_a_next_run()

    def expect_a_next_run(self):
        """Whatever took the schedule's job must have added one, for a later tick."""
        if self.next_run not in self.having(*UNSTARTED):
            (job,) = [
                each
                for each in map(self.driver.job, self.driver.listed("scheduled"))
                if each.id not in self.jobs
            ]
            assert job.queued_by == "schedule" and job.due_at > max(self.ticks, default="")
            self.jobs[job.id], self.next_run = Modelled("cron", 0, "scheduled"), job.id
            self.ticks.append(job.due_at)

    def teardown(self):
        self.driver.declare([])
        for claim in self.claims:
            self.driver.report(claim, unstarted=ids(claim))
        self.driver.store.admin.discard(self.driver.listed(), "ops")
        self.driver.store.admin.resume(["mail"], "ops")

    def having(self, *states):
        return {job_id: job for job_id, job in self.jobs.items() if job.state in states}

    def waiting_equal(self, job):
        return next((i for i, other in self.having("pending").items() if job.merges_with(other)), None)

    def requeue(self, job_id):
        job = self.jobs.pop(job_id)
        if (survivor := self.waiting_equal(job)) is None:
            job.state, job.token, self.jobs[job_id] = "pending", None, job
        else:
            assert self.driver.job(job_id).id == survivor
            self.jobs[survivor].has_failed |= job.has_failed

    @rule(
        kind=st.sampled_from(REQUESTED),
        argument=st.integers(0, 1),
        delay_s=st.sampled_from([None, None, 0, 600]),
    )
    def enqueue(self, kind, argument, delay_s):
        job = Modelled(kind, argument, {None: "pending", 0: "due", 600: "scheduled"}[delay_s])
        job_id = self.driver.add(argument, delay_s=delay_s, **KINDS[kind])
        if delay_s is None and (equal := self.waiting_equal(job)):
            assert job_id == equal
        else:
            assert job_id > self.last_id
            self.jobs[job_id], self.last_id = job, job_id

    @rule()
    def promote(self):
        self.driver.store.dispatch.promote_due()
        for job_id in sorted(self.having("due"), key=lambda each: self.driver.job(each).id != each):
            self.requeue(job_id)

    @rule()
    def run_the_schedule_now(self):
        if self.jobs[self.next_run].state == "scheduled":
            assert self.driver.store.admin.run_now([self.next_run], "ops")
            self.requeue(self.next_run)
            self.expect_a_next_run()

    @rule(size=st.sampled_from([1, 3]), free_slots=st.sampled_from([None, None, 3]))
    def claim(self, size, free_slots):
        self.driver.store.blocking.unblock_forgotten()
        running = self.having("processing", "stopping").values()
        claimable = {
            job_id: job.option("priority") or 0
            for job_id, job in self.having("pending").items()
            if not any(map(job.conflicts_with, running)) and not (job.kind == "mail" and self.is_mail_paused)
        }
        claim = self.driver.claim(size, free_slots=free_slots)
        assert bool(claim) == bool(claimable)
        assert not claim or claimable[ids(claim)[0]] == max(claimable.values())
        for job_id in ids(claim):
            assert job_id in claimable
            assert not any(map(self.jobs[job_id].conflicts_with, self.having("processing").values()))
            self.jobs[job_id].state = "reserved" if claim.is_batch else "processing"
            self.jobs[job_id].token = claim.token
        if claim:
            self.claims += [claim] if claim.is_batch else [replace(claim, jobs=[job]) for job in claim.jobs]
        self.expect_a_next_run()

    @precondition(lambda self: self.claims)
    @rule(
        choice=st.integers(0, 99),
        state=st.sampled_from(["processed", "failed", "dead", "pending"]),
        is_followed=st.booleans(),
    )
    def report(self, choice, state, is_followed):
        """Claims are kept after their report, so that late and repeated results are tried too."""
        claim = self.claims[-1 - choice % min(4, len(self.claims))]
        is_followed = is_followed and not claim.is_batch and state in ("processed", "dead")
        if claim.is_batch:
            state = "processed" if state == "processed" else "pending"
            self.driver.report(
                claim, **{"quick_successes" if state == "processed" else "unstarted": ids(claim)}
            )
        else:
            error = None if state == "processed" else "no"
            follow_ups = [NewJobs(options_for("a", "python", EngineSettings(), {}), ["[0]"])] * is_followed
            self.driver.end(
                claim, state, error=error, retry_in_s=600 * (state == "failed"), follow_ups=follow_ups
            )
        for job_id in [
            each for each in ids(claim) if each in self.jobs and self.jobs[each].token == claim.token
        ]:
            job = self.jobs[job_id]
            if is_followed and job.state != "stopping":
                (added,) = set(self.driver.listed("pending")) - self.jobs.keys()
                assert self.driver.job(added).parent == job_id
                self.jobs[added] = Modelled("plain", 0, "pending")
            if job.state != "stopping" and (state == "processed" or not claim.is_batch):
                job.has_failed = state != "processed"
            if job.state != "stopping" and state == "pending":
                self.requeue(job_id)
            else:
                job.state, job.token = "cancelled" if job.state == "stopping" else state, None

    @precondition(lambda self: self.jobs)
    @rule(choice=st.integers(0, 99), action=st.sampled_from(["retry", "cancel", "discard"]))
    def operate(self, choice, action):
        job_id = sorted(self.jobs)[choice % len(self.jobs)]
        job, waiting = self.jobs[job_id], ("scheduled", "due", "pending", "reserved", "failed")
        applies = {
            "retry": job.state in ("failed", "dead", "cancelled"),
            "cancel": job.state in (*waiting, "processing"),
            "discard": job.state not in ("processing", "stopping"),
        }[action]
        assert getattr(self.driver.store.admin, action)([job_id], "ops") == applies
        if applies and action == "retry":
            self.requeue(job_id)
        elif applies and action == "discard":
            del self.jobs[job_id]
        elif applies:
            job.has_failed = False
            job.state, job.token = (
                ("stopping", job.token) if job.state == "processing" else ("cancelled", None)
            )
        self.expect_a_next_run()

    @rule()
    def pause_or_resume(self):
        admin = self.driver.store.admin
        (admin.resume if self.is_mail_paused else admin.pause)(["mail"], "ops")
        self.is_mail_paused = not self.is_mail_paused

    @rule()
    def maintain(self):
        self.driver.store.retention.purge_jobs(EngineSettings(keep_processed=0))
        self.driver.store.database.tidy()
        self.driver.store.retention.purge_records()
        self.jobs = {
            job_id: job for job_id, job in self.jobs.items() if job.state not in ("processed", "cancelled")
        }

    @invariant()
    def the_store_holds_just_the_modelled_jobs_and_counts_them(self):
        expected = {job_id: PUBLIC.get(job.state, job.state) for job_id, job in self.jobs.items()}
        rows = self.driver.store.jobs.page(JobFilter(STATES), 1000, None).jobs
        assert {job.id: job.state for job in rows} == expected and len(rows) == len(expected)
        assert self.driver.counts() == Counter(expected.values())
        failing = [job for job in self.jobs.values() if job.has_failed]
        assert sum(group.count for group in self.driver.store.jobs.failures()) == len(failing)
        assert not self.driver.store.recount.correct("ops")


def test_the_store_follows_the_model(driver):
    limits = settings(max_examples=25, stateful_step_count=50, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(lambda: Machine(driver), settings=limits)

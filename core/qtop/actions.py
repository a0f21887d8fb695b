"""Everything an operator can do, declared once. Commands, keys, routes and dry runs are built from this."""

import getpass
import os
from typing import Literal

from msgspec import Struct

from qtop.model import State
from qtop.text import plural


class Action(Struct, frozen=True):
    name: str
    title: str
    past: str
    subject: Literal["worker", "job", "queue"] | None
    destroys: bool = False  # It removes or stops something, so it asks first.
    states: tuple[State, ...] = ()  # The states in which it applies to a job.


_WAITING: tuple[State, ...] = ("scheduled", "pending", "failed")
_STILL_RUNNING = "running; only cancel applies to it"
_AT_THE_MAXIMUM = "No worker started: the maximum is running already. Raise it in the settings, and reload."

ACTIONS = {
    action.name: action
    for action in (
        Action("unregister", "Unregister", "Unregistered", "worker", destroys=True),
        Action("retry", "Retry", "Retried", "job", states=("failed", "dead", "cancelled")),
        Action("cancel", "Cancel", "Cancelled", "job", destroys=True, states=(*_WAITING, "processing")),
        Action(
            "discard",
            "Discard",
            "Discarded",
            "job",
            destroys=True,
            states=(*_WAITING, "processed", "dead", "cancelled"),
        ),
        Action("unqueue", "Unqueue", "Unqueued", "job", states=_WAITING),
        Action("pause", "Pause", "Paused", "queue", destroys=True),
        Action("resume", "Resume", "Resumed", "queue"),
        Action("start_worker", "Start a worker", "Started a worker", None),
        Action("start_temporary_worker", "Start a temporary worker", "Started a temporary worker", None),
    )
}


class Plan(Struct):
    """An action with the exact things it will touch: what a confirmation or a dry run shows."""

    action: Action
    ids: list[str]
    subject: str  # As a person would name them: "worker mailer-1", "400 jobs".
    consequence: str

    @property
    def question(self) -> str:
        return f"{self.action.title} {self.subject}".strip() + "?"


class Outcome(Struct):
    done: int
    skipped: int
    message: str

    @classmethod
    def of(cls, plan: Plan, done: int, state: State | None = None) -> "Outcome":
        """`state` is that of a lone job that was skipped."""
        action = plan.action
        if action.subject is None:
            message = f"{action.past}." if done else _AT_THE_MAXIMUM
            return cls(done, 1 - done, message)
        skipped = len(plan.ids) - done
        if not skipped:
            return cls(done, 0, f"{action.past} {plan.subject}.")
        why = f"gone, or not {_one_of(action.states)}" if action.states else "gone"
        if state:
            why = (
                "still busy; try again in a moment"
                if state in action.states
                else _STILL_RUNNING
                if state == "processing"
                else state
            )
        if not done:
            return cls(0, skipped, f"Nothing {action.past.lower()}: {plan.subject} {_is(skipped)} {why}.")
        message = (
            f"{action.past} {plural(done, action.subject)}; {plural(skipped, 'other')} {_is(skipped)} {why}."
        )
        return cls(done, skipped, message)


def operator() -> str:
    """Who is acting, for the log."""
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # Containers often run under an id that has no name.
        user = f"uid {os.getuid()}"
    return f"{user}@{os.uname().nodename}"


def _one_of(words: tuple[str, ...]) -> str:
    return f"{', '.join(words[:-1])} or {words[-1]}"


def _is(count: int) -> str:
    return "is" if count == 1 else "are"

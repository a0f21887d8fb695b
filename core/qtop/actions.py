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
    already: str | None = None  # What a subject was if it needed no change, which is then no failure.


_WAITING: tuple[State, ...] = ("scheduled", "pending", "failed")
_AT_THE_MAXIMUM = "No worker started: the maximum is running already. Raise it in the settings, and reload."

ACTIONS = {
    action.name: action
    for action in (
        Action("unregister", "Unregister", "Unregistered", "worker", destroys=True),
        Action("quiet", "Quiet", "Quieted", "worker", destroys=True),
        Action("retry", "Retry", "Retried", "job", states=("failed", "dead", "cancelled")),
        Action("run_now", "Run now", "Brought forward", "job", states=("scheduled",)),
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
        Action("pause", "Pause", "Paused", "queue", destroys=True, already="already paused"),
        Action("resume", "Resume", "Resumed", "queue", already="not paused"),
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
        verb, _, rest = self.action.title.partition(" ")
        return " ".join(filter(None, (verb, self.subject, rest))) + "?"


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
        left = len(plan.ids) - done
        if not left:
            return cls(done, 0, f"{action.past} {plan.subject}.")
        some_done = f"{action.past} {plural(done, action.subject)}; {plural(left, 'other')}"
        if action.already:
            which = some_done if done else plan.subject[:1].upper() + plan.subject[1:]
            return cls(done, 0, f"{which} {'was' if left == 1 else 'were'} {action.already}.")
        which = some_done if done else f"Nothing {action.past.lower()}: {plan.subject}"
        return cls(done, left, f"{which} {'is' if left == 1 else 'are'} {_why_skipped(action, state)}.")


def operator() -> str:
    """Who is acting, for the log."""
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # Containers often run under an id that has no name.
        user = f"uid {os.getuid()}"
    return f"{user}@{os.uname().nodename}"


def _why_skipped(action: Action, state: State | None) -> str:
    if state in action.states:
        return "still busy; try again in a moment"
    if state:
        return "running" if state == "processing" else state
    if action.states:
        *others, last = action.states
        return f"gone, or not {', '.join(others)}{' or ' if others else ''}{last}"
    return "gone"

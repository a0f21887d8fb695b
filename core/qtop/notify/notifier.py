"""Follows each target's polls for one receiver, and delivers what is to be told.

A system's alerts have one tracker, however a target reaches it. Each target has another for being
unreachable, in whole or in part, since which systems are there may then be unknown.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from msgspec.structs import replace

from qtop.config import Receiver
from qtop.errors import QtopError, outcome_of
from qtop.model import Alert, JudgedSnapshot
from qtop.notify.delivery import deliverer
from qtop.notify.messages import message_for, trial_message
from qtop.notify.reachability import Reachability
from qtop.notify.state_file import StateFile
from qtop.notify.tracking import Notification, Tracker
from qtop.targets import Target

Log = Callable[[str], object]

_FIRST_RETRY_S, _LONGEST_RETRY_S = 1.0, 20.0


class Notifier:
    """A message is saved before it is sent and removed after, so a crash can repeat one but lose none."""

    def __init__(self, name: str, receiver: Receiver, on_sent: Log, on_fault: Log) -> None:
        self.name = name
        self._receiver, self._deliver = receiver, deliverer(name, receiver)
        self._on_sent, self._on_fault, self._on_new_fault = on_sent, on_fault, cache(on_fault)
        self._files: dict[str, StateFile] = {}
        self._unsent: dict[StateFile, Target] = {}
        self._reachability: dict[Target, Reachability] = {}
        self._has_news, self._stopping = threading.Event(), threading.Event()

    def send_trial(self) -> None:
        self._deliver(trial_message(self.name))

    def observe(self, target: Target, system: str | None, outcome: JudgedSnapshot | Alert) -> None:
        now = time.time()
        with self._own_tracker(target.origin) as tracker:
            fault = outcome if isinstance(outcome, Alert) else None
            if seen := self._reachability[target.origin].after_poll(target.system, fault):
                tracker.observe(seen, self._receiver, now)
        if not isinstance(outcome, Alert):
            with self._tracker(target, system or outcome.kind) as tracker:
                tracker.observe(outcome, self._receiver, now)

    def note_several(self, place: Target, systems: Sequence[str]) -> None:
        """The place holds several systems, which are polled separately from now on."""
        with self._own_tracker(place):
            self._reachability[place] = Reachability(systems)
        self.note_systems(place, systems, are_all=True)

    def note_systems(self, place: Target, systems: Sequence[str], *, are_all: bool) -> None:
        """Those that were found just now. The alerts of one that is there no more are over."""
        with self._own_tracker(place) as own:
            kept = list(systems)
            for system in set(own.systems).difference(systems):
                with self._tracker(replace(place, system=system), system) as tracker:
                    if are_all:
                        tracker.end_all()
                    if tracker.outbox or not are_all:
                        kept.append(system)
            own.systems = sorted(kept)

    def send_all(self) -> bool:
        """Whether every message was delivered. Each that was not stays for the next call."""
        for file, target in list(self._unsent.items()):
            if not self._stopping.is_set():
                self._send(file, target)
        return not self._unsent

    def send_until_stopped(self) -> None:
        retry_s = _FIRST_RETRY_S
        while self._has_news.wait() and not self._stopping.is_set():
            self._has_news.clear()
            if self.send_all():
                retry_s = _FIRST_RETRY_S
            else:
                self._stopping.wait(retry_s)
                retry_s = min(2 * retry_s, _LONGEST_RETRY_S)
                self._has_news.set()

    def stop(self) -> None:
        """A delivery that is under way still ends."""
        self._stopping.set()
        self._has_news.set()

    @contextmanager
    def _own_tracker(self, place: Target) -> Iterator[Tracker]:
        with self._tracker(place, None) as tracker:
            if place not in self._reachability:
                self._reachability[place] = Reachability()
                for system in tracker.systems:  # Opening them queues what an earlier run left unsent.
                    with self._tracker(replace(place, system=system), system):
                        pass
            yield tracker

    @contextmanager
    def _tracker(self, target: Target, system: str | None) -> Iterator[Tracker]:
        subject = f"{system} {target.origin.place}" if system else target.address_without_password
        if subject not in self._files:
            self._files.setdefault(subject, StateFile(self.name, subject, self._on_new_fault))
        with (file := self._files[subject]).tracker() as tracker:
            yield tracker
            if tracker.outbox:
                self._unsent[file] = target
                self._has_news.set()

    def _send(self, file: StateFile, target: Target) -> None:
        with file.sending():
            with file.tracker() as tracker:
                outbox = list(tracker.outbox) if tracker.is_ready(time.time()) else []
            has_failed = False
            # After a failure the rest is still tried, for a receiver that takes messages in part.
            # It stays in the outbox, so that it will also come after the one that failed.
            for notification in outbox:
                has_failed |= not self._is_delivered(notification, target, file)
                with file.tracker() as tracker:
                    tracker.note_attempt([] if has_failed else [notification], has_failed, time.time())
            with file.tracker() as tracker:
                if not tracker.outbox:
                    self._unsent.pop(file, None)

    def _is_delivered(self, notification: Notification, target: Target, file: StateFile) -> bool:
        def deliver() -> str:
            self._deliver(message := message_for(notification, target, file.name))
            return message.title.replace("\N{ZERO WIDTH SPACE}", "")

        if isinstance(outcome := outcome_of(deliver), QtopError):
            self._on_fault(f"Could not notify {self.name}, and will try again: {outcome}")
            return False
        self._on_sent(f"Notified {self.name}: {outcome}")
        return True

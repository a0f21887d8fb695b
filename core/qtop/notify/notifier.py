"""Follows each target's polls for one receiver, and delivers what is to be told."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache

from qtop.config import Receiver
from qtop.errors import QtopError
from qtop.model import JudgedSnapshot
from qtop.notify.delivery import deliverer
from qtop.notify.messages import message_for, trial_message
from qtop.notify.state_file import StateFile
from qtop.notify.tracking import Tracker
from qtop.targets import Target

Log = Callable[[str], object]

_FIRST_RETRY_S, _LONGEST_RETRY_S = 1.0, 15.0


class Notifier:
    """A message is saved before it is sent and crossed out after, so a crash can repeat one but lose none."""

    def __init__(self, name: str, receiver: Receiver, on_sent: Log, on_fault: Log) -> None:
        self.name = name
        self._receiver, self._deliver = receiver, deliverer(name, receiver)
        self._on_sent, self._on_fault, self._on_new_fault = on_sent, on_fault, cache(on_fault)
        self._files: dict[Target, StateFile] = {}
        self._unsent: dict[Target, None] = {}  # In turn.
        self._has_news = threading.Event()

    def send_trial(self) -> None:
        self._deliver(trial_message(self.name))

    def observe(self, target: Target, outcome: JudgedSnapshot | QtopError) -> None:
        with self._tracker(target) as tracker:
            tracker.observe(outcome, self._receiver, time.time())
            self._note_outbox(target, tracker)

    def end_all(self, target: Target) -> None:
        with self._tracker(target) as tracker:
            tracker.end_all()
            self._note_outbox(target, tracker)

    def send_all(self) -> bool:
        """Whether every message was delivered. Each that was not stays for the next call."""
        return all([self._send(target) for target in list(self._unsent)])  # noqa: C419 - try each.

    def send_for_ever(self) -> None:
        retry_s = _FIRST_RETRY_S
        while self._has_news.wait():
            self._has_news.clear()
            if self.send_all():
                retry_s = _FIRST_RETRY_S
            else:
                time.sleep(retry_s)
                retry_s = min(2 * retry_s, _LONGEST_RETRY_S)
                self._has_news.set()

    def _tracker(self, target: Target) -> AbstractContextManager[Tracker]:
        if target not in self._files:
            self._files.setdefault(target, StateFile(self.name, target, self._on_new_fault))
        return self._files[target].tracker()

    def _note_outbox(self, target: Target, tracker: Tracker) -> None:
        if tracker.outbox:
            self._unsent[target] = None
            self._has_news.set()
        else:
            self._unsent.pop(target, None)

    def _send(self, target: Target) -> bool:
        with self._files[target].sending():
            while True:
                with self._tracker(target) as tracker:
                    if not tracker.outbox:
                        self._note_outbox(target, tracker)
                        return True
                    message = message_for(tracker.outbox[0], target)
                try:
                    self._deliver(message)
                except Exception as error:  # A plugin's own fault must not end the sending.
                    reason = error if isinstance(error, QtopError) else type(error).__name__
                    self._on_fault(f"Could not notify {self.name}, and will try again: {reason}")
                    return False
                with self._tracker(target) as tracker:
                    del tracker.outbox[:1]
                self._on_sent(f"Notified {self.name}: {message.title}")

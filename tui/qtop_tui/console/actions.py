"""An action from key to outcome: fix its ids, ask, carry it out and say how it went."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from textual.screen import Screen

from qtop.actions import ACTIONS, Plan
from qtop.errors import QtopError
from qtop.model import JobFilter
from qtop.monitor import Monitor
from qtop_tui.console import background
from qtop_tui.console.lines import Tone, progress_bar
from qtop_tui.console.messages import Acted, Notice
from qtop_tui.console.screens.confirm import ConfirmDialog


@dataclass
class Selection:
    which: Sequence[str] | JobFilter = ()
    label: str | None = None  # A friendlier name for a lone id.
    scope: str = ""  # More about them, for the confirmation.


@dataclass
class ActionRun:
    screen: Screen[Any]
    monitor: Monitor
    action: str
    selection: Selection

    async def begin(self) -> None:
        """Any dialog opens at once, so that the next key goes to it. The rest happens in the background."""
        action, in_bulk = ACTIONS[self.action], isinstance(self.selection.which, JobFilter)
        dialog = None
        if action.destroys or in_bulk or action.subject is None:
            dialog = ConfirmDialog(action, self.selection.scope, ids_known=not in_bulk)
            await self.screen.app.push_screen(dialog)
        self.screen.run_worker(self._run(dialog))

    async def _run(self, dialog: ConfirmDialog | None) -> None:
        plan = await background.run(
            partial(self.monitor.plan, self.action, self.selection.which, self.selection.label)
        )
        if isinstance(plan, QtopError):
            self._abort(dialog, str(plan), "critical")
        elif plan.action.subject and not plan.ids:
            self._abort(dialog, f"No matching job is in a state to {self.action}.", "warning")
        elif dialog is None or await dialog.ask(plan):
            await self._perform(plan)

    async def _perform(self, plan: Plan) -> None:
        loop = asyncio.get_running_loop()
        self._show_progress(plan, 0)

        def progress(done: int) -> None:
            loop.call_soon_threadsafe(self._show_progress, plan, done)

        outcome = await background.run(partial(self.monitor.perform, plan, progress))
        await asyncio.sleep(0)  # A quick outcome can overtake the last progress, which would then replace it.
        if isinstance(outcome, QtopError):
            self.screen.post_message(Notice(str(outcome), "critical"))
        else:
            self.screen.post_message(Notice(outcome.message, "warning" if outcome.skipped else "ok"))
        self.screen.post_message(Acted())

    def _show_progress(self, plan: Plan, done: int) -> None:
        total = len(plan.ids)
        bar = f" {progress_bar(done, total)} {done:,} of {total:,}" if total > 1 else ""
        self.screen.post_message(Notice(f"{plan.question.removesuffix('?')}…{bar}", "accent", lasting=True))

    def _abort(self, dialog: ConfirmDialog | None, reason: str, tone: Tone) -> None:
        if dialog:
            dialog.action_answer(False)
        self.screen.post_message(Notice(reason, tone))

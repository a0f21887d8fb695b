"""An action from key to outcome: fix its ids, ask, carry it out and say how it went."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from textual.screen import Screen

from qtop.actions import ACTIONS, Plan
from qtop.errors import QtopError
from qtop.model import JobFilter
from qtop.monitor import Monitor
from qtop_tui.console import background
from qtop_tui.console.lines import Tone
from qtop_tui.console.messages import Acted, Notice
from qtop_tui.console.progress import bar_parts

if TYPE_CHECKING:
    from qtop_tui.console.screens.confirm import ConfirmDialog

Subjects = Sequence[str] | JobFilter

_BAR_WIDTH = 20


class Selection(Struct):
    which: Subjects = ()
    label: str | None = None  # A friendlier name for a lone id.
    scope: str = ""  # More about them, for the confirmation.
    marked: Sequence[tuple[str, Subjects]] = ()  # In place of `which`: each marked row by name.


class ActionRun(Struct):
    screen: Screen[Any]
    monitor: Monitor
    action: str
    selection: Selection
    on_answer: Callable[[bool], object]

    async def begin(self) -> None:
        """Any dialog opens at once, so that the next key goes to it. The rest happens in the background."""
        from qtop_tui.console.screens.confirm import ConfirmDialog

        action, selection = ACTIONS[self.action], self.selection
        in_bulk = isinstance(selection.which, JobFilter) or bool(selection.marked)
        dialog = None
        if action.destroys or in_bulk or action.subject is None:
            names = [name for name, _ in selection.marked]
            scope, target = selection.scope, self.monitor.target.name
            dialog = ConfirmDialog(action, target, scope, names, self.on_answer, ids_known=not in_bulk)
            await self.screen.app.push_screen(dialog)
        self.screen.run_worker(self._run(dialog))

    async def _run(self, dialog: "ConfirmDialog | None") -> None:
        plan = await background.run(self._plan)
        if isinstance(plan, QtopError):
            self._abort(dialog, str(plan), "critical")
        elif plan.action.subject and not plan.ids:
            self._abort(dialog, f"No matching job is in a state to {plan.action.title.lower()}.", "warning")
        elif dialog is None or await dialog.ask(plan):
            await self._perform(plan)

    def _plan(self) -> Plan:
        plan, selection = partial(self.monitor.plan, self.action), self.selection
        if not selection.marked:
            return plan(selection.which, selection.label)
        ids: list[str] = []
        for _, which in selection.marked:
            ids += plan(which).ids if isinstance(which, JobFilter) else which
        return plan(ids)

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
        bar = f" {''.join(bar_parts(done / total, _BAR_WIDTH))} {done:,} of {total:,}" if total > 1 else ""
        self.screen.post_message(Notice(f"{plan.question.removesuffix('?')}…{bar}", "accent", lasting=True))

    def _abort(self, dialog: "ConfirmDialog | None", reason: str, tone: Tone) -> None:
        if dialog:
            dialog.action_answer(False)
        self.screen.post_message(Notice(reason, tone))

"""What can be done with a listing's rows: mark them, copy their ids, read their output, and act on them."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from msgspec.structs import replace

from qtop.actions import ACTIONS
from qtop.text import clean, plural
from qtop_tui.console import clipboard
from qtop_tui.console.actions import ActionRun, Selection
from qtop_tui.console.keys import Key
from qtop_tui.console.messages import Notice
from qtop_tui.console.poller import Poller
from qtop_tui.console.views.listing import Listing
from qtop_tui.console.widgets.columns import Row

if TYPE_CHECKING:
    from qtop_tui.console.job_output import Which

_STRAY_ANSWER_S = 0.6


class ActingListing(Listing[Row]):
    KEYS: ClassVar[tuple[Key, ...]]

    def __init__(self, poller: Poller) -> None:
        super().__init__()
        self.poller = poller
        self._answers_until = 0.0

    def selection(self, row: Row) -> Selection:
        """What an action on this row applies to."""
        return Selection([str(self.identify(row))])

    def name_of(self, row: Row) -> str:
        """How a confirmation lists a marked row."""
        return str(self.identify(row))

    def id_of(self, row: Row) -> int | str | None:
        """What is copied: the row's own id, or failing that, its job's."""
        ids = self.identify(row), self.job_of(row)
        return next((each for each in ids if isinstance(each, int | str)), None)

    def job_of(self, row: Row) -> "int | Which | None":
        """The job whose output belongs to this row."""
        return None

    @property
    def can_mark(self) -> bool:
        return any(key.action.startswith("act(") for key in self.KEYS)

    def set_rows(self, rows: Sequence[Row] | None, *, from_top: bool = False) -> None:
        before = len(self.table.marks)
        super().set_rows(rows, from_top=from_top)
        if lost := before - len(self.table.marks):
            self.post_message(Notice(f"Unmarked {plural(lost, self.NOUN)} that left the list.", "warning"))

    def chosen_rows(self) -> list[Row]:
        """The marked rows, or else the one under the cursor."""
        selected = self.table.selected
        return self.table.marked_rows() or ([] if selected is None else [selected])

    def clear_marks(self) -> None:
        self.table.clear_marks()
        self._redraw_around_table()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """`y` and `n` also answer dialogs. Just after one, a stray answer must not copy or run a job."""
        is_yes_or_no = action == "copy" or parameters == ("run_now",)
        return not (is_yes_or_no and time.monotonic() < self._answers_until)

    async def start_action(self, action: str, selection: Selection | None) -> None:
        if (refusal := self.poller.refusal(action)) or selection is None:
            self._answers_until = time.monotonic() + _STRAY_ANSWER_S
            self.post_message(Notice(refusal or f"No {self.NOUN} is selected.", "warning"))
            return
        if self.table.marks and not selection.marked and ACTIONS[action].subject:
            selection = replace(selection, scope=f"Not just the marked rows. {selection.scope}")

        def answered(yes: bool) -> None:
            self._answers_until = time.monotonic() + _STRAY_ANSWER_S
            if yes and selection.marked:
                self.clear_marks()

        await ActionRun(self.screen, self.poller.monitor, action, selection, answered).begin()

    async def show_output(self, job: "int | Which") -> None:
        from qtop_tui.console.screens.pager import PagerScreen

        await self.app.push_screen(PagerScreen(self.poller, str(job) if isinstance(job, int) else job))

    async def action_output(self) -> None:
        row = self.table.selected
        if row is None or (job := self.job_of(row)) is None:
            self.post_message(Notice("Select a job, or a row that names one, to read its output.", "warning"))
        else:
            await self.show_output(job)

    async def action_act(self, action: str) -> None:
        if rows := self.table.marked_rows():
            marked = [(self.name_of(row), self.selection(row).which) for row in rows]
            scope = f"{plural(len(rows), f'marked {self.NOUN}')}:"
            await self.start_action(action, Selection(scope=scope, marked=marked))
        else:
            row = self.table.selected
            await self.start_action(action, None if row is None else self.selection(row))

    async def action_start(self, action: str) -> None:
        await self.start_action(action, Selection())

    def action_mark(self) -> None:
        if self.can_mark:
            self.table.toggle_mark()
            self._redraw_around_table()
        else:
            self.post_message(Notice("No action here takes marked rows.", "warning"))

    def action_copy(self) -> None:
        rows = self.chosen_rows()
        if ids := [clean(str(each)) for each in map(self.id_of, rows) if each is not None]:
            clipboard.copy(self.app, " ".join(ids))
            self.post_message(Notice(f"Copied {ids[0] if len(ids) == 1 else plural(len(ids), 'id')}", "ok"))
        else:
            self.post_message(Notice("There is no id here to copy.", "warning"))

"""Find a job, read why it failed, and retry, cancel or discard it."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from msgspec.structs import replace
from textual.binding import BindingType

from qtop.actions import ACTIONS
from qtop.errors import BadInput, QtopError
from qtop.job_filters import with_terms_read
from qtop.model import STATE_WORDS, STATES, Job, JobFilter, JudgedQueue
from qtop.text import cut, plural
from qtop_tui import format
from qtop_tui.console.actions import Selection
from qtop_tui.console.background import Fetcher
from qtop_tui.console.keys import HISTORY, OUTPUT, Key, bindings
from qtop_tui.console.lines import Line, badge, gap, paragraph
from qtop_tui.console.poller import Poller
from qtop_tui.console.screens.chooser import Choice, Chooser
from qtop_tui.console.views import job_search
from qtop_tui.console.views.base import EmptyText, HistorySubject, View
from qtop_tui.console.views.job_columns import COLUMNS, COLUMNS_WITH_PROGRESS
from qtop_tui.console.views.job_details import draw_job
from qtop_tui.console.views.job_pages import JobPages
from qtop_tui.console.widgets.columns import Column
from qtop_tui.console.widgets.details import DetailsContent

_STATE_TITLES = {state: f"{state} ({word})" for word, state in STATE_WORDS.items() if word != state}
_DETAILS = Key("enter", "open", "details", "Show or hide the details")
_REVEAL = Key("v", "reveal", "reveal", "Reveal or mask secrets")
_OWN_KEYS = (
    Key("t", "act('retry')", "retry", "Retry the job", needs="retry"),
    Key("n", "act('run_now')", "run now", "Run a scheduled job now", needs="run_now"),
    Key("c", "act('cancel')", "cancel", "Cancel the job", needs="cancel"),
    Key("d", "act('discard')", "discard", "Discard the job", needs="discard"),
    _REVEAL,
    Key("/", "filter", "search", "Search; also state:dead, queue:, task:, worker:, since:02:30"),
    Key("f", "choose_state", "state", "Show one state"),
    Key("F", "choose_queue", "queue", "Show one queue"),
    Key("T", "all('retry')", "retry all", "Retry every matching job", needs="retry"),
    Key("C", "all('cancel')", "cancel all", "Cancel every matching job", needs="cancel"),
    Key("D", "all('discard')", "discard all", "Discard every matching job", needs="discard"),
)


class JobsView(View[Job]):
    NOUN = "job"
    ABILITY = "jobs"
    STARTS_WITH_DETAILS = False
    KEYS = (_DETAILS, OUTPUT, *_OWN_KEYS, replace(HISTORY, help="History of the job's task"))
    BINDINGS: ClassVar[list[BindingType]] = bindings(_OWN_KEYS)

    def __init__(self, poller: Poller) -> None:
        super().__init__(poller)
        self._pages = JobPages(JobFilter())
        self._cause_label = ""
        self._search_is_bad = False
        self._page_fetcher: Fetcher[JobPages] = Fetcher(self, self._show_pages)
        self._job_fetcher: Fetcher[Job] = Fetcher(self, self._show_job)
        self._detailed_id: int | str | None = None
        self._detailed: Job | QtopError | None = None
        self._revealed = False

    def identify(self, row: Job) -> int | str:
        return row.id

    def columns(self) -> Sequence[Column[Job]]:
        has_progress = any(job.state == "processing" and job.progress is not None for job in self.table.rows)
        return COLUMNS_WITH_PROGRESS if has_progress else COLUMNS

    def load(self) -> None:
        # The list is held for details and marks, or on a busy queue their jobs would scroll out of it.
        if self.details.display:
            self._fetch_job()
        elif not (self._page_fetcher.busy or self.table.marks):
            self.reload()

    def reload(self) -> None:
        if self.is_supported:
            self._page_fetcher.fetch(partial(self._pages.refreshed, self.poller.monitor, self.table.in_view))

    def show_only(self, wanted: JobFilter, cause_label: str = "") -> None:
        self._pages, self._cause_label = JobPages(wanted), cause_label
        self.wants_details = False
        self.set_filter(wanted.search or "")

    def filter_changed(self) -> None:
        self._pages = JobPages(replace(self._pages.wanted, search=self._search))
        self._page_fetcher.cancel()
        self.error = None
        self.set_rows(None)
        self.reload()

    def filter_hint(self) -> str:
        return job_search.hint(self.filter_text, self._queues)

    def matching(self, rows: Sequence[Job]) -> Sequence[Job]:
        return rows

    def summary(self) -> str:
        if self.wants_details and self.table.rows:
            return "list held while details are open"
        if self.table.marks:
            return "list held"
        loaded, total = len(self.table.rows), self._pages.total
        if not self._pages.has_more:
            return plural(loaded, "job")
        return f"{loaded:,}+ jobs" if total is None else f"{loaded:,} of {plural(total, 'job')}"

    def filters(self) -> Line:
        return [span for part in self._filter_labels() for span in (badge(cut(part, 40), "accent"), gap(1))]

    def selection(self, row: Job) -> Selection:
        return Selection([str(row.id)], f"{row.id} ({row.task})")

    def name_of(self, row: Job) -> str:
        return f"{row.id}  {row.state}  {row.task} {format.arguments(row)}"

    def job_of(self, row: Job) -> int | str:
        return row.id

    def history_subject(self, row: Job) -> HistorySubject:
        return self.task_history(row.task, row.queue)

    def error_text(self, error: str) -> EmptyText:
        if self._search_is_bad:
            return EmptyText(error, f"Search for words, and for terms such as\n{job_search.TERMS}")
        return super().error_text(error)

    def empty_text(self) -> EmptyText:
        if self._pages.has_more:
            return EmptyText("Searching…")
        if self._pages.wanted == JobFilter():
            return EmptyText("No jobs", "Jobs appear here as they are queued.")
        latest = self.poller.latest
        missing = format.missing_queue(self._pages.wanted, latest.snapshot) if latest else ""
        return EmptyText("No jobs match", f"{missing}\nPress esc to clear the filter.".lstrip())

    def applies(self, key: Key) -> bool:
        jobs = self.chosen_rows()
        if key is _REVEAL:
            return self.details.display
        if key.needs and key.key.islower():
            return any(job.state in ACTIONS[key.needs].states for job in jobs)
        return bool(jobs) or not (key.needs or key in (_DETAILS, OUTPUT))

    def show_details(self) -> None:
        job = self.table.selected if self.wants_details else None
        if (job and job.id) != self._detailed_id:
            self._detailed_id = job.id if job else None
            self._reload_job(reveal=False)
        super().show_details()

    def describe(self, row: Job) -> DetailsContent:
        found = self._detailed
        title = f"Job {row.id} · {row.task}{' · secrets shown' if self._revealed else ''}"
        if isinstance(found, QtopError):
            return DetailsContent(
                title, lambda width: [*paragraph(str(found), width, "warning"), *draw_job(row, width)]
            )
        return DetailsContent(title, partial(draw_job, found or row))

    def action_back(self) -> None:
        if self.wants_details or self.is_filtering or self.filter_text or self.table.marks:
            super().action_back()
        else:
            self.show_only(JobFilter())

    def action_reveal(self) -> None:
        self.wants_details = True
        self.show_details()
        self._reload_job(reveal=not self._revealed)
        self.redraw()

    async def action_choose_state(self) -> None:
        def choose(state: str | None) -> None:
            if state is not None:
                states = tuple(each for each in STATES if each == state)
                self.show_only(replace(self._pages.wanted, states=states), self._cause_label)

        choices = [
            Choice("", "any state"),
            *(Choice(state, _STATE_TITLES.get(state, state)) for state in STATES),
        ]
        await self.app.push_screen(Chooser("Show jobs that are", choices), choose)

    async def action_choose_queue(self) -> None:
        def choose(queue: str | None) -> None:
            if queue is not None:
                self.show_only(replace(self._pages.wanted, queue=queue or None), self._cause_label)

        choices = [Choice("", "any queue"), *(Choice(q.name, q.name, q.evidence) for q in self._queues)]
        await self.app.push_screen(Chooser("Show jobs in", choices), choose)

    async def action_all(self, action: str) -> None:
        wanted = self._pages.wanted
        parts = [*self._filter_labels(), *([f"search '{wanted.search}'"] if wanted.search else [])]
        scope = f"Matching {', '.join(parts)}." if parts else "No filter is set: this covers every queue."
        await self.start_action(action, Selection(wanted, scope=scope))

    def on_table_moved(self) -> None:
        if not self._page_fetcher.busy:
            self._fetch_more_if_near_end()

    @property
    def _queues(self) -> list[JudgedQueue]:
        return self.poller.latest.snapshot.queues if self.poller.latest else []

    @property
    def _search(self) -> str | None:
        typed = self.filter_text
        if self.is_filtering:
            typed = job_search.without_unfinished_term(self._pages.wanted, typed)
        return typed.strip() or None

    def _set_filtering(self, filtering: bool) -> None:
        super()._set_filtering(filtering)
        if not filtering and self._search != self._pages.wanted.search:
            self.filter_changed()

    def _filter_labels(self) -> list[str]:
        wanted = self._pages.wanted
        since = wanted.since and format.brief_clock(wanted.since, self.poller.source_time)
        named = {"queue": wanted.queue, "task": wanted.task, "since": since}
        parts = [f"{name} {value}" for name, value in named.items() if value]
        return [*parts, *wanted.states, *([self._cause_label] if wanted.cause else [])]

    def _fetch_more_if_near_end(self) -> None:
        in_view = self.table.in_view
        if self._pages.pages and self._pages.has_more and in_view.stop + len(in_view) >= len(self.table.rows):
            self._page_fetcher.fetch(partial(self._pages.extended, self.poller.monitor))

    def _show_pages(self, result: JobPages | QtopError) -> None:
        self._search_is_bad = isinstance(result, BadInput)
        self.set_error(result if isinstance(result, QtopError) else None)
        if isinstance(result, JobPages):
            self._pages = result
            # A cursor on the first row stays there as new jobs arrive, unless a state or cause is chosen.
            wanted = with_terms_read(result.wanted)
            is_chosen = wanted.states or wanted.cause
            follows_newest = not (self.table.cursor or self.wants_details or self.table.marks or is_chosen)
            self.set_rows(result.jobs(), from_top=follows_newest)
            self._fetch_more_if_near_end()

    def _reload_job(self, *, reveal: bool) -> None:
        self._detailed, self._revealed = None, reveal
        self._job_fetcher.cancel()
        self._fetch_job()

    def _fetch_job(self) -> None:
        if self._detailed_id is not None:
            self._job_fetcher.fetch(
                partial(self.poller.monitor.job, str(self._detailed_id), reveal=self._revealed)
            )

    def _show_job(self, result: Job | QtopError) -> None:
        self._detailed = result
        self.show_details()

"""The bars around every view: header, headline, offline banner, notice and key hints."""

import re
from collections.abc import Iterator, Sequence

from qtop.model import JudgedSnapshot
from qtop.text import clean, plural
from qtop_tui import format
from qtop_tui.console.ended_alerts import MOST_COUNTED
from qtop_tui.console.keys import Key
from qtop_tui.console.lines import (
    Line,
    Span,
    Tone,
    badge,
    cropped,
    elided,
    fitted,
    gap,
    paragraph,
    spread,
    width_of,
)
from qtop_tui.console.poller import Poller, PollerState
from qtop_tui.console.tones import SYMBOLS, TARGET_TONES
from qtop_tui.console.views import TABS

_STATE_TONES: dict[PollerState, Tone] = {
    "Connecting": "muted",
    "Live": "ok",
    "Paused": "warning",
    "Offline": "critical",
    "No store": "critical",
}
_STATE_SYMBOLS = {state: SYMBOLS[tone] for state, tone in _STATE_TONES.items()} | {"Paused": "○"}
_ENOUGH_OF_TARGET = 13
_TAB_NAMES = {tab: tab.title() for tab in TABS}
_SHORT_TAB_NAMES = _TAB_NAMES | {"workers": "Work", "failures": "Fails"}
_LONGEST_MESSAGE_LINES = 4


def status(poller: Poller) -> Span:
    state = poller.state
    age = "" if poller.age_s is None or state == "No store" else format.span(poller.age_s)
    return Span(f"{_STATE_SYMBOLS[state]} {state} {age}".rstrip(), _STATE_TONES[state])


def header(poller: Poller, fleet: Sequence[Poller], current: str, width: int) -> list[Line]:
    indicator = status(poller)
    label = clean(poller.monitor.target.name)
    for tabs in _tab_bars(current, [each.row.status for each in fleet if each is not poller]):
        room = width - width_of(tabs) - len("  ● Live 59s")  # So that the tabs hold still in any state.
        if room >= min(len(shortened(label, _ENOUGH_OF_TARGET)), _ENOUGH_OF_TARGET):
            break
    has_brand = len(f" qtop {shortened(label, room)}   ✖ Offline 59s") + width_of(tabs) <= width
    brand = [Span(" qtop ", "accent")] if has_brand else []
    room = min(room, width - width_of([*tabs, indicator]) - 2)
    left = [*brand, gap(1), *cropped([Span(shortened(label, room), "strong")], room)]
    space = gap(min(2, width - width_of([*left, indicator, *tabs])))
    return [spread([*left, space, indicator], tabs, width)]


def headline(poller: Poller, ended_ages_s: Sequence[float], width: int) -> list[Line]:
    mode = [badge("read-only", "muted")] if poller.monitor.target.read_only else []
    if poller.latest is None:
        return [spread([], mode, width)]
    snapshot = poller.latest.snapshot
    tone = "muted" if poller.error else _headline_tone(snapshot)
    text = f" {SYMBOLS[tone]} {'Last known: ' if poller.error else ''}{snapshot.message}"
    if tone in ("ok", "muted"):
        room = width - width_of([Span(text), *mode])
        return [spread([Span(text, tone)], [*_ended_note(ended_ages_s, room), *mode], width)]
    return [alarm(text, tone, len(snapshot.unacknowledged) - 1, mode, width)]


def alarm(text: str, tone: Tone, others: int, mode: Line, width: int) -> Line:
    """A headline that tells of trouble."""
    more = f"+{others:,} more  " if others > 0 else ""
    right = [badge(f"{more}! show", tone, "headline"), *mode]
    bar = fitted([Span(text)], width - width_of(right))
    return [*(Span(span.text, tone, filled=True, action="headline") for span in bar), *right]


def _ended_note(ages_s: Sequence[float], room: int) -> Line:
    """Points to recent alerts, for someone who was paged about trouble that is over."""
    if not ages_s:
        return []
    count = f"{MOST_COUNTED}+ alerts" if len(ages_s) == MOST_COUNTED else plural(len(ages_s), "alert")
    when = f"{', the last' * (len(ages_s) > 1)} {format.ago(min(ages_s))}"
    action = "open('alerts')"
    key = [
        Span(f" {TABS.index('alerts') + 1}", "accent", action=action),
        Span(" show ", "muted", action=action),
    ]
    notes = ([Span(f" {count} ended{each} ", "warning", action=action), *key] for each in (when, ""))
    return next((note for note in notes if width_of(note) <= room), [])


def banner(poller: Poller, width: int) -> list[Line]:
    if not (error := poller.error):
        return []
    button = [gap(1), badge("r Retry", "accent", "refresh"), gap(1)]
    first, *rest = message(f"Offline. {error}", "critical", width - width_of(button))
    return [spread(first, button, width), *rest]


def message(text: str, tone: Tone, width: int) -> list[Line]:
    symbol = "✔" if tone == "ok" else SYMBOLS[tone]
    return paragraph(text, width - 1, tone, [Span(f" {symbol} ", tone)])[:_LONGEST_MESSAGE_LINES]


def footer(keys: Sequence[Key], last: Sequence[Key], width: int, note: Sequence[Span] = ()) -> list[Line]:
    """As many of `keys` as fit, in order; `note` and `last` always."""
    right = [*note, *hints(last)]
    left: Line = []
    for key in keys:
        if width_of([*left, *_hint(key), *right]) <= width:
            left += _hint(key)
    return [spread(left, right, width)]


def hints(keys: Sequence[Key]) -> Line:
    return [span for key in keys for span in _hint(key)]


def _hint(key: Key) -> Line:
    press = f"app.simulate_key({key.key!r})"
    return [Span(f" {key.shown}", "accent", action=press), Span(f" {key.hint} ", "muted", action=press)]


def _tab_bars(current: str, others: Sequence[str]) -> Iterator[Line]:
    """The tabs, roomiest first. In a fleet, its tab says how the other targets are."""
    for pattern, names in (
        (" {} ", _TAB_NAMES),
        (" {}", _TAB_NAMES),
        (" {}", _SHORT_TAB_NAMES),
        ("", _TAB_NAMES),
    ):
        line = _fleet_tab(pattern, others) if others else []
        for number, tab in enumerate(TABS, 1):
            action = f"open({tab!r})"
            if tab == current:
                line.append(badge(f"{number} {tab.title()}", "accent", action))
            else:
                line.append(Span(f" {number}", "accent", action=action))
                line.append(Span(pattern.format(names[tab]), "muted", action=action))
        yield line


def _fleet_tab(pattern: str, statuses: Sequence[str]) -> Line:
    tones = [TARGET_TONES[status] for status in statuses]
    worst: Tone = "critical" if "critical" in tones else "warning"
    trouble = f"{SYMBOLS[worst]}{tones.count(worst)}" if worst in tones else ""
    name = pattern.format(f"Fleet {trouble}".strip()) or trouble
    return [
        Span(" 0", "accent", action="app.fleet"),
        Span(name, worst if trouble else "muted", action="app.fleet"),
    ]


def shortened(target: str, room: int) -> str:
    """Where the whole does not fit, the part that tells targets apart: a URL's host and a path's file."""
    if len(target) <= room:
        return target
    if "://" not in target:
        return target.rpartition("/")[2]
    address = re.sub(r"^[\w+]+://(?:[^/]*@)?", "", target).rstrip("/")
    host, _, path = address.partition("/")
    if len(address) <= room or not path:
        return address
    file = elided(path.rpartition("/")[2], max(room - len(host) - 2, room * 2 // 3, 1))
    return f"{format.start_of(host, min(len(host), room - len(file) - 2)).rstrip(':')}…/{file}"


def _headline_tone(snapshot: JudgedSnapshot) -> Tone:
    if snapshot.status != "ok":
        return snapshot.status
    return "accent" if snapshot.queues and snapshot.queues[0].verdict != "ok" else "ok"

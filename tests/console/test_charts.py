"""How figures become dots, scales and ticks."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from textual.scrollbar import ScrollBarRender

from qtop.model import History, HistoryRow
from qtop.text import timestamp
from qtop.times import epoch_s
from qtop_tui.console.charset import spelling_for
from qtop_tui.console.charts.axis import mark_lanes
from qtop_tui.console.charts.figures import FAILED, OUT, PENDING
from qtop_tui.console.charts.plot import sparkline
from qtop_tui.console.charts.scales import COUNTS, PER_SECOND, SECONDS, Scale, time_ticks
from qtop_tui.console.charts.stack import Stack
from qtop_tui.console.charts.timeline import Timeline
from qtop_tui.console.lines import width_of
from tests.console.scripted_past import span

START = 1_800_000_000


def timeline_of(figures, elapsed_s=59, alerts=()):
    rows = [HistoryRow(timestamp(START + 60 * n), 60, *[each] * 8) for n, each in enumerate(figures)]
    now = START + 60 * (len(rows) - 1) + elapsed_s
    return Timeline(History(rows, list(alerts)), START, now, now)


def spark(values, width):
    return "".join(part.text for part in sparkline(values, width, "ok"))


def test_a_sparkline_tells_unknown_from_zero_from_a_little():
    assert spark([None, None, 0, 0, 1, 1, 900, 900], 4) == " ⣀⠤⠋"


def test_ascii_has_a_character_for_every_pattern_of_dots_and_for_the_scrollbar(tmp_path):
    symbols = "".join(map(chr, range(0x2801, 0x2900))) + "".join(ScrollBarRender.VERTICAL_BARS)
    with (tmp_path / "terminal").open("w", encoding="ascii") as terminal:
        spelled = spelling_for(terminal)(symbols)
    assert spelled.isascii() and len(spelled) == len(symbols) and "?" not in spelled


def test_a_steady_sparkline_is_a_line_below_the_top():
    assert spark([5] * 60, 4) == "⠒⠒⠒⠒"


@given(st.integers(1, 200), st.integers(1, 150), st.data())
def test_a_lone_spike_shows_at_any_width(rows, width, data):
    figures = [0] * rows
    figures[data.draw(st.integers(0, rows - 1))] = 9
    assert 9 in timeline_of(figures).dots(FAILED, width)


def test_the_present_row_is_a_rate_over_the_part_that_has_passed():
    assert timeline_of([120, 30], elapsed_s=15).values(OUT) == [2, 2]
    assert timeline_of([120, 1], elapsed_s=0.1).values(OUT) == [2, None]


def test_a_row_that_has_just_begun_gives_the_backlog_but_not_yet_a_count():
    timeline = timeline_of([36, 70], elapsed_s=1)
    assert [timeline.value_at(figure, None) for figure in (PENDING, FAILED)] == [70, 36]
    assert timeline_of([36, None], elapsed_s=1).value_at(PENDING, None) == 36


def test_the_first_row_of_a_trend_does_not_fill_its_chart():
    dots = Timeline.of_trend([HistoryRow(timestamp(START), 10, failed=4)], START + 8).dots(FAILED, 12)
    assert dots == [None] * 22 + [4, 4]


def test_alerts_that_touch_are_told_apart_and_a_label_is_not_repeated():
    alerts = [
        span("slow_task", "warning", None, None, "", (START + 600, START + 660)),
        span("stuck", "critical", None, None, "", (START + 660, START + 720)),
    ]
    timeline = timeline_of([0] * 20, alerts=alerts * 2)
    (lane,) = mark_lanes(timeline, timeline.marks, 60, 1, None)
    assert "".join(cell[0] for cell in lane).strip() == "slow task ▲━━✖━━━ stuck"


@pytest.mark.parametrize(
    ("peak", "units", "label"),
    [
        (0, COUNTS, "1"),
        (7, COUNTS, "8"),
        (990, COUNTS, "1k"),
        (1204, COUNTS, "2k"),
        (0.324, SECONDS, "400ms"),
        (55, SECONDS, "1m"),
        (0.4, PER_SECOND, "30/min"),
    ],
)
def test_a_scale_ends_on_a_round_figure(peak, units, label):
    assert Scale.holding(peak, units).label(1) == label


def test_ticks_stay_on_round_local_times_when_the_clocks_change(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        ticks = list(time_ticks(epoch_s("2027-03-27T22:30Z"), epoch_s("2027-03-28T02:30Z"), 50))
    time.tzset()
    assert [label for _, label in ticks] == ["Mar 28", "01:00", "03:00", "04:00"]
    assert ticks[2][0] == epoch_s("2027-03-28T01:00Z")


@pytest.mark.parametrize("days", [1, 30, 365, 40_000])
def test_ticks_leave_room_for_their_labels(days):
    assert 3 <= len(list(time_ticks(START - days * 86400, START, 72))) <= 8


@given(
    st.lists(st.none() | st.integers(0, 10**7), min_size=1, max_size=80),
    st.integers(50, 200),
    st.integers(8, 50),
    st.lists(
        st.tuples(st.integers(-999, 5000), st.integers(0, 999), st.text("a郵\x1b", max_size=30)), max_size=6
    ),
)
def test_charts_keep_within_their_room(figures, width, height, marks):
    alerts = [span("stuck", "warning", None, name, "", (START + a, START + a + b)) for a, b, name in marks]
    timeline = timeline_of(figures, alerts=alerts)
    lines = Stack(width, height).draw(timeline, START + 5, next(iter(timeline.marks), None))
    assert len(lines) <= height
    assert max(map(width_of, lines)) <= width

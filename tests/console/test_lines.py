import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from qtop_tui.console.lines import Span, fields, fitted, width_of, wrap

texts = st.text("ab 郵📬\n\t\x1b\u202e[/]", max_size=60)


@given(st.lists(texts, max_size=4), st.integers(0, 50), st.booleans())
def test_a_fitted_line_is_printable_and_exactly_as_wide_as_asked(parts, width, right):
    line = fitted([Span(part) for part in parts], width, right=right)
    assert width_of(line) == width
    assert all(span.text.isprintable() for span in line)


@given(texts, st.integers(2, 30))
def test_wrapping_fits_and_loses_nothing(text, width):
    lines = wrap(text, width)
    assert all(cell_len(line) <= width for line in lines)
    assert "".join(lines).replace(" ", "") == Span(text).text.replace(" ", "")


@given(st.lists(texts, max_size=6), st.integers(20, 160))
def test_fields_fit(values, width):
    assert all(
        width_of(line) <= width
        for line in fields({f"Name {n}": value for n, value in enumerate(values)}, width)
    )


@pytest.mark.parametrize("number", ["23", "1,234", "2.5", "300ms"])
def test_a_line_is_never_cut_inside_a_number(number):
    for width in range(1, 20):
        text = "".join(span.text for span in fitted([Span(f"status {number}: no such file")], width))
        assert number in text or not any(map(str.isdigit, text))

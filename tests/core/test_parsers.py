"""Any text gives a result or a QtopError, and outside text stays harmless."""

from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from qtop.config import Settings
from qtop.durations import LONGEST_DURATION_S, parse_duration
from qtop.engine.requests import parse_request
from qtop.errors import QtopError
from qtop.sources.engine import parse_job_id
from qtop.targets import resolve_target
from qtop.text import clean

PIECES = [
    "postgresql:",
    "ssh:",
    "http:",
    "cpanel:",
    "//",
    "@",
    ":",
    "~",
    "TQ:TaskQueue:",
    "1",
    "9" * 30,
    ".",
    "e",
    "m",
    "'",
    "\\",
    "\0",
    "²",
    "\udc80",
]
typed = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=8).map("".join)


@given(typed)
def test_parsers_answer_or_refuse(text):
    with suppress(QtopError):
        assert 0 <= parse_duration(text) <= LONGEST_DURATION_S
    with suppress(QtopError):
        assert 0 <= parse_job_id(text) < 2**63
    with suppress(QtopError):
        assert parse_request(text)
    with suppress(QtopError):
        assert resolve_target(text, Settings()).label.isprintable()


@given(typed)
def test_cleaned_text_is_one_printable_line(text):
    assert clean(text, 10).isprintable() and len(clean(text, 10)) <= 10

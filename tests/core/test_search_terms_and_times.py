"""Any search or time gives a result or a QtopError."""

from contextlib import suppress

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from qtop.durations import parse_delay, parse_rate
from qtop.errors import QtopError
from qtop.job_filters import fits_terms, with_terms_read
from qtop.model import Job, JobFilter
from qtop.text import timestamp
from qtop.times import epoch_s, local_time, parse_future, parse_past

ODD = ["\0", "\udc80", "²", "٣", " ", "-", ".", "0", "12", "9" * 30]
TIMES = ["m", "pm", "ago", "tomorrow", "02:30", "24:00", "2027-01-02", "T", "Z", "+23:59", "/", "forever"]
TERMS = ["state:", "task:", "worker:", "since:", "dead", "'", '"', "*", "[", ","]
JOB = Job(id=1, task="send", queue="mail", state="dead")


def typed(pieces):
    return st.lists(st.sampled_from(ODD + pieces), max_size=5).map("".join)


@given(typed(TIMES))
@example("0001-01-01T00:00+23:59")
@example("9999-12-31T23:59-23:59")
def test_a_time_that_is_taken_can_be_shown(text):
    for parse in (parse_past, parse_future):
        with suppress(QtopError):
            at = parse(text)
            assert local_time(at) and epoch_s(timestamp(at)) == pytest.approx(at, abs=0.01)
    with suppress(QtopError):
        assert parse_delay(text) >= 0
    with suppress(QtopError):
        assert min(parse_rate(text)) > 0


@given(typed(TERMS + TIMES))
def test_the_terms_of_a_search_are_read_once(text):
    with suppress(QtopError):
        wanted = with_terms_read(JobFilter(search=text))
        assert with_terms_read(wanted) == wanted
        assert fits_terms(JOB, wanted) or wanted.task or wanted.worker or wanted.since is not None


@pytest.mark.parametrize("word", ["ſtate:dead", "sınce:1h", "wor\N{KELVIN SIGN}er:a"])
def test_a_word_that_only_looks_like_a_term_is_searched_for(word):
    assert with_terms_read(JobFilter(search=word)) == JobFilter(search=word)

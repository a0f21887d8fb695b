"""Any text gives a result or a QtopError, and outside text stays harmless."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qtop.causes import cause_of
from qtop.config import Settings
from qtop.errors import QtopError
from qtop.masking import MaskedCall, mask_text, mask_url
from qtop.sources.engine import parse_job_id
from qtop.targets import resolve_target
from qtop.text import LONGEST_DURATION_S, clean, parse_duration
from qtop_tui.cli.requests import parse_task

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
        assert parse_task(text)
    with suppress(QtopError):
        assert resolve_target(text, Settings()).label.isprintable()


@given(typed)
def test_cleaned_text_is_one_printable_line(text):
    assert clean(text, 10).isprintable() and len(clean(text, 10)) <= 10


@pytest.mark.parametrize(
    "text",
    [
        "could not reach redis://:s3cr3t@cache:6379/0",
        "GET /v1?api_key=s3cr3t&page=2",
        "Authorization: Bearer s3cr3t",
        '{"client_secret": "two s3cr3t words"}',
        "mysql --password s3cr3t -h db",
        "Command '['login', '--token', 's3cr3t']' returned 1",
        "DB_PASSWORD=s3cr3t",
        "postgres://app:a/b@s3cr3t@db/jobs is down",
        "git clone https://ghp_s3cr3t0123456789abcdef@example.com/x",
        "-----BEGIN RSA PRIVATE KEY-----\ns3cr3t\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_secrets_in_text_are_masked(text):
    assert "s3cr3t" not in mask_text(text) and "***" in mask_text(text)


@pytest.mark.parametrize(
    "text",
    ["author: Ann", "https://example.com:8443/a@b", "3 tests passed", "(a 'token=***')", "KeyError: 'id'"],
)
def test_ordinary_text_is_not(text):
    assert mask_text(text) == text


def test_a_pasted_password_is_masked_whatever_it_holds():
    assert mask_url("postgresql://app:p@ss/w:rd@db/jobs") == "postgresql://app:***@db/jobs"


def test_a_secret_argument_is_masked_whole_and_in_its_echoes():
    call = MaskedCall(["--password=two words&more", "redis://:in-a-url@cache"], {"ssh_key": "back\\slash"})
    assert (call.args, call.kwargs) == (["--password=***", "redis://:***@cache"], {"ssh_key": "***"})
    assert call.mask("two words&more in-a-url " + repr("back\\slash")) == "*** *** '***'"


def test_masking_survives_deep_and_repetitive_data():
    deep = []
    for _ in range(900):
        deep = [deep]
    assert "…" in str(MaskedCall([deep], {}).args)
    for piece in ("-", "://", "://a:", "token", "--password", "a.", 'token="'):
        assert mask_text("key " + piece * 100_000)


def test_ids_and_numbers_do_not_split_a_cause():
    errors = [
        "Timeout: order 17 for a@example.com on 10.0.0.1:25 (0x7f3a) 550e8400-e29b-41d4-a716-446655440000",
        "Timeout: order 482 for bo@example.org on 127.0.0.20:587 (0xe1) deadbeef-aaaa-bbbb-cccc-ddddeeeeffff",
    ]
    assert cause_of("send", errors[0]) == cause_of("send", errors[1]) != cause_of("other", errors[0])
    assert cause_of("send", "KeyError: 'to'") != cause_of("send", "ValueError: 'to'")

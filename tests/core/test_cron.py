"""Cron expressions, and the other options of a task that are checked when the settings load."""

import time
from contextlib import suppress
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qtop import Engine
from qtop.config import load_settings
from qtop.cron import checked_cron, checked_timezone, next_tick
from qtop.engine.tasks import command_specs
from qtop.errors import BadInput
from qtop.times import names_a_time, parse_future


def ticks(cron, after, count, zone="Europe/Berlin"):
    at, found = datetime.fromisoformat(after).timestamp(), []
    for _ in range(count):
        at = next_tick(checked_cron(cron), zone, at)
        found.append(datetime.fromtimestamp(at, ZoneInfo(zone)).strftime("%a %d %H:%M%z"))
    return found


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("0 3 * * 7", "0 3 * * 0"),
        ("00\t03  * * SUN ", "0 3 * * 0"),
        ("0 3 * * Sunday", "0 3 * * 0"),
        ("0 3 * * fri-sun", "0 3 * * 0,5,6"),
        ("0 3 * * 6-0", "0 3 * * 0,6"),
        ("0 3 * * sun-sun", "0 3 * * 0"),
        ("0 3 * * Mon-Fri/2", "0 3 * * 1,3,5"),
        ("0 3 1 JAN,july *", "0 3 1 1,7 *"),
        ("5-55/25 */12 * * *", "5,30,55 0,12 * * *"),
        ("@Daily", "0 0 * * *"),
        ("@weekly", "0 0 * * 0"),
        ("@annually", "0 0 1 1 *"),
    ],
)
def test_spellings(typed, plain):
    assert ticks(typed, "2027-01-04T12:00Z", 9) == ticks(plain, "2027-01-04T12:00Z", 9)


def test_a_day_and_a_weekday_each_match():
    assert [each[:6] for each in ticks("0 0 13 * fri", "2027-01-04T12:00Z", 3)] == [
        "Fri 08",
        "Wed 13",
        "Fri 15",
    ]


def test_daylight_saving_neither_drops_nor_repeats_a_fixed_time():
    assert ticks("30 2 * * *", "2027-03-27T12:00Z", 2) == ["Sun 28 03:00+0200", "Mon 29 02:30+0200"]
    assert ticks("30 2 * * *", "2027-10-30T12:00Z", 2) == ["Sun 31 02:30+0200", "Mon 01 02:30+0100"]
    assert ticks("30 2 * * *", "2027-10-31T02:10+01:00", 1) == ["Mon 01 02:30+0100"]
    assert ticks("30 * * * *", "2027-10-31T02:10+02:00", 2) == ["Sun 31 02:30+0200", "Sun 31 02:30+0100"]


def test_a_star_follows_real_time_however_the_clock_changes():
    assert ticks("0 */2 * * fri", "2027-04-28T12:00Z", 1, "Africa/Cairo") == ["Fri 30 02:00+0300"]
    assert ticks("*/60 23 * * *", "2027-10-02T14:00Z", 1, "Australia/Lord_Howe") == ["Sun 03 23:00+1100"]
    assert ticks("59 * * 3,10 0", "1987-10-19T12:00Z", 1, "America/Goose_Bay") == ["Sun 25 00:59-0400"]
    assert next_tick("*/30 2 * 3 0L", "Europe/Berlin", 1.8e9) > 3e9  # That hour is always skipped.


PIECES = ["*", "/", "-", ",", "#", "L", "W", "0", "2", "5", "29", "31", "60", "feb", "sunday", "²", "\0"]
fields = st.sampled_from(["*", "2"]) | st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join)


@given(st.lists(fields, min_size=5, max_size=5).map(" ".join), st.integers(0, 4 * 10**9))
def test_any_expression_is_refused_or_has_a_next_tick(typed, after):
    with suppress(BadInput):
        assert after < next_tick(checked_cron(typed), "America/Santiago", after) < 10**10


def test_time_zones_in_any_case():
    assert checked_timezone(" america/new york") == "America/New_York"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ('cron = "61 * * * *"', "cron: .* the minute is wrong"),
        ('cron = "0 22-2 * * *"', "cron: .* cannot wrap around"),
        ('cron = "0 0 31 feb *"', "cron: .* the day-of-month is wrong, or never comes"),
        ('cron = "0 0 */31 2 mon#2"', "cron: .* never matches"),
        ('cron = "* * */31 * mon#5"', "cron: .* never matches"),
        pytest.param(f'cron = "@daily"\ntimezone = "{"a/" * 3000}"', "timezone: there is no", id="deep"),
        ('cron = "30 2 * * * root /bin/backup"', "cron: .* five fields"),
        ('cron = "30 2 * * * *"', "cron: .* five fields"),
        ('cron = ""', "cron: .* five fields"),
        ('cron = "@reboot"', "cron: .* Leave that line to cron or systemd"),
        ('cron = "@often"', "cron: '@often' is not one of @yearly"),
        ('cron = "@daily"\ntimezone = "Europe/Berlim"', "timezone: .* Did you mean 'Europe/Berlin'"),
        ('cron = "@daily"\ntimezone = "../../etc/passwd"', "timezone: there is no time zone"),
        ('timezone = "UTC"', "timezone applies only to cron"),
        ('cron = "@daily"\ncoalesce = false', "cron keeps its runs apart"),
        ('cron = "@daily"\nargs = [".+"]', "cron gives no arguments"),
        ('on_failure = "page now"', "on_failure: 'page' takes no arguments"),
        ('on_success = ["page \'x"]', "on_success: Cannot read the task"),
    ],
)
def test_a_bad_option_names_its_task_and_field(home, options, complaint):
    (home / "config.toml").write_text(
        f'[tasks.page]\ncommand = "true"\n[tasks.backup]\ncommand = "true"\n{options}'
    )
    with pytest.raises(BadInput, match=f"config.toml: Task 'backup': {complaint}"):
        command_specs(load_settings())


def test_a_cycle_of_follow_ups_is_refused(home):
    tasks = {"a": 'on_success = ["b"]', "b": 'on_failure = ["c"]', "c": 'on_success = ["sleep 1", "b"]'}
    (home / "config.toml").write_text(
        "".join(f'[tasks.{k}]\ncommand = "true"\n{v}\n' for k, v in tasks.items())
    )
    with pytest.raises(BadInput, match="follow each other for ever: b → c → b"):
        command_specs(load_settings())


def test_a_function_on_a_schedule_needs_no_argument():
    with pytest.raises(BadInput, match="each parameter needs a default"):
        Engine().task(name="report", cron="@daily")(lambda day: None)


@pytest.mark.parametrize("typed", ["02:30", "2:30am", "2:30 AM", "tomorrow 02:30"])
def test_a_clock_time_is_one_to_come(typed):
    at = parse_future(typed)
    assert names_a_time(typed) and time.strftime("%H:%M:%S", time.localtime(at)) == "02:30:00"
    assert 0 <= at - time.time() < (2 if "tomorrow" in typed else 1.1) * 86400


def test_delays_are_no_times():
    assert not any(map(names_a_time, ["600", "-5", "2.30", "10m", "1h30m", "2 days", "5 min"]))

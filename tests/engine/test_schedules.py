"""Schedules under real supervisors, on a clock that the tests set."""

import os
import signal
import time
import tomllib
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from qtop.times import epoch_s
from tests.support import ROOT, eventually
from tests.support.clock import FakeClock
from tests.support.fleet import Fleet, shell
from tests.support.postgres import Postgres

# In the future, so that this process, whose clock is true, shows a waiting job as scheduled.
YEAR = datetime.now().year + 1
NOON = datetime(YEAR, 6, 1, 12, tzinfo=UTC).timestamp()
MINUTE, HOUR, DAY = 60, 3600, 86400
# On PostgreSQL a step of the server's clock is also a silence of every worker.
PATIENT = {
    "stale_after": "10000d",
    "orphan_after": "10000d",
    "drop_after": "10000d",
    "keep_processed": "forever",
}


@pytest.fixture(scope="module")
def postgres_on_a_fake_clock():
    server = Postgres("fsync=off", has_fake_clock=True)
    yield server
    server.destroy()


class Hosts(Fleet):
    def start(self, tasks, name="worker", env=None, **options):
        """Each has settings of its own. The store's clock decides: the server's, or on SQLite the host's."""
        self.configure(tasks, **({"app": ""} | PATIENT | options))
        own = self.folder / f"home/{name}.toml"
        own.write_text((self.folder / "home/config.toml").read_text())
        fake = {} if self.target.startswith("postgres") else self.clock.environment
        return self.work(name=name, env={"QTOP_CONFIG": str(own), **fake, **(env or {})})

    def ticks(self, *states, since=NOON):
        return sorted(epoch_s(job.due_at) - since for job in self.jobs(*states))

    def expect(self, since=NOON, **wanted):
        def found():
            states = {job.state for job in self.jobs()}
            return {state: self.ticks(state, since=since) for state in states}

        try:
            eventually(lambda: found() == wanted)
        except AssertionError:
            assert found() == wanted


@pytest.fixture(params=["sqlite", "postgres"])
def hosts(request, tmp_path, monkeypatch):
    if request.param == "sqlite":
        target, clock = str(tmp_path / "jobs.db"), FakeClock(tmp_path / "clock")
    else:
        server = request.getfixturevalue("postgres_on_a_fake_clock")
        target, clock = server.new_database(), server.clock
    clock.set(NOON + 1)
    with closing(Hosts(target, tmp_path, monkeypatch)) as started:
        started.clock = clock
        yield started


on_sqlite = pytest.mark.parametrize("hosts", ["sqlite"], indirect=True)


def cron(expression, script="true", **options):
    return shell(script, **{"cron": expression, "timezone": "UTC", **options})


def last_sunday(month):
    end = datetime(YEAR, month, 31, tzinfo=UTC)
    return (end - timedelta(days=(end.weekday() + 1) % 7)).timestamp()


def test_both_daylight_saving_changes_in_the_hosts_zone(hosts):
    spring, autumn = last_sunday(3), last_sunday(10)
    hosts.clock.set(spring)
    hosts.start({"backup": shell("true", cron="30 2 * * *")}, env={"TZ": "Europe/Berlin"})
    hosts.expect(spring, scheduled=[HOUR])  # 03:00, since there is no 02:30.
    hosts.clock.set(spring + HOUR - 0.2)
    hosts.expect(spring, processed=[HOUR], scheduled=[DAY + HOUR / 2])
    hosts.clock.set(autumn)
    earlier = [spring + HOUR - autumn, spring + DAY + HOUR / 2 - autumn]
    hosts.expect(autumn, processed=earlier, scheduled=[HOUR / 2])
    hosts.clock.set(autumn + HOUR / 2)  # The first of two 02:30s.
    hosts.expect(autumn, processed=[*earlier, HOUR / 2], scheduled=[DAY + 1.5 * HOUR])
    (task,) = [each for each in hosts.monitor.tasks() if each.cron]
    assert (task.timezone, epoch_s(task.next_run_at)) == ("Europe/Berlin", autumn + DAY + 1.5 * HOUR)


def test_steps_of_the_clock_repeat_no_tick_and_stop_no_schedule(hosts):
    hosts.start({"sync": cron("0 0-23 * * *"), "two_beats": shell("sleep 0.6")})
    hosts.expect(scheduled=[HOUR])
    hosts.clock.set(NOON + HOUR)
    hosts.expect(processed=[HOUR], scheduled=[2 * HOUR])
    hosts.clock.set(NOON + 1)
    hosts.until(hosts.engine.enqueue("two_beats"), "processed")
    hosts.act("discard", hosts.jobs()[0].id)
    hosts.expect(processed=[HOUR], scheduled=[2 * HOUR])
    hosts.clock.set(NOON + 300 * DAY + 1)
    hosts.expect(processed=[HOUR, 2 * HOUR], scheduled=[300 * DAY + HOUR])
    hosts.clock.set(NOON + 2 * HOUR + 1)
    hosts.expect(processed=[HOUR, 2 * HOUR], scheduled=[3 * HOUR])
    assert "sync: planned anew, as the clock went back" in [each.message for each in hosts.events()]


def test_a_host_that_slept_for_a_day_catches_up_once_unless_the_run_has_expired(hosts):
    tasks = {
        "a": cron("0 * * * *"),
        "b": cron("0 13 * * *", expires="2h"),
        "c": cron("0 6 * * *", expires="1h"),
    }
    supervisor = hosts.start(tasks)
    hosts.expect(scheduled=[HOUR, HOUR, 18 * HOUR])
    resume = hosts.freeze(supervisor)
    hosts.clock.set(NOON + DAY + 1.5 * HOUR)
    resume()
    hosts.expect(
        processed=[HOUR, DAY + HOUR],  # b's second tick was only half an hour ago.
        cancelled=[HOUR, 18 * HOUR],
        scheduled=[DAY + 2 * HOUR, DAY + 18 * HOUR, 2 * DAY + HOUR],
    )
    assert len([each for each in hosts.events() if "not started within" in each.message]) == 2
    missed = [each.message for each in hosts.poll().alerts if each.rule == "missed_run"]
    assert missed == ["default: a run of c expired, not started within 60m"]


def test_long_and_dead_runs_never_overlap_or_end_the_schedule(hosts):
    script = 'echo "start run $$" >> "$JOURNAL"; until [ -e go ]; do sleep 0.05; done; exit 3'
    hosts.start({"slow": cron("0 * * * *", script, retries=0)}, workers=2)
    hosts.expect(scheduled=[HOUR])
    hosts.clock.set(NOON + HOUR)
    hosts.expect(processing=[HOUR], scheduled=[2 * HOUR])
    hosts.clock.set(NOON + 5 * HOUR + 1)
    hosts.expect(processing=[HOUR], pending=[2 * HOUR])
    hosts.started("run")
    assert len(hosts.starts("run")) == 1
    hosts.open("go")
    hosts.expect(dead=[HOUR, 2 * HOUR], scheduled=[6 * HOUR])
    assert {job.queued_by for job in hosts.jobs()} == {"schedule"}


@on_sqlite
def test_a_pause_holds_it_a_cancel_skips_one_run_and_a_stop_raises_an_alert(hosts):
    supervisor = hosts.start({"sync": cron("0 * * * *")})
    hosts.expect(scheduled=[HOUR])
    hosts.act("pause", "default")
    hosts.clock.set(NOON + 3 * HOUR + 1)
    hosts.expect(pending=[HOUR])
    hosts.act("resume", "default")
    hosts.expect(processed=[HOUR], scheduled=[4 * HOUR])
    supervisor.terminate()
    supervisor.wait()
    hosts.act("cancel", hosts.jobs("scheduled")[0].id)
    assert hosts.ticks("scheduled") == [5 * HOUR]
    assert "default: no workers, 1 scheduled" in [alert.message for alert in hosts.poll().alerts]
    hosts.act("unqueue", hosts.jobs("scheduled")[0].id)  # As for a host that is gone for good.
    assert not hosts.jobs("scheduled") and hosts.events()[0].message.startswith("sync: removed '0 * * * *'")


@pytest.mark.parametrize("hosts", ["postgres"], indirect=True)
def test_three_hosts_through_a_deploy(hosts):
    old = {"sync": cron("0 * * * *"), "legacy": cron("10 * * * *")}
    new = {"sync": cron("30 * * * *"), "fresh": cron("40 * * * *")}
    running = {name: hosts.start(old, name) for name in "abc"}

    def restart(name, tasks):
        running[name].terminate()
        running[name].wait()
        running[name] = hosts.start(tasks, name)

    def minutes(*numbers):
        return [number * MINUTE for number in numbers]

    hosts.clock.set(NOON + HOUR - 0.2)
    hosts.expect(processed=minutes(10, 60), scheduled=minutes(70, 120))
    restart("a", new)
    hosts.expect(processed=minutes(10, 60), scheduled=minutes(70, 90, 100))
    restart("b", old)
    hosts.clock.set(NOON + 2 * HOUR - 0.2)
    hosts.expect(processed=minutes(10, 60, 70, 90, 100), scheduled=minutes(130, 150, 160))
    for name in "bc":  # In turn: were c to leave first, b's settings would be the newest for a moment.
        running[name].terminate()
        running[name].wait()
    hosts.expect(processed=minutes(10, 60, 70, 90, 100), scheduled=minutes(150, 160))


@on_sqlite
def test_a_host_in_another_time_zone_moves_no_run(hosts):
    for name, zone in (("west", "UTC"), ("east", "Asia/Tokyo")):
        hosts.start(
            {"backup": shell("true", cron="0 14 * * *"), name: cron("0 13 * * *")}, name, {"TZ": zone}
        )
    hosts.expect(scheduled=[HOUR, HOUR, 2 * HOUR])


@on_sqlite
def test_a_reload_changes_and_removes_a_python_schedule(hosts):
    def deploy(options):
        hosts.deploy(f"@engine.task({options})\ndef report(): print('done')")

    deploy("cron='0 * * * *', timezone='UTC'")
    supervisor = hosts.start({}, app="shop:engine", env={"PYTHONDONTWRITEBYTECODE": "1"})
    hosts.expect(scheduled=[HOUR])
    deploy("cron='0 * * * *', timezone='UTC', priority=7")
    supervisor.send_signal(signal.SIGHUP)
    eventually(lambda: [job.priority for job in hosts.jobs()] == [7])
    hosts.clock.set(NOON + HOUR)
    hosts.expect(processed=[HOUR], scheduled=[2 * HOUR])
    deploy("")
    supervisor.send_signal(signal.SIGHUP)
    hosts.expect(processed=[HOUR])


def test_kill_9_around_the_tick_and_the_follow_up(hosts):
    tasks = {
        "backup": cron("0 * * * *", on_success=["upload"], retries=9),
        "upload": shell("true", retries=9),
    }
    delays_s = (0, 0.26, 0.29, 0.33)
    for hour, delay_s in enumerate(delays_s, 1):
        supervisor = hosts.start(tasks, keep_dead="forever")
        eventually(
            lambda hour=hour: len(hosts.jobs("processed")) == 2 * (hour - 1) and hosts.jobs("scheduled")
        )
        hosts.clock.set(NOON + hour * HOUR)
        time.sleep(delay_s)  # Not for a condition: it places the kill.
        supervisor.kill()
        supervisor.wait()
    hosts.start(tasks)
    eventually(lambda: len(hosts.jobs("processed")) == 2 * len(delays_s))
    backups = [job.id for job in hosts.jobs("processed") if job.task == "backup"]
    assert sorted(job.parent for job in hosts.jobs() if job.task == "upload") == sorted(backups)
    hosts.until_counts(processed=2 * len(delays_s), scheduled=1)
    assert hosts.ticks("scheduled") == [(len(delays_s) + 1) * HOUR]


@on_sqlite
def test_the_example_settings_run_a_whole_night(hosts, tmp_path):
    tasks = tomllib.loads((ROOT / "examples/config.toml").read_text())["tasks"]
    (programs := tmp_path / "bin").mkdir()
    for name in ("backup", "rsync", "logrotate", "certbot", "mail"):
        status = int(name == "certbot")
        (programs / name).write_text(
            f'#!/bin/sh\necho "ran {name} $PGPASSWORD$2" >> "$JOURNAL"\nexit {status}'
        )
        (programs / name).chmod(0o755)
    (tmp_path / "backup.env").write_text("PGPASSWORD=x")
    tasks["backup"] |= {"command": ["backup"], "cwd": str(tmp_path), "env_file": str(tmp_path / "backup.env")}
    hosts.clock.set(NOON + 11 * HOUR)
    hosts.start(tasks, env={"TZ": "UTC", "PATH": f"{programs}:{os.environ['PATH']}"})
    hosts.expect(scheduled=[12 * HOUR, 14.5 * HOUR, 16 * HOUR + 17 * MINUTE])
    for hour, last in ((12, "logrotate"), (14.5, "rsync"), (16.3, "mail")):
        hosts.clock.set(NOON + hour * HOUR)
        eventually(lambda last=last: last in dict(hosts.journal("ran")))
    ran = hosts.journal("ran")
    assert [name for name, _ in ran] == ["logrotate", "backup", "rsync", *["certbot"] * 4, "mail"]
    assert ran[1][1] == "x" and ran[-1][1].endswith(": certificates were not renewed")

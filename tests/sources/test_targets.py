"""A target in another tool's spelling is refused with the right one. It never becomes a SQLite file."""

import pytest

from qtop import Engine
from qtop.config import Settings, load_settings
from qtop.errors import BadInput
from qtop.targets import resolve_target

MISTAKES = {
    "host=db dbname=app password=s3cret": "postgresql://db/app ",
    "password='s3cret s3cret' user = ann host=db port=5433 dbname=app": "postgresql://ann@db:5433/app ",
    "host=/var/run/postgresql dbname=app": "postgresql://%2Fvar%2Frun%2Fpostgresql/app ",
    "host=db password=a:/s3cret": "postgresql://db/ ",
    "service=jobs": "postgresql:///?service=jobs",
    "Server=db;Database=app;Uid=ann;Pwd=s3cret": "postgresql://ann@db/app ",
    "pgsql:host=db;dbname=app;user=ann;password=s3cret": "postgresql://ann@db/app ",
    ":memory:": "cannot be in memory",
    "file::memory:?cache=shared": "cannot be in memory",
    "file:jobs?mode=memory": "cannot be in memory",
    "sqlite://": "cannot be in memory",
    "sqlite:///:memory:": "cannot be in memory",
    "file:jobs.db?mode=rwc": "alone: jobs.db",
    "file:///srv/jobs.db": "alone: /srv/jobs.db",
    "sqlite:///jobs.db": "alone: jobs.db",
    "sqlite+aiosqlite:////srv/jobs.db": "alone: /srv/jobs.db",
    "sqlite+pysqlcipher://:s3cret@/jobs.db": "alone: jobs.db",
    "jdbc:sqlite:/srv/jobs.db": "alone: /srv/jobs.db",
    "jobs.db?timeout=5": "alone: jobs.db",
    "postgresql+psycopg://ann:s3cret@db/app": "postgresql://ann:***@db/app",
    "postgis://db/app": "postgresql://db/app",
    "postgresql:/db/app": "postgresql://db/app",
    "jdbc:postgresql://db/app?user=ann&password=s3cret": "postgresql://db/app?user=ann&password=***",
    "jdbc:mysql://db/app?password=s3cret": "postgresql://user@host/database",
    "ann:s3cret@db:5432/app": "postgresql://user@host/database",
    "db.example.com:5432/app": "postgresql://db.example.com:5432/app",
    "10.0.0.5:5432/app": "postgresql://10.0.0.5:5432/app",
    "localhost:8080": "http://localhost:8080",
    "ann@box:jobs.db": "ssh://ann@box/~/jobs.db",
    "DATABASE_URL=postgresql://ann:s3cret@db/app": "URL alone: postgresql://ann:***@db/app",
    "psql 'postgresql://ann:s3cret@db/app'": "URL alone: postgresql://ann:***@db/app",
    "postgresql//ann:$s3cret@db/app": "postgresql://user@host/database",
    "//ann:s3cret@db/app": "postgresql://user@host/database",
    "DSN=postgresql://ann:s3cret's3cret@db/app": "postgresql://ann:***@db/app",
    "$DATABASE_URL": "$DATABASE_URL, which nothing has expanded",
    "${DATABASE_URL:-postgresql://ann:s3cret@db/app}": "${DATABASE_URL",
    "$HOME/jobs.db": "$HOME, which",
    "jobs-${STAGE}.db": "${STAGE}, which",
    "$(DATABASE_URL)": "$(DATABASE_URL), which",
    "%DATABASE_URL%": "%DATABASE_URL%, which",
    "{{ database_url }}": "{{ database_url }}, which",
    "None": "a variable that is not set",
    '"jobs.db"': "Leave them out: jobs.db",
    "'postgresql://ann:s3cret@db/app'": "Leave them out: postgresql://ann:***@db/app",
    '"host=db dbname=app password=s3cret"': "postgresql://db/app ",
    "host=db\npassword s3cret": "control character",
}


@pytest.mark.parametrize(("target", "advice"), MISTAKES.items())
def test_the_engine_gives_the_right_spelling_and_no_password(tmp_path, monkeypatch, target, advice):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput) as raised:
        Engine(target)
    assert advice in str(raised.value)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize("target", MISTAKES)
def test_a_target_in_the_settings_is_checked_too(home, target):
    (home / "config.toml").write_text(f"target = '''{target} '''")
    with pytest.raises(BadInput) as raised:
        resolve_target(None, load_settings())
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    "path",
    ["host=web1/jobs.db", "$data/jobs.db", "ann's jobs.db", "a=b.db", "100%.db", "./12:30.db", "cost$"],
)
def test_an_odd_but_real_path_is_a_path(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / path).parent.mkdir(exist_ok=True)
    target = resolve_target(path, Settings())
    assert (target.kind, target.address) == ("sqlite", str(tmp_path / path))


def test_an_option_that_postgresql_does_not_know_is_named(qtop):
    result = qtop("queues", "--target", "postgresql://app:hunter2@127.0.0.1:1/app?pool=5")
    assert "no option 'pool'" in result.stderr and "hunter2" not in result.stderr

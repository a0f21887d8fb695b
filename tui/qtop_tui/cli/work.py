"""Commands that run the engine, and look after its store."""

import os
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from qtop.actions import operator
from qtop.config import Settings
from qtop.config.settings import MOST_CONCURRENCY
from qtop.config.types import LONGEST_NAME
from qtop.durations import parse_duration
from qtop.engine.supervisor.logs import log_to
from qtop.engine.supervisor.options import SupervisorOptions
from qtop.engine.supervisor.start import AlreadyRunning, supervise
from qtop.errors import BadInput, Refused
from qtop.stores import open_store
from qtop.stores.records import LogEntry
from qtop.stores.versions import SCHEMA_VERSION
from qtop.targets import Target
from qtop.text import clean, plural
from qtop_tui.cli.options import stacked, with_target

_FAILURES_NAMED = 50
_DJANGO_APP = "qtop.django.app"

_worker_options = stacked(
    click.argument("app", metavar="[MODULE:ENGINE]", required=False),
    click.option("--workers", type=click.IntRange(1, 256), metavar="N", help="How many to keep running."),
    click.option(
        "--concurrency",
        type=click.IntRange(1, MOST_CONCURRENCY),
        metavar="N",
        help="Python jobs at once, in each worker.",
    ),
    click.option("--django", metavar="SETTINGS_MODULE", help="Run the tasks of this Django project."),
    click.option("--queues", metavar="A,B", help="Serve only these queues."),
)


@click.command()
@_worker_options
@click.option("--lifetime", metavar="SECONDS", help="Replace each worker, between jobs, after this long.")
@click.option(
    "--name", metavar="NAME", help="One of each name runs on a host and store. Default: its queues or app."
)
@click.option("--temporary", is_flag=True, help="Leave when nothing is due.")
@click.option("--log-file", metavar="FILE", help="Log here, with the jobs' own output, not to stderr.")
@with_target
def work(name: str | None, lifetime: str | None, temporary: bool, settings: Settings, **asked: Any) -> None:
    """Run a supervisor and its workers.

    SIGTERM lets running jobs finish, then stops. SIGHUP reloads the settings and the code.
    """
    options = _options(**asked, until="idle" if temporary else "stopped")
    options.name = _default_name(options, settings) if name is None else name
    if lifetime is not None and not (seconds := parse_duration(lifetime)):
        raise BadInput("--lifetime must be more than 0.")
    options.lifetime = None if lifetime is None else seconds
    log_to(options.log_file)
    try:
        supervise(options)
    except AlreadyRunning as notice:
        if sys.stderr.isatty():
            click.echo(clean(str(notice)), err=True)


@click.command()
@_worker_options
@with_target
def run(settings: Settings, **asked: Any) -> int:
    """Run the jobs that are due now, and wait for them."""
    failures = supervise(_options(**asked, name="run", until="caught_up"))
    for line in failures[:_FAILURES_NAMED]:
        click.echo(clean(line), err=True)
    if len(failures) > _FAILURES_NAMED:
        click.echo(f"… and {len(failures) - _FAILURES_NAMED:,} more. See: qtop failures", err=True)
    return int(bool(failures))


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, readable=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@with_target
def backup(file: Path, force: bool, target: Target, settings: Settings) -> None:
    """Make a verified copy of a SQLite store, while it is in use."""
    _require_local(target, "backup")
    if file.exists() and not force:
        raise BadInput(f"{file} exists. Choose another file, or pass --force to replace it.")
    with closing(open_store(target, settings.engine)) as store:
        jobs = store.database.backup(file.absolute())
    click.echo(clean(f"Copied {plural(jobs, 'job')} to {file}, and verified the copy."))


@click.command()
@with_target
def migrate(target: Target, settings: Settings) -> None:
    """Bring a store up to this qtop's schema version."""
    _require_local(target, "migrate")
    if target.read_only:
        raise Refused(f"Cannot migrate: {target.label} is open read-only.")
    with closing(open_store(target, settings.engine)) as store:
        if (version := store.database.migrate()) < SCHEMA_VERSION:
            store.admin.log(
                LogEntry(operator(), "migrate", f"from schema version {version} to {SCHEMA_VERSION}")
            )
    if version == SCHEMA_VERSION:
        click.echo(clean(f"{target.label} has schema version {version} already."))
    else:
        click.echo(clean(f"Migrated {target.label} from schema version {version} to {SCHEMA_VERSION}."))


def _require_local(target: Target, command: str) -> None:
    if target.address.startswith(("http://", "https://", "ssh://")):
        raise BadInput(f"{target.label} is remote. Run qtop {command} on the store's own host.")


def _default_name(options: SupervisorOptions, settings: Settings) -> str:
    """Two cron lines for different work must not take each other for a second start of the same."""
    if options.queues:
        return "+".join(sorted(options.queues))[:LONGEST_NAME]
    if options.app == _DJANGO_APP != settings.engine.app:
        return os.environ.get("DJANGO_SETTINGS_MODULE", "django").partition(".")[0]
    if options.app and options.app != settings.engine.app:
        return Path(options.app.partition(":")[0]).name.removesuffix(".py")
    return "worker"


def _options(queues: str | None, django: str | None, **asked: Any) -> SupervisorOptions:
    if django is not None:
        if asked["app"] or not all(part.isidentifier() for part in django.split(".")):
            raise BadInput("--django takes a settings module, such as mysite.settings, in place of an app.")
        os.environ["DJANGO_SETTINGS_MODULE"], asked["app"] = django, _DJANGO_APP
    names = None if queues is None else [name.strip() for name in queues.split(",") if name.strip()]
    if names == []:
        raise BadInput("--queues names no queue.")
    is_explicit = click.get_current_context().get_parameter_source("target") == ParameterSource.COMMANDLINE
    return SupervisorOptions(queues=names, overrides_app=is_explicit, **asked)

"""Options that many commands share."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import click

from qtop.config import Settings, load_settings
from qtop.errors import NotFound, suggestion
from qtop.model import STATE_WORDS, State
from qtop.targets import resolve_target
from qtop_tui.cli import MODULE_OF

Command = Callable[..., Any]


class Choices(click.Choice[str]):
    """For an option that may be repeated, or given a list with commas. Its callback is `flattened`."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        one = super().convert
        return tuple(one(word.strip(), param, ctx) for word in value.split(","))


def flattened(
    ctx: click.Context, param: click.Parameter, lists: tuple[tuple[str, ...], ...]
) -> tuple[str, ...]:
    return tuple(word for words in lists for word in words)


def _states(
    ctx: click.Context, param: click.Parameter, lists: tuple[tuple[str, ...], ...]
) -> tuple[State, ...]:
    return tuple(dict.fromkeys(STATE_WORDS[word] for word in flattened(ctx, param, lists)))


def stacked(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda result, add: add(result), reversed(decorators), command)


access_options = stacked(
    click.option("--token-file", metavar="FILE", help="A file that holds the target's token or password."),
    click.option("--ca-file", metavar="FILE", help="Trust this certificate authority."),
    click.option("--allow-http", is_flag=True, help="Send the token over plain HTTP beyond loopback."),
    click.option("--read-only", is_flag=True, help="Refuse every action that changes something."),
)

target_options = stacked(
    click.option("--target", metavar="TARGET", help="A SQLite file, a URL or @context."), access_options
)

fleet_options = stacked(
    click.option(
        "--target",
        "targets",
        multiple=True,
        metavar="TARGET",
        help="A SQLite file, a URL or @context. May be repeated.",
    ),
    click.option("--all", "every_context", is_flag=True, help="Every context in the settings."),
    access_options,
)

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

yes = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
dry_run = click.option("--dry-run", is_flag=True, help="Show what would happen, and change nothing.")

interval = click.option("--interval", type=int, metavar="MS", help="Time between polls; never under 500.")
console_options = stacked(interval, click.option("--theme", metavar="NAME", help="The console's colours."))

job_filters = stacked(
    click.option(
        "--state",
        "states",
        multiple=True,
        type=Choices(STATE_WORDS, case_sensitive=False),
        callback=_states,
        help="Only jobs in this state. May be repeated.",
    ),
    click.option("--queue", metavar="QUEUE", help="Only jobs in this queue."),
    click.option(
        "--search",
        metavar="TEXT",
        help="Words to find in the id, task, arguments or error. "
        "Also state:dead, queue:mail, task:send, worker:NAME and since:02:30.",
    ),
    click.option("--cause", metavar="ID", help="Only jobs in this group of `qtop failures`."),
)


def timeout(default_s: float) -> Callable[[Command], Command]:
    return click.option(
        "-t",
        "--timeout",
        default=default_s,
        type=click.FloatRange(0.01, 86400),
        metavar="SECONDS",
        help=f"How long a target may take to answer. [{default_s:g}]",
    )


def require_typed_well(given: Sequence[str], settings: Settings) -> None:
    """A slip on the command line is an error at once. A context that is broken only fails its own polls."""
    for text in given:
        if text.isalpha() and not os.path.exists(text):  # noqa: PTH110
            raise NotFound(
                f"'{text}' is neither a command nor a store.{suggestion(text, [*MODULE_OF, 'cpanel:'])}"
            )
        resolve_target(text, settings)


def with_target(command: Command) -> Command:
    """Adds the options that choose a target, and passes `target` and `settings`."""

    @target_options
    @functools.wraps(command)
    def run(target: str | None, **options: Any) -> Any:
        settings = load_settings()
        access = {name: options.pop(name) for name in ("token_file", "ca_file", "allow_http", "read_only")}
        return command(target=resolve_target(target, settings, **access), settings=settings, **options)

    return run


def with_monitor(command: Command) -> Command:
    """Adds the options that choose a target, and passes an open `monitor`."""

    @with_target
    @functools.wraps(command)
    def run(target: Any, settings: Any, **options: Any) -> Any:
        from qtop.monitor import Monitor

        with Monitor(target, settings) as monitor:
            return command(monitor=monitor, **options)

    return run

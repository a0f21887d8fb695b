"""The `qtop` command. Each subcommand's module is imported only when it is called."""

import gc
import io
import os
import sys
from importlib import import_module
from typing import Any

import click

from qtop.errors import QtopError
from qtop.text import clean

_COMMANDS: dict[str, dict[str, tuple[str, ...]]] = {
    "Watch": {
        "listings": ("status", "workers", "queues", "jobs", "job", "failures", "tasks", "log"),
        "job_output": ("output",),
        "history": ("history",),
        "check": ("check",),
        "watch": ("watch",),
        "demo": ("demo",),
    },
    "Act": {
        "requests": ("queue", "schedule", "unqueue", "unschedule"),
        "actions": (
            *("retry", "run-now", "cancel", "discard", "pause", "resume"),
            *("quiet", "unregister", "start-worker"),
        ),
        "ack": ("ack",),
    },
    "Run": {"work": ("work", "run", "backup", "migrate"), "serve": ("serve",)},
    "Set up": {"setup": ("config", "completion", "help")},
}
MODULE_OF = {
    name: module for group in _COMMANDS.values() for module, names in group.items() for name in names
}
_OPTIONS_WITH_VALUES = ("--target", "--token-file", "--ca-file", "--interval", "--theme")
# An option named here may be repeated: its values are joined with this.
_JOINED_OPTIONS = {"--search": " ", "--queues": ","}
_CLOSED_PIPE = 141  # What a shell reports of a program that SIGPIPE ended.


def _keep_repeats(option: click.Option) -> None:
    """click keeps only the last value of a repeated option. Join the values, or refuse them, instead."""
    callback, joiner = option.callback, _JOINED_OPTIONS.get(option.opts[0])

    def one_value(ctx: click.Context, param: click.Parameter, given: tuple[Any, ...]) -> Any:
        values = list(dict.fromkeys(given))
        if len(values) > 1:
            if joiner is None:
                raise click.UsageError(f"Give {max(option.opts, key=len)} only once", ctx)
            values = [joiner.join(values)]
        value = values[0] if values else None
        return callback(ctx, param, value) if callback else value

    default = option.to_info_dict()["default"]
    option.multiple, option.callback, option.default = True, one_value, () if default is None else (default,)


class Commands(click.Group):
    """With no subcommand, the arguments go to `console`: the console, or its headless forms."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULE_OF)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in MODULE_OF and name != "console":
            return None
        module = import_module(f"qtop_tui.cli.{MODULE_OF.get(name, 'console')}")
        command: click.Command = getattr(module, name.replace("-", "_"))
        for option in command.params:
            if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                _keep_repeats(option)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        takes_value = False
        for position, word in enumerate(args):
            if not takes_value and not word.startswith("-"):
                if word in MODULE_OF:
                    return super().parse_args(ctx, [word, *args[:position], *args[position + 1 :]])
                break
            takes_value = word in _OPTIONS_WITH_VALUES
        own = [word for word in args if word in ("-h", "--help", "--version")]
        return super().parse_args(ctx, args if ctx.resilient_parsing else own or ["console", *args])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click would exit with 1, as for an error.
            _discard(1, 2)
            return _CLOSED_PIPE

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from qtop.sources.registry import Registry

        with formatter.section("Targets"):
            stores = [("FILE", "qtop's engine, on SQLite"), ("postgresql://host/database", "on PostgreSQL")]
            sources = [(entry.example, entry.name) for entry in Registry()]
            formatter.write_dl([*stores, *sources, ("@NAME", "a context from the settings")])
        console = self.get_command(ctx, "console")
        assert console
        with formatter.section("Options"):
            records = [each.get_help_record(ctx) for each in (*console.params[1:], *self.get_params(ctx))]
            formatter.write_dl([record for record in records if record])
        for title, modules in _COMMANDS.items():
            commands = {name: self.get_command(ctx, name) for names in modules.values() for name in names}
            with formatter.section(title):
                formatter.write_dl(
                    [(name, each.get_short_help_str(64)) for name, each in commands.items() if each]
                )


@click.group(
    cls=Commands,
    options_metavar="[TARGET]... [OPTIONS]\n       qtop",
    subcommand_metavar="COMMAND [--target TARGET] ...",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="qtop-console", prog_name="qtop")
def qtop() -> None:
    """top for job queues. With no command, it opens the console.

    TARGET is one of those below. The default is QTOP_TARGET, then `target` in the settings, then your own
    embedded store. Several open as a fleet.
    """


def main() -> None:
    # Start-up makes many objects and no garbage, so collect the young generation less often.
    gc.set_threshold(20_000, 1, 1)
    # If a standard stream is closed, the next file to be opened would take its descriptor.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        sys.exit(qtop.main(prog_name="qtop", standalone_mode=False))
    except click.UsageError as error:
        name = error.ctx.info_name if error.ctx and error.ctx.info_name in MODULE_OF else ""
        message = f"{error.format_message().rstrip('.')}.".replace("?.", "?")
        if name and "unexpected extra argument" in message:
            message += " A target goes after --target."
        _fail(f"{message} See: qtop help {name}".strip(), error.exit_code)
    except QtopError as error:
        _fail(str(error), 1)
    except OSError as error:
        _discard(1)
        _fail(f"Cannot use {error.filename or 'the output'}: {error.strerror}.", 1)
    except click.Abort:
        sys.exit(130)
    finally:
        gc.freeze()  # Or Python would search every module for garbage as it exits.


def _discard(*descriptors: int) -> None:
    """Or Python would try the output again as it exits."""
    for descriptor in descriptors:
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _fail(message: str, code: int) -> None:
    from qtop.masking import mask_text

    message = mask_text(message)  # It may repeat what was typed, into a log or cron's mail.
    click.echo("\n".join(clean(line, 2000) for line in message.split("\n", 1)), err=True)
    sys.exit(code)

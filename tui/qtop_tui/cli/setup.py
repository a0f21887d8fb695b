"""Commands that help to set qtop up."""

import tomllib
from typing import Any

import click
import msgspec
import tomli_w
from click.shell_completion import get_completion_class

from qtop.config import USUAL_INTERVAL_MS, Settings, load_settings, save_preference
from qtop.config.files import preferences_file, settings_files
from qtop.errors import BadInput, NotFound, suggestion
from qtop.masking import MASK, MaskedCall, mask_url
from qtop.text import clean, clean_lines
from qtop_tui.cli import MODULE_OF, qtop
from qtop_tui.cli.options import as_json
from qtop_tui.cli.output import print_json
from qtop_tui.console.themes import Themes


@click.group(invoke_without_command=True)
@as_json
@click.pass_context
def config(ctx: click.Context, as_json: bool) -> None:
    """Show, set and locate settings."""
    if not ctx.invoked_subcommand:
        ctx.invoke(show, as_json=as_json)


@config.command()
@as_json
def show(as_json: bool) -> None:
    """Show the settings in force, defaults included."""
    from qtop.engine.tasks import command_specs

    settings = load_settings()
    command_specs(settings)
    if as_json:
        print_json(_shown(settings))
    else:
        click.echo(clean_lines(tomli_w.dumps(_shown(settings)), 10_000_000))


@config.command()
@click.argument("key")
def get(key: str) -> None:
    """Show one setting, such as engine.workers."""
    value = _shown(load_settings())
    for name in key.split("."):
        if not isinstance(value, dict) or name not in value:
            raise NotFound(f"'{key}' is not set.{suggestion(name, value) if isinstance(value, dict) else ''}")
        value = value[name]
    if isinstance(value, str):
        click.echo(clean(value))
    else:
        print_json(value)


@config.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("key")
@click.argument("value")
def set_(key: str, value: str) -> None:
    """Save a setting in your preferences, which win over the other files."""
    if key == "console.theme" and (error := Themes().error_for(value)):
        raise BadInput(error)
    is_list = value.startswith("[")
    try:
        save_preference(key, tomllib.loads(f"value = {value}")["value"] if is_list else value)
    except tomllib.TOMLDecodeError:
        raise click.BadParameter('write a list as ["a", "b"].', param_hint="VALUE") from None
    click.echo(clean(f"Saved {key} in {preferences_file()}"))


@config.command()
@click.argument("key")
def unset(key: str) -> None:
    """Take a setting out of your preferences."""
    save_preference(key, None)


@config.command()
def path() -> None:
    """Show where settings are read from. Later files win."""
    for file in settings_files():
        click.echo(clean(f"{file}{'' if file.exists() else '  (absent)'}"))


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes qtop's commands in a shell.

    For bash, add this to ~/.bashrc: eval "$(qtop completion bash)"
    """
    script = get_completion_class(shell)
    assert script
    click.echo(script(qtop, {}, "qtop", "_QTOP_COMPLETE").source())


@click.command()
@click.argument("name", metavar="[COMMAND]", required=False)
@click.pass_context
def help(ctx: click.Context, name: str | None) -> None:
    """Show how to use qtop, or one command."""
    root = ctx.find_root()
    if name is None:
        click.echo(root.get_help())
    elif command := qtop.get_command(root, name):
        click.echo(command.get_help(click.Context(command, root, name)))
    else:
        raise NotFound(f"There is no command '{name}'.{suggestion(name, MODULE_OF)}")


def _shown(settings: Settings) -> Any:
    """Without passwords, and without what is unset, which TOML cannot spell."""

    def shown(value: Any, key: str) -> Any:
        if key == "env" and all(isinstance(each, str) for each in value.values()):
            return MaskedCall([], value).kwargs
        if isinstance(value, dict):
            return {name: shown(item, name) for name, item in value.items() if item is not None}
        if isinstance(value, float) and value.is_integer():
            return int(value)
        if key == "url":
            return MASK
        return (
            mask_url(value) if key == "target" else MaskedCall(value, {}).args if key == "command" else value
        )

    table = msgspec.to_builtins(msgspec.structs.replace(settings, files=[]))
    del table["files"]
    table["console"]["interval_ms"] = settings.console.interval_ms or USUAL_INTERVAL_MS
    return shown(table, "")

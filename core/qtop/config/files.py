"""Finds, merges and saves settings files."""

import os
from pathlib import Path
from typing import Any

import msgspec

from qtop.config.folders import config_folder
from qtop.config.settings import MIN_INTERVAL_MS, Settings
from qtop.config.task_options import TaskDefaults
from qtop.errors import BadInput

SYSTEM_FILE = Path("/etc/qtop/config.toml")


def preferences_file() -> Path:
    return config_folder() / "preferences.toml"


def settings_files() -> list[Path]:
    """Where settings are looked for. Later files win."""
    chosen = os.environ.get("QTOP_CONFIG")
    written = [Path(chosen).expanduser()] if chosen else [SYSTEM_FILE, config_folder() / "config.toml"]
    return [*written, preferences_file()]


def load_settings() -> Settings:
    return _settings_from(_read_files())


def save_preference(key: str, value: object) -> None:
    """Check one dotted setting, such as "console.theme", and keep it. None forgets it."""
    import tomli_w

    from qtop.config.reading import checked

    path, tables = preferences_file(), _read_files()
    table = tables.setdefault(path, {})
    *sections, name = key.split(".")
    for section in sections:
        table = table.setdefault(section, {})
        if not isinstance(table, dict):
            raise BadInput(f"Unknown setting '{key}': {section} is not a table.")
    if value is None:
        table.pop(name, None)
    else:
        table[name] = value
    _settings_from(tables)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.touch(0o600)
        draft.write_text(tomli_w.dumps(checked(tables[path], path)), encoding="utf-8")
        draft.replace(path)
    except OSError as error:
        raise BadInput(f"Cannot save {path}: {error.strerror}.") from None


def _read_files() -> dict[Path, dict[str, Any]]:
    candidates = settings_files()
    required = candidates[:1] if os.environ.get("QTOP_CONFIG") else []
    present = [path for path in candidates if path in required or os.access(path, os.F_OK)]
    if not present:
        return {}
    from qtop.config.reading import read_toml

    return {path: read_toml(path) for path in present}


def _settings_from(tables: dict[Path, dict[str, Any]]) -> Settings:
    if not tables:
        return Settings()
    from qtop.config.reading import checked

    merged: dict[str, Any] = {}
    for path, table in tables.items():
        _merge(merged, checked(table, path))
    where = ", ".join(str(path) for path in tables)
    for section, needed in (("tasks", "command"), ("contexts", "target")):
        for name, entry in merged.get(section, {}).items():
            if needed not in entry:
                raise BadInput(f"{where}: [{section}.{name}] needs a '{needed}'.")
    for name, entry in merged.get("notify", {}).items():
        if len(entry.keys() & {"url", "url_file", "command"}) != 1:
            raise BadInput(f"{where}: [notify.{name}] needs exactly one of 'url', 'url_file' and 'command'.")
    for task in merged.get("tasks", {}).values():
        for option in merged.get("engine", {}).keys() & TaskDefaults.__struct_fields__:
            task.setdefault(option, merged["engine"][option])
    settings = msgspec.convert(merged, Settings)
    settings.files = list(tables)
    engine, console = settings.engine, settings.console
    for later in ("stale_after", "orphan_after"):
        if engine.heartbeat >= getattr(engine, later):
            raise BadInput(
                f"{where}: engine.heartbeat ({engine.heartbeat:g}s) must be shorter than engine.{later} "
                f"({getattr(engine, later):g}s), or live workers would count as lost."
            )
    if console.interval_ms is not None:
        console.interval_ms = max(MIN_INTERVAL_MS, console.interval_ms)
    return settings


def _merge(base: dict[str, Any], over: dict[str, Any]) -> None:
    for key, value in over.items():
        if isinstance(value, dict):
            _merge(base.setdefault(key, {}), value)
        else:
            base[key] = value

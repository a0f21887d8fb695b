"""Imports the app that `qtop work` names, or says why that failed."""

import importlib
import os
import sys
import traceback
from pathlib import Path

from msgspec.structs import replace

from qtop.engine.api import Engine
from qtop.engine.functions import dotted_name
from qtop.engine.ipc import Setup
from qtop.errors import BadInput, QtopError, suggestion
from qtop.masking import ProcessSecrets, mask_text
from qtop.stores.records import TaskSpec
from qtop.text import clean

_LONGEST_REASON = 2000


def _is_path(module_name: str) -> bool:
    return module_name.endswith(".py") or "/" in module_name


def as_loaded(spec: TaskSpec, app: str) -> TaskSpec:
    """A file that is given by its path may be within further packages for those who enqueue."""
    path, module = app.partition(":")[0], spec.options.module
    if _is_path(path) and module == dotted_name(Path(path).absolute()):
        return replace(spec, options=replace(spec.options, module=f".{module}"))
    return spec


def imported_engine(app: str) -> Engine:
    module_name, _, name = app.partition(":")
    folders = [Path.cwd()]
    if _is_path(module_name):
        # With links resolved, so that all of this worker's imports come from one release.
        file = Path(module_name).parent.resolve() / Path(module_name).name
        module_name = dotted_name(file)
        depth = module_name.count(".") + (file.stem == "__init__")
        folders = list(dict.fromkeys((file.parents[depth], file.parent)))
    sys.path[:0] = map(str, folders)
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        hint = " A store goes after --target." if app.endswith(".db") or name.startswith("//") else ""
        raise BadInput(
            f"No module named '{module_name}' in {folders[0]} or on Python's path.{hint}"
        ) from None
    engines = {key: value for key, value in vars(module).items() if isinstance(value, Engine)}
    if not name and len(engines) == 1:
        return engines.popitem()[1]
    if name not in engines:
        hint = suggestion(name, engines) or f" Name it as {module_name}:ENGINE."
        raise BadInput(f"The module '{module_name}' has no Engine named '{name}'.{hint}")
    return engines[name]


def load_failure(setup: Setup, error: BaseException) -> str:
    if isinstance(error, QtopError):
        return str(error)
    own_folders = (str(Path(__file__).parent), str(Path(importlib.__file__).parent), "<")
    frames = [
        each
        for each in traceback.extract_tb(error.__traceback__)
        if not each.filename.startswith(own_folders)
    ]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    reason = f"Cannot load {setup.settings.engine.app}: {type(error).__name__}: {error}{place}"
    return clean(mask_text(ProcessSecrets((), os.environ).mask(reason)), _LONGEST_REASON)

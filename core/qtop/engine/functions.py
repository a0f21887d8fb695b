"""What a task's function is and takes: enough to check a call now, and to repeat it after a deploy."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from qtop.errors import BadInput
from qtop.masking import is_secret_name
from qtop.stores.records import JobOptions, TaskSpec


class Parameters:
    def __init__(self, function: Callable[..., Any]) -> None:
        # A decorator may supply arguments of its own, so only the outermost function says how many to give.
        self._signature = _signature_of(function, follow_wrapped=not inspect.isfunction(function))
        self._positional = _positional(self._signature)
        self.declared = _signature_of(function, follow_wrapped=True)
        self.declared_positional = _positional(self.declared)
        self._names = tuple(each.name for each in self.declared_positional)
        self._is_wrapped = self.declared_positional != self._positional
        self.needs_keywords = any(
            each.kind == each.KEYWORD_ONLY and each.default is each.empty
            for each in self._signature.parameters.values()
        )

    def spec(self, options: JobOptions) -> TaskSpec:
        takes_any = any(each.kind == each.VAR_POSITIONAL for each in self._signature.parameters.values())
        return TaskSpec(
            replace(options, params=self._names_for_masking(), wrapped_params=self._names * self._is_wrapped),
            least_args=sum(each.default is each.empty for each in self._positional),
            most_args=None if takes_any else len(self._positional),
        )

    def names_for(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[str, ...]:
        """Of these positional arguments. None are known if a decorator seems to add some of its own."""
        if self._is_wrapped:
            try:
                self.declared.bind(*args, **kwargs)
            except TypeError:
                return ()
        return self._names

    def defaults(self, fields: Sequence[str]) -> dict[str, Any]:
        """In their JSON form, of those parameters that have one. A field is a name, or a place."""
        places = {str(place): name for place, name in enumerate(self._names)}
        wanted = [self.declared.parameters.get(places.get(field, field)) for field in fields]
        return {
            each.name: msgspec.to_builtins(each.default, enc_hook=str)
            for each in wanted
            if each and each.default is not each.empty
        }

    def bind(self, task: str, args: Sequence[Any], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        try:
            return self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise BadInput(f"Wrong arguments for '{task}': {error}.") from None

    def caller(self, function: Callable[..., Any], enqueued: JobOptions) -> Callable[..., Any]:
        """The function, for jobs that were enqueued with these options, perhaps before a deploy.

        A parameter that was renamed keeps its place. One that has moved is given its argument by name.
        """
        old_names = enqueued.wrapped_params or enqueued.params
        if old_names in (self._names, self._names_for_masking()):
            return function
        places = {name: place for place, name in enumerate(self._names)}
        if all(places.get(name, place) == place for place, name in enumerate(old_names)):
            return function
        first = next(place for place, name in enumerate(old_names) if places.get(name) != place)
        # A decorator may put arguments of its own first, so then no name can be told from a place.
        most_args = 0 if self._is_wrapped or enqueued.wrapped_params else len(old_names)

        def call_by_name(*args: Any, **kwargs: Any) -> Any:
            if len(args) > most_args:
                raise TypeError(
                    f"its parameters have moved since it was enqueued for ({', '.join(old_names)})"
                )
            named = dict(zip(old_names[first:], args[first:], strict=False))
            return function(*args[:first], **named, **kwargs)

        return call_by_name

    def _names_for_masking(self) -> tuple[str, ...]:
        """If a decorator supplies the first argument, each other is for the next name: perhaps a secret's."""
        if not self._is_wrapped:
            return self._names
        pairs = zip(self._names, (*self._names[1:], ""), strict=False)
        return tuple(following if is_secret_name(following) else name for name, following in pairs)


def module_of(function: Callable[..., Any]) -> str | None:
    """As in `Implementation.module`. None where that cannot be known."""
    name = getattr(function, "__module__", None)
    module = sys.modules.get(name or "")
    file = Path(getattr(module, "__file__", None) or "")
    by_file = dotted_name(file.absolute()) if file.suffix == ".py" else ""
    if name not in ("__main__", "__mp_main__"):
        # Imported from within its package's folder, it has the same name as from outside.
        return by_file if by_file.endswith(f".{name}") else name
    if spec := getattr(module, "__spec__", None):
        return str(spec.name)
    return f".{by_file}" if by_file else None


def dotted_name(file: Path) -> str:
    """Of a Python file, within the packages that hold it."""
    parts = [] if file.stem == "__init__" else [file.stem]
    for folder in file.parents:
        if not (folder / "__init__.py").exists() or not folder.name.isidentifier():
            break
        parts.insert(0, folder.name)
    return ".".join(parts) or file.stem


def _positional(signature: inspect.Signature) -> list[inspect.Parameter]:
    return [each for each in signature.parameters.values() if each.kind <= each.POSITIONAL_OR_KEYWORD]


def _signature_of(function: Callable[..., Any], *, follow_wrapped: bool) -> inspect.Signature:
    if sys.version_info >= (3, 14):  # Or an annotation that is only for type checkers would raise.
        from annotationlib import Format

        return inspect.signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)
    return inspect.signature(function, follow_wrapped=follow_wrapped)

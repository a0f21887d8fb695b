"""What a task's function is and takes: enough to check a call now, and to repeat it after a deploy."""

import inspect
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from qtop.errors import BadInput
from qtop.masking import is_secret_name
from qtop.stores.records import JobOptions, TaskSpec


class Parameters:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        # A decorator may supply arguments of its own, so only the outermost function says how many to give.
        self._signature = inspect.signature(function, follow_wrapped=not inspect.isfunction(function))
        self._positional = _positional(self._signature)
        self._declared = _positional(inspect.signature(function))
        self._names = tuple(each.name for each in self._declared)
        if self._declared != self._positional:
            # They may be one place out, and a secret must be masked either way.
            following = (*self._names[1:], "")
            self._names = tuple(
                then if is_secret_name(then) else name
                for name, then in zip(self._names, following, strict=False)
            )
        self.needs_keywords = any(
            each.kind == each.KEYWORD_ONLY and each.default is each.empty
            for each in self._signature.parameters.values()
        )

    def spec(self, options: JobOptions) -> TaskSpec:
        takes_any = any(each.kind == each.VAR_POSITIONAL for each in self._signature.parameters.values())
        return TaskSpec(
            replace(options, params=self._names),
            least_args=sum(each.default is each.empty for each in self._positional),
            most_args=None if takes_any else len(self._positional),
            arg_types=tuple(_type_name(each.annotation) for each in self._declared),
        )

    def bind(self, task: str, args: Sequence[Any], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        try:
            return self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise BadInput(f"Wrong arguments for '{task}': {error}.") from None

    def caller(self, enqueued_names: tuple[str, ...]) -> Callable[..., Any]:
        """The function, for jobs that were enqueued when its positional parameters had these names.

        A parameter that was renamed keeps its place. One that has moved is given its argument by name.
        """
        if enqueued_names == self._names:
            return self._function
        places = {name: place for place, name in enumerate(self._names)}
        moved = [place for place, name in enumerate(enqueued_names) if places.get(name, place) != place]
        if not moved:
            return self._function

        def call_by_name(*args: Any, **kwargs: Any) -> Any:
            first = next(place for place, name in enumerate(enqueued_names) if places.get(name) != place)
            if len(args) > len(enqueued_names):
                raise TypeError(
                    f"the parameters have moved since this job was enqueued with {enqueued_names}"
                )
            named = dict(zip(enqueued_names[first:], args[first:], strict=False))
            return self._function(*args[:first], **named, **kwargs)

        return call_by_name


def module_of(function: Callable[..., Any]) -> str | None:
    """As a worker would import it, even if it is running as a script. None where that cannot be known."""
    name = getattr(function, "__module__", None)
    if name not in ("__main__", "__mp_main__"):
        return name
    script = sys.modules.get(name)
    if spec := getattr(script, "__spec__", None):
        return str(spec.name)
    file = Path(getattr(script, "__file__", ""))
    return dotted_name(file.absolute()) if file.suffix == ".py" else None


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


def _type_name(annotation: object) -> str:
    spelled = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    found = re.fullmatch(
        r"(?:optional\[)?(int|float|bool|list|dict)(?:\[.*\])?(?:\]| \| none)?",
        spelled.lower().replace("typing.", ""),
    )
    return found[1] if found else ""

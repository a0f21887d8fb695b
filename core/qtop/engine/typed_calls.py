"""Applies a function's annotations to its arguments and its result."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, Literal

from qtop.engine.annotations import Annotation, annotation_of
from qtop.engine.functions import Parameters
from qtop.errors import BadInput
from qtop.text import cut

Direction = Literal["to_json", "from_json"]
_ANY_POSITIONAL, _ANY_KEYWORD = "*", "**"
_LONGEST_REASON = 300


class Types:
    """Annotations are read at first use, when the names in them have been defined."""

    def __init__(self, task: str, function: Callable[..., Any], parameters: Parameters) -> None:
        self._task, self._function, self._parameters = task, function, parameters
        self._positional = parameters.declared_positional

    @cached_property
    def by_name(self) -> dict[str, Annotation]:
        found = {}
        for each in self._parameters.declared.parameters.values():
            if annotation := self._annotation(each.annotation, may_be_none=each.default is None):
                stars = {each.VAR_POSITIONAL: _ANY_POSITIONAL, each.VAR_KEYWORD: _ANY_KEYWORD}
                found[stars.get(each.kind, each.name)] = annotation  # type: ignore[call-overload]
        return found

    @cached_property
    def plain_types(self) -> tuple[type | None, ...]:
        """Positional arguments of just these types need no conversion, which is the usual case."""
        return tuple(getattr(self.by_name.get(each.name), "plain_type", None) for each in self._positional)

    @property
    def kinds(self) -> tuple[str, ...]:
        """For `TaskSpec.arg_types`."""
        return tuple(getattr(self.by_name.get(each.name), "kind", "") for each in self._positional)

    def leaves_as_given(self, args: Sequence[Any]) -> bool:
        return not self.by_name or tuple(map(type, args)) == self.plain_types

    def to_json(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        if not self.by_name or (not kwargs and self.leaves_as_given(args)):
            return list(args), kwargs
        return self._converted(args, kwargs, "to_json")

    def many_to_json(self, calls: list[Sequence[Any]]) -> list[list[Any]]:
        """Column by column, which is several times quicker."""
        if not self.by_name or (
            set(map(len, calls)) == {len(self.plain_types)}
            and all(
                set(map(type, map(itemgetter(at), calls))) == {kind}
                for at, kind in enumerate(self.plain_types)
            )
        ):
            return list(map(list, calls))
        return [self.to_json(args, {})[0] for args in calls]

    def taking_json(self) -> Callable[..., Any]:
        """The function, for arguments as they are stored."""
        function, plain_types = self._function, self.plain_types

        def convert_and_call(*args: Any, **kwargs: Any) -> Any:
            if not kwargs and tuple(map(type, args)) == plain_types:
                return function(*args)
            typed_args, typed_kwargs = self._converted(args, kwargs, "from_json")
            return function(*typed_args, **typed_kwargs)

        return convert_and_call if self.by_name else function

    def result_to_json(self, value: Any) -> Any:
        return self._one("The result", self._returns, value, "to_json")

    def result_from_json(self, value: Any) -> Any:
        return self._one("The result", self._returns, value, "from_json")

    @cached_property
    def _returns(self) -> Annotation | None:
        return self._annotation(self._parameters.declared.return_annotation)

    def _annotation(self, written: Any, *, may_be_none: bool = False) -> Annotation | None:
        if written is inspect.Parameter.empty:
            return None
        return annotation_of(written, inspect.unwrap(self._function), may_be_none=may_be_none)

    def _converted(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], direction: Direction
    ) -> tuple[list[Any], dict[str, Any]]:
        names, by_name = self._parameters.names_for(args, kwargs), self.by_name
        if self._positional and not names:
            positional = list(args)
        else:
            padded = [*names, *[_ANY_POSITIONAL] * (len(args) - len(names))]
            positional = [
                self._one(f"The argument '{name}'", by_name.get(name), value, direction)
                for name, value in zip(padded, args, strict=False)
            ]
        declared = self._parameters.declared.parameters
        keywords = {
            name: self._one(
                f"The argument '{name}'",
                by_name.get(name if name in declared else _ANY_KEYWORD),
                value,
                direction,
            )
            for name, value in kwargs.items()
        }
        return positional, keywords

    def _one(self, subject: str, annotation: Annotation | None, value: Any, direction: Direction) -> Any:
        try:
            return getattr(annotation, direction)(value) if annotation else value
        except Exception as error:  # A class's own validation or `==` may raise anything.
            is_worded = isinstance(error, TypeError | ValueError)
            reason = cut(str(error) if is_worded else f"{type(error).__name__}: {error}", _LONGEST_REASON)
            raise BadInput(f"{subject} of '{self._task}' does not fit its annotation: {reason}.") from None

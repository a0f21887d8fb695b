"""A request that has passed the token check, and the parsing of its query and body."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from qtop.actions import Outcome
from qtop.errors import BadInput, suggestion
from qtop.monitor import Monitor
from qtop.server.access import Caller
from qtop.server.shared_poll import SharedPoll
from qtop.sources.remote.protocol import LARGEST_PAGE
from qtop.text import clean

T = TypeVar("T")
S = TypeVar("S", bound=Struct)

PageSize = Annotated[int, Meta(ge=1, le=LARGEST_PAGE)]


class ApiRequest(Struct):
    monitor: Monitor
    poll: SharedPoll
    caller: Caller
    path_id: str
    parameters: list[tuple[str, str]]
    raw_body: bytes

    def query(self, shape: type[S]) -> S:
        """The query string. A field that defaults to a tuple may be repeated."""
        defaults = {field.name: field.default for field in msgspec.structs.fields(shape)}
        values: dict[str, Any] = {}
        for name, value in self.parameters:
            if name not in defaults:
                # Ignoring a misspelt filter would widen what an action then touches.
                raise BadInput(f"Unknown parameter '{clean(name, 60)}'.{suggestion(name, defaults)}")
            if name in values and defaults[name] != ():
                raise BadInput(f"The parameter '{name}' may be given only once.")
            values[name] = (*values.get(name, ()), value) if defaults[name] == () else value
        try:
            return msgspec.convert(values, shape, strict=False)
        except msgspec.ValidationError as error:
            raise BadInput(f"The query is not valid: {_reason(error)}.") from None

    def refuse_query(self) -> None:
        """So that, say, ?dry_run=1 is not ignored while the change is carried out."""
        self.query(Struct)

    def body(self, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(self.raw_body or b"{}", type=shape)
        except msgspec.ValidationError as error:
            raise BadInput(f"The body is not valid: {_reason(error)}.") from None
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise BadInput(f"The body is not valid JSON: {_reason(error)}.") from None

    def perform(self, action: str, ids: Sequence[str] = (), actor: str | None = None) -> Outcome:
        plan = self.monitor.plan(action, ids)
        return self.monitor.perform(plan, actor=self.caller.actor(actor))


def _reason(error: Exception) -> str:
    return clean(str(error).replace("`", "").replace("$.", ""), 200)

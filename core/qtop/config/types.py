"""The kinds of value that a setting can take. Each description tells readers which spellings to accept."""

import re
from typing import Annotated

from msgspec import Meta

from qtop.errors import BadInput, TooLarge
from qtop.text import cut

LONGEST_NAME = 255

Duration = Annotated[float, Meta(description="duration")]
Period = Annotated[float, Meta(description="duration", gt=0)]
FilePath = Annotated[str, Meta(description="path")]
TargetText = Annotated[str, Meta(description="target")]
Secret = Annotated[str, Meta(description="secret", min_length=1)]
Name = Annotated[str, Meta(description="name")]
Words = Annotated[list[str], Meta(description="words")]
Requests = Annotated[tuple[str, ...], Meta(description="requests")]  # Each as `qtop queue` takes it.
Rate = Annotated[str, Meta(description="rate")]
Cron = Annotated[str, Meta(description="cron")]
Timezone = Annotated[str, Meta(description="timezone")]
Variables = Annotated[dict[str, str], Meta(description="variables")]
Count = Annotated[int, Meta(ge=0, le=1_000_000)]
Threshold = Annotated[int, Meta(ge=1)]


def checked_name(name: object, kind: str) -> str:
    """The name of a task, queue, lock or worker."""
    if not isinstance(name, str) or not name.strip() or re.search("[\0\ud800-\udfff]", name):
        raise BadInput(f"{cut(repr(name), 60)} is not a {kind} name: it must be text, and not empty.")
    if len(name) > LONGEST_NAME:
        raise TooLarge(f"The {kind} name '{cut(name, 30)}' is longer than {LONGEST_NAME} characters.")
    return name

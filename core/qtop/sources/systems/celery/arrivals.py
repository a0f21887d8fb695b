"""When the tasks in one list arrived, from its ends at each look. Messages bear no time."""

from hashlib import blake2b
from typing import Annotated, Self

from msgspec import Meta, Struct

_MOST_MARKS = 128


class Mark(Struct, array_like=True):
    at: float
    arrived: int  # This many had joined the list by then.


class Arrivals(Struct):
    """It is saved, so it names messages only by their digests."""

    size: int
    oldest: str
    newest: str
    marks: Annotated[list[Mark], Meta(min_length=1)]  # From the earliest by which the oldest had arrived.
    undated: int  # The first so many arrived at a time that is not known.

    @classmethod
    def first(cls, size: int, oldest: str, newest: str, now: float, *, is_new: bool) -> Self:
        return cls(size, oldest, newest, [Mark(now, size)], 0 if is_new else size)

    @property
    def left(self) -> int:
        return self.marks[-1].arrived - self.size

    def following(self, size: int, oldest: str, newest: str, now: float, joined: int) -> "Arrivals":
        marks = [*self.marks, Mark(now, self.marks[-1].arrived + joined)] if joined else self.marks
        left = marks[-1].arrived - size
        marks = [mark for mark in marks[:-1] if mark.arrived > left] + marks[-1:]
        if len(marks) > _MOST_MARKS:
            marks = marks[:-1:2] + marks[-1:]
        return Arrivals(size, oldest, newest, marks, self.undated)

    def arrived_by(self, place: int) -> float:
        """Of the task with so many ahead of it."""
        number = self.left + place
        return next((mark.at for mark in self.marks if mark.arrived > number), self.marks[-1].at)


def digest(message: str) -> str:
    return blake2b(message.encode(errors="replace"), digest_size=8).hexdigest()

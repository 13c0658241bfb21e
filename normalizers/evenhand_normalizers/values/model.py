"""The kinds of value, and the relations between two values."""

from typing import Literal, NamedTuple

Relation = Literal["same", "close", "different", "unknown"]
"""`close` values can both be true: one is the other rounded, shortened or made more specific."""

Hedge = Literal["", "about", "over", "under"]


class Unit(NamedTuple):
    """`amount * factor + offset` is in the dimension's base unit. Currencies never convert."""

    dimension: str
    factor: float = 1.0
    offset: float = 0.0
    currency: str = ""


class Quantity(NamedTuple):
    """A number or a range, in its written unit. `step` is the place of its last written digit."""

    low: float
    high: float
    step: float = 1.0
    unit: Unit | None = None
    per: str = ""
    hedge: Hedge = ""
    other: float | None = None
    """The second reading of 1,240 or 1.240, whose separator depends on the language."""
    year: bool = False
    """Written as a year would be. It may still be a count."""
    ordinal: bool = False


class Date(NamedTuple):
    """A part that was not written is 0. `swappable` is for 3/4/2025, which reads both ways."""

    year: int
    month: int
    day: int
    swappable: bool = False


class Time(NamedTuple):
    """Seconds since midnight. `settled` is false for 6:30, which may be in the evening."""

    seconds: int
    settled: bool
    zone: str = ""


class Code(NamedTuple):
    """A score, version, phone number or other run of digits that is no amount, one group an item."""

    groups: tuple[str, ...]


Value = Quantity | Date | Time | Code


class Mention(NamedTuple):
    """A typed value at `start:end` of a text."""

    start: int
    end: int
    value: Value

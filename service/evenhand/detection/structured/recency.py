"""Select the side of a conflict that replaces the others, from chunk dates and versioned file names."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from evenhand.detection.conflict import ConflictSide
from evenhand.detection.structured.terms import split_terms
from evenhand.extraction.chunk import EvidenceChunk
from evenhand_normalizers.values import Date, Quantity, scan

_MAX_METADATA_LENGTH = 500

_YEAR = r"(?:19[5-9]|20[0-4])\d"
_MONTH, _DAY = r"(?:0[1-9]|1[0-2])", r"(?:[0-2]\d|3[01])"
_ISO_DATE = re.compile(rf"(?<!\d)({_YEAR})(?:[-_./]?({_MONTH})(?:[-_./]?({_DAY}))?)?(?!\d)")
# A bare number, as in doc2.md or section-3.1.md, is a position and not a version.
_VERSION = re.compile(r"(?<![a-z])v\.?(\d{1,9}(?:[._]\d{1,9}){0,3})|(?<=/)(\d{1,9}(?:\.\d{1,9}){1,3})(?=/)")
_URL_FRAGMENT = re.compile(r"#.*")
_EXTENSION = re.compile(r"\.[a-z]{2,5}$")


class _Revision(NamedTuple):
    """Revisions are comparable only within one `series`."""

    series: tuple[str, ...]
    numbers: tuple[int, ...]

    def is_later_than(self, other: "_Revision") -> bool:
        # 2024 is neither earlier nor later than May 2024.
        precision = min(len(self.numbers), len(other.numbers))
        return self.series == other.series and self.numbers[:precision] > other.numbers[:precision]


def find_current_side(sides: Sequence[ConflictSide], chunks: Sequence[EvidenceChunk]) -> int | None:
    """Return the index of the side that has a chunk later than every chunk of the other sides.

    Chunks are ordered by `date`, and by a year or version in an otherwise equal `source` or `title`. Return None if
    no ordering selects a side, or if two orderings select different sides.
    """
    if not any(chunk.date or chunk.source or chunk.title for chunk in chunks):
        return None
    orderings: list[Callable[[EvidenceChunk], _Revision | None]] = [
        lambda chunk: _parse_date(chunk.date),
        lambda chunk: _parse_file_name(chunk.source),
        lambda chunk: _parse_file_name(chunk.title),
    ]
    selected = {
        _find_latest_side([{get_revision(chunks[index]) for index in side.evidence} for side in sides])
        for get_revision in orderings
    } - {None}
    return selected.pop() if len(selected) == 1 else None


def _find_latest_side(revisions_by_side: Sequence[set[_Revision | None]]) -> int | None:
    for side_index, revisions in enumerate(revisions_by_side):
        others = set().union(*revisions_by_side[:side_index], *revisions_by_side[side_index + 1 :])
        latest = max(filter(None, revisions), key=lambda revision: revision.numbers, default=None)
        if latest and others and all(other and latest.is_later_than(other) for other in others):
            return side_index
    return None


def _parse_date(text: str) -> _Revision | None:
    text = text[:_MAX_METADATA_LENGTH].strip()
    if match := _ISO_DATE.match(text):
        return _Revision((), tuple(int(part) for part in match.groups() if part))
    for _, _, value in scan(text):
        if isinstance(value, Date) and value.year >= 100:
            parts = (value.year,) if value.swappable else (value.year, value.month, value.day)
            return _Revision((), tuple(filter(None, parts)))
        if isinstance(value, Quantity) and value.year:
            return _Revision((), (int(value.low),))
    return None


def split_file_name(name: str) -> tuple[str, list[int], list[int]]:
    """Return `name` without its extension, dates and versions, then the parts of those dates and of those versions."""
    name = _EXTENSION.sub("", _URL_FRAGMENT.sub("", name[:_MAX_METADATA_LENGTH].casefold()))
    dates = [int(part) for match in _ISO_DATE.finditer(name) for part in match.groups() if part]
    name = _ISO_DATE.sub(" ", name)
    versions = [int(part) for match in _VERSION.finditer(name) for part in re.findall(r"\d+", match[0])]
    return _VERSION.sub(" ", name), dates, versions


def _parse_file_name(name: str) -> _Revision | None:
    stem, dates, versions = split_file_name(name)
    if versions:
        # Unlike a date, a version has an exact order: v2.1 is later than v2.
        versions += [0] * (4 - len(versions))
    series = (*split_terms(stem), "date" if dates else "version")
    return _Revision(series, (*dates, *versions)) if dates or versions else None

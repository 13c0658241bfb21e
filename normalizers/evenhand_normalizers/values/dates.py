"""Dates and clock times: reading them in running text, and comparing them."""

import re
from importlib.resources import files

from .model import Date, Mention, Relation, Time

_LINES = files(__package__).joinpath("months.txt").read_text(encoding="utf-8").splitlines()[1:]
MONTHS = {name: number for number, line in enumerate(_LINES, 1) for name in line.split()}

_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)(?!\d)(?:T\d\d:[\d:.]+(?:Z|[+-]\d\d:?\d\d)?)?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|(?<=/)\d\d)(?!\d)")
_EAST_ASIAN = re.compile(r"(\d{4}) ?[年년] ?(\d\d?) ?[月월](?: ?(\d\d?) ?[日일])?")
_DAY = r"(\d\d?)(?:st|nd|rd|th|er|º)?"
_DAY_MONTH = re.compile(
    rf"{_DAY}\.?[\s-](?:of |de )?([^\s\d.,;:()/-]{{3,14}})(?:\.?(?: ?,)?[\s-](?:del? )?(\d{{3,4}})\b)?"
)
_YEAR_MONTH_DAY = re.compile(r"(\d{4})\.? ([^\W\d]{3,14}) (\d\d?)\b")
_AFTER_MONTH = re.compile(rf"(\d{{4}})\b|{_DAY}\b(?![.,:]\d{{1,3}}\b)(?:(?: ?,\s?|\s)(\d{{4}})\b)?")
_MONTH_BEFORE = re.compile(r"\b([^\W\d]{3,14})(?:\.| ?,| of| de| the)?\s$")

_VERB = re.compile(r"(?:may|march) [a-z]")
_CLOCK = re.compile(
    r"""(?P<hour>\d\d?) (?: [:.h時时点](?P<minute>[0-5]\d)分? (?: :(?P<second>[0-5]\d) )? )? (?![\d:]|[.,]\d)
        (?: \s? (?P<half>[ap]) (?:m\b|\.m\b\.?) | \s(?P<word>o['’]clock|Uhr) )?
        (?: \s (?P<zone>(?-i:UTC|GMT|[A-Z]{1,3}T))\b )?""",
    re.VERBOSE | re.IGNORECASE,
)


def parse_date_at(text: str, position: int) -> Mention | None:
    """Return the date whose first digit is at `position`. It starts earlier when the month comes first."""
    match = _DAY_MONTH.match(text, position)
    # Without a year, "5 may be" and "3 march on" are no dates.
    if match and (month := MONTHS.get(match[2].lower())) and (match[3] or not _VERB.match(text, match.start(2))):
        return _validate_date(position, match.end(), Date(int(match[3] or 0), month, int(match[1])))
    if match := _YEAR_FIRST.match(text, position):
        return _validate_date(position, match.end(), Date(int(match[1]), int(match[3]), int(match[4])))
    if match := _YEAR_LAST.match(text, position):
        day, month, year = int(match[1]), int(match[3]), int(match[4])
        if month > 12:
            day, month = month, day
        return _validate_date(position, match.end(), Date(year, month, day, swappable=day <= 12 and match[2] != "."))
    if match := _EAST_ASIAN.match(text, position):
        return _validate_date(position, match.end(), Date(int(match[1]), int(match[2]), int(match[3] or 0)))
    if (match := _YEAR_MONTH_DAY.match(text, position)) and (month := MONTHS.get(match[2].lower())):
        return _validate_date(position, match.end(), Date(int(match[1]), month, int(match[3])))
    return _parse_month_first_date(text, position)


def _parse_month_first_date(text: str, position: int) -> Mention | None:
    before = _MONTH_BEFORE.search(text, max(0, position - 20), position)
    if before and (month := MONTHS.get(before[1].lower())) and (match := _AFTER_MONTH.match(text, position)):
        year = int(match[1] or match[3] or 0)
        if year or not before[1].islower():
            return _validate_date(before.start(), match.end(), Date(year, month, int(match[2] or 0)))
    return None


def _validate_date(start: int, end: int, date: Date) -> Mention | None:
    return Mention(start, end, date) if 1 <= date.month <= 12 and date.day <= 31 else None


def parse_time_at(text: str, position: int) -> Mention | None:
    match = _CLOCK.match(text, position)
    if not match:
        return None
    marked = match["half"] or match["word"] or (match["minute"] and text[match.end("hour")] != ".")
    hour = int(match["hour"])
    if not marked or hour > (12 if match["half"] else 24):
        return None
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] in "pP" else 0)
    settled = bool(match["half"]) or hour > 12 or match["hour"].startswith("0")
    seconds = hour % 24 * 3600 + int(match["minute"] or 0) * 60 + int(match["second"] or 0)
    return Mention(position, match.end(), Time(seconds, settled, match["zone"] or ""))


def relate_dates(a: Date, b: Date) -> Relation:
    relation = _relate_parts(a, b)
    if relation == "different" and (a.swappable or b.swappable):
        swapped = _relate_parts(Date(a.year, a.day, a.month), b), _relate_parts(a, Date(b.year, b.day, b.month))
        if a.swappable and b.swappable:
            return "unknown" if "same" in swapped else "different"
        return swapped[0] if a.swappable else swapped[1]
    return relation


def _relate_parts(a: Date, b: Date) -> Relation:
    years = (a.year % 100, b.year % 100) if 0 < min(a.year, b.year) < 100 else (a.year, b.year)
    pairs = (years, (a.month, b.month), (a.day, b.day))
    if any(x and y and x != y for x, y in pairs):
        return "different"
    if all(x == y for x, y in pairs):
        return "same"
    return "close" if any(x and y for x, y in pairs) else "unknown"


def relate_times(a: Time, b: Time) -> Relation:
    if a.zone and b.zone and a.zone != b.zone:
        return "unknown"
    gap = abs(a.seconds - b.seconds)
    if gap == 0 or (gap == 12 * 3600 and not (a.settled and b.settled)):
        return "same"
    return "close" if gap < 60 and 0 in (a.seconds % 60, b.seconds % 60) else "different"

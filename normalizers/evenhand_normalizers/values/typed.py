"""Finding typed values in text, and comparing two of them."""

import re
from collections.abc import Iterator

from .amounts import relate_quantities
from .dates import parse_date_at, parse_time_at, relate_dates, relate_times
from .model import Code, Date, Mention, Quantity, Relation, Time, Value
from .numbers import CARDINALS, ORDINALS, parse_quantity_at
from .units import UNSPACED

MAX_VALUE_LENGTH = 200

_NUMBER_WORDS = "|".join([*CARDINALS, *ORDINALS, "noon", "midnight"])
_START = re.compile(rf"\d+|(?<![\w.])\.\d|\b(?=[efmnostz])(?:{_NUMBER_WORDS})\b", re.IGNORECASE)
_LETTER = rf"[^\W\d{UNSPACED}]"
_INSIDE_NAME = re.compile(rf"(?<={_LETTER})|(?<={_LETTER}-)(?=\d)")
_REST_OF_NAME = re.compile(rf"(?:[^\W{UNSPACED}]|[.-](?=\d))*")
_TOUCHING_LETTER = re.compile(_LETTER)
_CODE = re.compile(r"\d+(?:[-–:/]\d+){1,8}(?![.,]?\d)|\d+(?:\.\d+){2,8}|0\d+(?: \d{2,}){0,6}|\d{14,}")
_ASIDE = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")


def scan(text: str) -> Iterator[Mention]:
    """Return every number, amount, date, time and code in a text, in order. The 40 of VX-40 is none."""
    position = 0
    while start := _START.search(text, position):
        mention = None if _INSIDE_NAME.match(text, start.start()) else _parse_value_at(text, start.start(), start[0])
        if mention and not _TOUCHING_LETTER.match(text, mention.end):
            yield mention if mention.start >= position else mention._replace(start=start.start())
            position = mention.end
        else:
            rest = _REST_OF_NAME.match(text, start.end())
            position = rest.end() if rest else start.end()


def _parse_value_at(text: str, position: int, first: str) -> Mention | None:
    if first.lower() in ("noon", "midnight"):
        return Mention(position, position + len(first), Time(43200 if len(first) == 4 else 0, True))
    if not first.isdecimal():
        return parse_quantity_at(text, position)
    if len(first) <= 4 and (mention := parse_date_at(text, position) or parse_time_at(text, position)):
        return mention
    mention = parse_quantity_at(text, position)
    code = _CODE.match(text, position)
    if not code or len(code[0]) <= 2:
        return mention
    if mention and (mention.end > code.end() or (mention.end == code.end() and not _is_code(first))):
        return mention
    return Mention(position, code.end(), Code(tuple(re.findall(r"\d+", code[0]))))


def _is_code(digits: str) -> bool:
    return digits[0] == "0" or len(digits) > 13


def parse_value(text: str) -> tuple[Value, str] | None:
    """Return a cell's typed value and the words after it: "310 passengers (2014)" gives 310 and "passengers"."""
    if len(text) > MAX_VALUE_LENGTH:
        return None
    if text.isdecimal() and len(text) < 10 and text[0] != "0":
        return Quantity(int(text), int(text), year=1000 <= int(text) <= 2100), ""
    text = " ".join((_ASIDE.sub(" ", text).strip() or text.strip("()[]")).split())
    mentions = list(scan(text))
    if len(mentions) != 1:
        return None
    start, end, value = mentions[0]
    before, after = text[:start].strip(" +#").lower(), text[end:].strip(" .*")
    if before not in _LEAD_INS or len(after.split()) > 3 or any(map(str.isdigit, after)) or after[:1] in (",", ";"):
        return None
    return None if _is_part_of_name(value, after, is_spelled_out=text[start].isalpha()) else (value, after)


def _is_part_of_name(value: Value, after: str, *, is_spelled_out: bool) -> bool:
    """Return True for "Seven Sisters", "3 Doors Down" and "First baseman"."""
    if not isinstance(value, Quantity):
        return isinstance(value, Date) and after[:1].isupper()
    if not value.unit and after[:1].isupper() and (len(after) > 3 or after.istitle()):
        return True
    return value.ordinal and is_spelled_out and after not in ("", "place")


_LEAD_INS = frozenset(
    ["", "in", "on", "at", "the", "on the", "in the", "up to", "within", "between", "from", "since", "every", "no."]
)


def relate_values(a: Value, b: Value) -> Relation:
    if isinstance(a, Quantity) and isinstance(b, Quantity):
        return relate_quantities(a, b)
    if isinstance(a, Date) and isinstance(b, Date):
        return relate_dates(a, b)
    if isinstance(a, Time) and isinstance(b, Time):
        return relate_times(a, b)
    if isinstance(a, Code) and isinstance(b, Code):
        return _relate_codes(a, b)
    return _relate_mixed(a, b) or _relate_mixed(b, a) or "unknown"


def _relate_codes(a: Code, b: Code) -> Relation:
    short, long = sorted(("".join(a.groups), "".join(b.groups)), key=len)
    if a == b or (short == long and len(short) > 6):
        return "same"
    # A score from the other team's view, or a phone number without its country code.
    if a.groups == b.groups[::-1] or (len(short) > 6 and long.endswith(short.lstrip("0"))):
        return "close"
    return "different" if len(a.groups) == len(b.groups) or len(short) == len(long) else "unknown"


def _relate_mixed(a: Value, b: Value) -> Relation | None:
    if not isinstance(b, Quantity) or b.unit:
        return None
    if isinstance(a, Date) and a.year >= 100 and b.year:
        relation = relate_quantities(Quantity(a.year, a.year, year=True), b)
        return "close" if relation == "same" else relation
    if isinstance(a, Code) and b.step == 1 and not b.year:
        # 2-3 was read as a range and 3-2 as a score; 10115 as a number and 01067 as a code.
        ends = (b.low,) if b.low == b.high else (b.low, b.high)
        code = Code(tuple(f"{end:.0f}" for end in ends))
        if len(code.groups) == len(a.groups):
            return _relate_codes(Code(tuple(group.lstrip("0") or "0" for group in a.groups)), code)
    return None

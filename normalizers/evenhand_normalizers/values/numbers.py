"""Reading an amount in running text: digits or words, with its scale, unit, range and hedge."""

import re
from typing import NamedTuple

from .model import Hedge, Mention, Quantity, Unit
from .units import UNITS, parse_unit_at

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
CARDINALS = {word: n for n, word in enumerate(_SMALL.split())} | {w: 10 * n for n, w in enumerate(_TENS.split(), 2)}
ORDINALS = {word: n for n, word in enumerate(_ORDINALS.split(), 1)}

_SCALE_NAMES = {
    1e2: "hundred",
    1e3: "thousand thousands tausend тыс тысяч",
    1e4: "万 萬 만",
    1e5: "lakh",
    1e6: "million millions mn mio millionen millones millón milioni milhões miljoen млн миллиона миллионов",
    1e7: "crore",
    1e8: "亿 億 억",
    1e9: "billion billions bn mrd milliarde milliarden milliard milliards млрд",
    1e12: "trillion tn",
}
SCALES = {name: scale for scale, names in _SCALE_NAMES.items() for name in names.split()}
_LETTER_SCALES = {"k": 1e3, "m": 1e6, "b": 1e9}

_HEDGE_NAMES: dict[Hedge, str] = {
    "about": "about, around, roughly, approximately, approx., approx, nearly, almost, some, circa, ca., c., ~, ≈, "
    "estimated, estimated at, close to, just over, just under, etwa, rund, knapp, ungefähr, environ, près de, unos, "
    "unas, cerca de, alrededor de, aproximadamente, ongeveer, около, примерно, почти, 约, 約, 약",
    "over": "over, more than, above, at least, upwards of, in excess of, exceeds, exceeding, >, ≥, über, mehr als, "
    "plus de, más de, mais de, oltre, более, свыше, 超过",
    "under": "under, less than, fewer than, below, <, ≤, weniger als, moins de, menos de, менее",
}
_HEDGES = {name: hedge for hedge, names in _HEDGE_NAMES.items() for name in names.split(", ")}

_DIGITS = re.compile(
    r"""(?P<grouped>[1-9]\d{0,2} (?: (?P<mark>[,.'’ \xa0\u202f\u2009٬])\d{3} (?:(?P=mark)\d{3}){0,6}
                                   | (?:,\d\d){1,6},\d{3} ))  # 12,34,567 in India
            (?!\d) (?: (?!(?P=mark))[.,٫](?P<tail>\d{1,20}) )?
      | (?P<whole>\d{1,30}|(?=\.\d)) (?: [.,٫](?P<fraction>\d{1,20}) )?""",
    re.VERBOSE,
)
_NEXT_WORD = re.compile(r"[ \xa0-]?([万萬亿億만억]|[^\W\d_]+)")
_FRACTION = re.compile(r" ?([½¼¾])| and a half")
_INCHES = re.compile(r"""['’′] ?(\d\d?)(?:["”″]|'')""")
_ORDINAL_END = re.compile(r"(?:st|nd|rd|th)\b")
_ERA = re.compile(r" ?(?:(BCE?|B\.C\.)|AD|CE)(?!\w)|(['’]?s)\b", re.IGNORECASE)
_RANGE = re.compile(r" ?(?:--|[-–—~]) ?[$€£]?(?=\d)| (?:to|bis|(and)) [$€£]?(?=\w)")
_PER = re.compile(r"(?: ?/ ?| per | an? (?=day|week|month|year|hour|night)| each (?=day|week|month|year))([^\W\d_]+)")
_OUT_OF = re.compile(r"(?: stars?)?(?: out of |/)(5|10|100|five|ten)\b")
_CURRENCY_BEFORE = re.compile(r"(?:\b[A-Z]{1,2}\$|[$€£¥￥₹₽₩]|\b[A-Z]{3}) ?$")
_SPACES = re.compile(r"\W")


class _ParsedNumber(NamedTuple):
    amount: float
    step: float
    other: float | None
    end: int


def parse_quantity_at(text: str, position: int) -> Mention | None:
    """Return the amount whose first digit or word is at `position`. A sign, currency or hedge may start it earlier."""
    number = _parse_number_at(text, position)
    if not number:
        word = _NEXT_WORD.match(text, position)
        rank = ORDINALS.get(word[1].lower()) if word else None
        return Mention(position, word.end(), Quantity(rank, rank, ordinal=True)) if word and rank else None
    if suffix := _ORDINAL_END.match(text, number.end):
        return Mention(position, suffix.end(), Quantity(number.amount, number.amount, ordinal=True))
    start, currency = _find_currency_before(text, position)
    if start and text[start - 1] in "-−" and not text[max(0, start - 2) : start - 1].strip("(:= \n"):
        start, number = start - 1, number._replace(amount=-number.amount, other=None)
    quantity, end = _parse_scale_and_unit(text, position, number, currency)
    quantity, end = _extend_to_range(text, start, end, quantity, currency)
    if per := _PER.match(text, end):
        quantity, end = _apply_denominator(quantity, per[1]), per.end()
    elif not quantity.unit and (scale := _OUT_OF.match(text, end)):
        quantity, end = quantity._replace(per=str(CARDINALS.get(scale[1], scale[1]))), scale.end()
    start, hedge = _find_hedge_before(text, start)
    if text[end : end + 1] == "+":
        hedge, end = "over", end + 1
    return Mention(start, end, quantity._replace(hedge=hedge) if hedge else quantity)


def _apply_denominator(quantity: Quantity, name: str) -> Quantity:
    below = UNITS.get("year" if name.lower() == "annum" else name.lower())
    above = quantity.unit
    if above and below and (above.dimension, below.dimension) == ("length", "duration"):
        return quantity._replace(unit=Unit("speed", above.factor / below.factor))
    return quantity._replace(per=f"{below.dimension} {below.factor:g}" if below else name.lower().removesuffix("s"))


def _parse_number_at(text: str, position: int) -> _ParsedNumber | None:
    match = _DIGITS.match(text, position)
    if not match:
        return _parse_number_words_at(text, position)
    decimals = match["tail"] or match["fraction"] or ""
    amount = float(f"{_SPACES.sub('', match['grouped'] or match['whole'] or '0')}.{decimals or 0}")
    if match["mark"] in (",", ".") and not decimals and amount < 1e6:
        if match["mark"] == ".":
            return _ParsedNumber(amount / 1000, 0.001, amount, match.end())
        return _ParsedNumber(amount, 1, amount / 1000, match.end())
    return _ParsedNumber(amount, 10.0 ** -len(decimals), None, match.end())


def _parse_number_words_at(text: str, position: int) -> _ParsedNumber | None:
    """Read "three hundred and forty". A last "million" is left to be read as the scale."""
    total, group, end, limit = 0, 0, position, 100
    while match := _NEXT_WORD.match(text, position):
        word, position = match[1].lower(), match.end()
        if word in CARDINALS and CARDINALS[word] < limit:
            group += CARDINALS[word]
            limit = 10 if CARDINALS[word] >= 20 else 0
        elif word == "hundred" and 0 < group < 100:
            group, limit = group * 100, 100
        elif word == "thousand" and group and not total:
            total, group, limit = group * 1000, 0, 100
        elif word == "and" and limit == 100 and total + group:
            continue
        else:
            break
        end = position
    return _ParsedNumber(total + group, 1, None, end) if limit != 100 or total + group else None


def _parse_scale_and_unit(
    text: str, position: int, number: _ParsedNumber, currency: Unit | None
) -> tuple[Quantity, int]:
    """Return `number` with the scale and the unit that follow it, and the offset where they end."""
    digits_end = number.end
    may_be_year = digits_end - position <= 4 and text[position:digits_end].isdecimal() and not currency
    if may_be_year and (era := _parse_era(text, number)):
        return era
    if fraction := _FRACTION.match(text, digits_end):
        number = _ParsedNumber(
            number.amount + {"¼": 0.25, "¾": 0.75}.get(fraction[1], 0.5), 0.1, number.other, fraction.end()
        )
    (amount, step, other, end), unit = _parse_unit(text, _parse_scale(text, number, currency), currency)
    is_year = may_be_year and end == digits_end and 1000 <= amount <= 2100
    return Quantity(amount, amount, step, unit, other=other, year=is_year), end


def _parse_era(text: str, number: _ParsedNumber) -> tuple[Quantity, int] | None:
    """Parse a year with an era ("44 BC"), a decade or a century ("1960s")."""
    era, amount = _ERA.match(text, number.end), number.amount
    if era and not era[2]:
        year = -amount if era[1] else amount
        return Quantity(year, year, year=True), era.end()
    if era and amount >= 1000 and amount % 10 == 0:
        return Quantity(amount, amount + (9 if amount % 100 else 99), year=True), era.end()
    return None


def _parse_scale(text: str, number: _ParsedNumber, currency: Unit | None) -> _ParsedNumber:
    word = _NEXT_WORD.match(text, number.end)
    if not word:
        return number
    name = word[1].lower()
    scale = SCALES.get(name)
    if word.start(1) == number.end and name in _LETTER_SCALES and (currency or word[1] in ("k", "M")):
        scale = _LETTER_SCALES[name]
    if not scale:
        return number
    scaled = _ParsedNumber(
        number.amount * scale, number.step * scale, number.other and number.other * scale, word.end()
    )
    if name in "万萬亿億만억" and (rest := _DIGITS.match(text, scaled.end)) and rest[0].isdecimal():
        return scaled._replace(amount=scaled.amount + int(rest[0]), step=1, end=rest.end())
    return scaled


def _parse_unit(text: str, number: _ParsedNumber, currency: Unit | None) -> tuple[_ParsedNumber, Unit | None]:
    if inches := _INCHES.match(text, number.end):
        return number._replace(amount=number.amount * 12 + int(inches[1]), end=inches.end()), UNITS["inch"]
    found = parse_unit_at(text, number.end)
    if not found or (currency and found[0].dimension != "money"):
        return number, currency
    unit, end = found
    # 5 ft 11 in, 2 hours 30 minutes
    if text[end : end + 1] in (" ", "") and (minor := _parse_number_at(text, end + 1)):
        smaller = parse_unit_at(text, minor.end)
        if smaller and smaller[0].dimension == unit.dimension and smaller[0].factor < unit.factor:
            amount = number.amount * unit.factor / smaller[0].factor + minor.amount
            return _ParsedNumber(amount, minor.step, number.other, smaller[1]), smaller[0]
    return number._replace(end=end), unit


def _extend_to_range(text: str, start: int, end: int, first: Quantity, currency: Unit | None) -> tuple[Quantity, int]:
    position = _find_range_end(text, start, end, is_year=first.year)
    number = _parse_number_at(text, position) if position else None
    if not number:
        return first, end
    second, stop = _parse_scale_and_unit(text, position, number, currency)
    low, high = first.low, second.high
    if first.year and not second.unit:
        high = high if high >= 100 else low // 100 * 100 + high
        return (first._replace(high=high), stop) if low < high <= 2100 else (first, end)
    if first.step <= 1 and second.high > number.amount > low:
        low *= second.high / number.amount
    if low >= high or first.unit not in (None, second.unit) or second.year:
        return first, end
    return second._replace(low=low, other=None), stop


def _find_range_end(text: str, start: int, end: int, *, is_year: bool) -> int:
    """Return the offset of the second number if the value at `start:end` opens a range, or 0."""
    link = _RANGE.match(text, end)
    if not link:
        return end + 1 if is_year and re.match(r"/\d\d(?:\d\d)?\b", text[end : end + 6]) else 0
    return link.end() if not link[1] or text[max(0, start - 8) : start].lower() == "between " else 0


def _find_currency_before(text: str, position: int) -> tuple[int, Unit | None]:
    match = _CURRENCY_BEFORE.search(text, max(0, position - 4), position)
    if not match:
        return position, None
    name = match[0].strip().lower()
    unit = UNITS.get(name) or (Unit("money", currency=name) if name.endswith("$") else None)
    return (match.start(), unit) if unit and unit.dimension == "money" else (position, None)


def _find_hedge_before(text: str, position: int) -> tuple[int, Hedge]:
    before = text[max(0, position - 24) : position].rstrip()
    words = before.lower().replace("(", " ").split(" ")
    if words[-2:] == ["carry", "over"] or words[-2:] == ["roll", "over"] or words[-3:-2] in (["no"], ["not"]):
        return position, ""
    for name in (" ".join(words[-3:]), " ".join(words[-2:]), words[-1], words[-1][-2:], words[-1][-1:]):
        if name in _HEDGES and (name in words or " " in name or not name.isascii() or not name[0].isalpha()):
            return max(0, position - 24) + len(before) - len(name), _HEDGES[name]
    return position, ""
